"""T5X's flags for gin files and bindings."""

import argparse
import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nguni_jax.settings import Settings

_PATH_MACROS = ("MODEL_DIR", "INITIAL_CHECKPOINT_PATH")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gin_file",
        action="append",
        required=True,
        metavar="FILE",
        help="a gin file, or a preset such as nguni_byt5.gin or demo.gin; repeatable, and later files win",
    )
    parser.add_argument(
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="a line of gin; repeatable, wins over files",
    )
    parser.add_argument("--gin_search_paths", default="", metavar="DIRS", help="comma-separated folders of gin files")
    parser.epilog = "--gin.NAME=value sets one macro, as in --gin.MODEL_DIR=runs/a or --gin.BATCH_SIZE=64."


def _quoted(name: str, value: str) -> str:
    """Supplies the inner quotes that T5X makes users type around a word or a path."""
    if value.startswith(("'", '"', "%", "@", "{", "[", "(")) or value == "None":
        return value
    try:
        ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return repr(value)
    return repr(value) if name in _PATH_MACROS else value


def rewrite(argv: Sequence[str]) -> list[str]:
    """Turns each `--gin.NAME=value` or `--gin.NAME value` into a `--gin_bindings`, in its place."""
    rewritten = []
    remaining = iter(argv)
    for argument in remaining:
        if argument.startswith("--gin."):
            name, equals, value = argument.removeprefix("--gin.").partition("=")
            argument = f"--gin_bindings={name} = {_quoted(name, value if equals else next(remaining, ''))}"
        rewritten.append(argument)
    return rewritten


def settings_from(arguments: argparse.Namespace) -> "Settings":
    from nguni_jax.gin_files import load_settings

    return load_settings(arguments.gin_file, arguments.gin_bindings, arguments.gin_search_paths.split(","))
