"""Parses the command line, and turns faults into one message and an exit status."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from types import TracebackType
from typing import NoReturn

from nguni_jax import __version__
from nguni_jax.cli import data, evaluate, export, gin_flags, infer, nglueni, plan, predict, report, score, train
from nguni_jax.platform.errors import UserError, is_out_of_memory

_COMMANDS = {
    "train": train,
    "plan": plan,
    "eval": evaluate,
    "infer": infer,
    "predict": predict,
    "export": export,
    "data": data,
    "score": score,
    "nglueni": nglueni,
    "report": report,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="t5x", description="Adapt language models to the Nguni languages, and score models on NGLUEni."
    )
    parser.add_argument("--version", action="version", version=f"nguni-jax {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _set_up_libraries() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    if not os.environ.get("NGUNI_DEBUG"):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        _silence_repeated_failures()


def _silence_repeated_failures() -> None:
    """Silences Orbax's abandoned reads and writes, which would each add a traceback when a checkpoint fails."""

    def show_unless_abandoned(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if str(error) != "Event loop is closed":
            sys.__excepthook__(kind, error, trace)

    sys.excepthook = show_unless_abandoned
    sys.unraisablehook = lambda _: None
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(lambda _: False)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    arguments = _parser().parse_args(gin_flags.rewrite(sys.argv[1:] if argv is None else argv))
    _set_up_libraries()
    try:
        sys.exit(arguments.run(arguments))
    except BrokenPipeError:  # As in `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        if os.environ.get("NGUNI_DEBUG"):
            raise
        sys.exit(f"error: {error}")
    except Exception as error:
        from nguni_jax.platform import buckets

        too_large = "The device ran out of memory. Try shorter lengths, fewer beams or a smaller batch."
        message = too_large if is_out_of_memory(error) else buckets.as_user_error(error)
        if os.environ.get("NGUNI_DEBUG") or not message:
            raise
        sys.exit(f"error: {message}")
    except KeyboardInterrupt:
        sys.exit(130)
