"""Handles T5X's flags for gin files and bindings."""

import argparse
import ast
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nguni_jax.config.gin_files import Configuration
    from nguni_jax.config.settings import Settings

_TEXT_MACROS = (
    "MODEL_DIR",
    "INITIAL_CHECKPOINT_PATH",
    "CHECKPOINT_PATH",
    "EVAL_OUTPUT_DIR",
    "INFER_OUTPUT_DIR",
    "INFER_FILE",
    "PREFIX",
)


def add_arguments(parser: argparse.ArgumentParser, needs_file: bool = False) -> None:
    parser.add_argument(
        "--gin_file",
        action="append",
        default=[],
        required=needs_file,
        metavar="FILE",
        help="a gin file, or a preset such as finetune.gin or demo.gin; repeatable, and later files win",
    )
    parser.add_argument(
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="a line of gin; repeatable, wins over files",
    )
    parser.add_argument("--gin_search_paths", default="", metavar="DIRS", help="comma-separated folders of gin files")
    for flag in "--seqio_additional_cache_dirs", "--tfds_data_dir":  # T5X's.
        parser.add_argument(flag, default="", help=argparse.SUPPRESS)
    parser.epilog = "--gin.NAME=value sets one macro, as in --gin.MODEL_DIR=runs/a or --gin.BATCH_SIZE=64."


def _quoted(name: str, value: str) -> str:
    """Supplies the inner quotes that T5X makes users type around a word or a path."""
    if name.upper().endswith("PROMPT") and not value.startswith(("'", '"', "%")) and value != "None":
        return repr(value.replace("\\n", "\n"))  # A shell leaves the two characters as they are.
    if value.startswith(("'", '"', "%", "@", "{", "[", "(")) or value == "None":
        return value
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return repr(value)
    return repr(value) if name in _TEXT_MACROS else value


def rewrite(argv: Sequence[str]) -> list[str]:
    """Turns each `--gin.NAME=value` or `--gin.NAME value` into a `--gin_bindings`, in its place."""
    rewritten = []
    remaining = iter(argv)
    for argument in remaining:
        if argument.startswith("--gin."):
            name, equals, value = argument.removeprefix("--gin.").partition("=")
            value = value if equals else next(remaining, "--")
            # With no value, the bare flag is left for argparse to refuse.
            if equals or not value.startswith("--"):
                argument = f"--gin_bindings={name} = {_quoted(name, value)}"
        rewritten.append(argument)
    return rewritten


def configuration(
    arguments: argparse.Namespace, files: Sequence[str] = (), bindings: Sequence[str] = ()
) -> "Configuration":
    """Reads the gin that the flags give, after `files` and before `bindings`."""
    from nguni_jax.config.gin_files import read_gin

    if folders := arguments.seqio_additional_cache_dirs.strip("\"'"):
        bindings = [*bindings, f"SEQIO_CACHE_DIRS = {folders.split(',')!r}"]
    if arguments.tfds_data_dir:
        os.environ["TFDS_DATA_DIR"] = arguments.tfds_data_dir
    search_paths = arguments.gin_search_paths.split(",")
    return read_gin([*files, *arguments.gin_file], [*arguments.gin_bindings, *bindings], search_paths)


def settings_from(arguments: argparse.Namespace, mixture: str) -> "Settings":
    """Gives the settings for a command that looks at a corpus.

    The corpus's preset supplies what the flags leave out.
    """
    from nguni_jax.config.registry import corpus_preset

    return configuration(arguments, [str(corpus_preset(mixture))], [f"MIXTURE_OR_TASK_NAME = {mixture!r}"]).settings()
