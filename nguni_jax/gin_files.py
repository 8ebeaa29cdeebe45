"""Turns gin files and command-line bindings into checked settings."""

import copy
import dataclasses
import io
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
import pydantic

from nguni_jax.data.files import File
from nguni_jax.errors import UserError, suggestion
from nguni_jax.models.t5 import T5Config
from nguni_jax.settings import MACROS, Settings

PRESETS = Path(__file__).with_name("gin")

_RELATIVE_LENGTHS = ("TRAIN_STEPS_RELATIVE", "EPOCHS")


@gin.register("T5Config", module="network")
def _architecture(**bindings: Any) -> dict[str, Any]:
    return bindings


def load_settings(files: Sequence[str], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()) -> Settings:
    """Later files win over earlier ones, and bindings over all files."""
    try:
        _parse(files, bindings, search_paths)
        macros = _macros()
        architecture = gin.get_bindings(_architecture)
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, OSError, ImportError, RecursionError) as error:
        raise UserError(f"Could not read the gin configuration: {_describe(error)}") from error

    shape = [field.name for field in dataclasses.fields(T5Config)]
    for name in architecture:
        if name not in shape:
            raise UserError(f"network.T5Config has no setting {name}.{suggestion(name, shape)}")
    # A preset sets one of these, so the one that the user adds must replace it.
    for name in [name for name in macros if name in _RELATIVE_LENGTHS and macros[name] is not None][:-1]:
        del macros[name]
    try:
        return Settings(**{name.lower(): value for name, value in macros.items()}, architecture=architecture)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error)) from error


def _parse(files: Sequence[str], bindings: Sequence[str], search_paths: Sequence[str]) -> None:
    def read(path: str) -> io.StringIO:
        text = io.StringIO("".join(File(Path(path)).lines()))
        text.name = path
        return text

    gin.clear_config()
    # gin can only add to these lists, and its own reader fails on a byte-order mark.
    gin.config._FILE_READERS[:] = [(read, lambda path: Path(path).is_file())]
    for file in (Path(name).expanduser() for name in files):
        folders = ["", *search_paths, str(PRESETS), str(file.parent)]
        if not any((Path(folder) / file).is_file() for folder in folders[:-1]):
            presets = sorted(str(path.relative_to(PRESETS)) for path in PRESETS.rglob("*.gin"))
            hint = suggestion(str(file), presets) or f" The presets are {', '.join(presets)}."
            raise UserError(f"There is no gin file {file}.{hint}")
        # An include is looked for beside its file before the presets.
        gin.config._LOCATION_PREFIXES[:] = [
            *folders[:-2],
            *([str(file.parent)] if file.is_file() else []),
            str(PRESETS),
        ]
        gin.parse_config_file(str(file))
    for binding in bindings:
        try:
            gin.parse_config(binding)
        except (SyntaxError, tokenize.TokenError) as error:
            raise UserError(
                f"Could not read the binding {binding}. Check its brackets, and quote each string."
            ) from error


def _macros() -> dict[str, Any]:
    """The values of our macros, in order of first definition. Any other must be used by some binding."""
    config = gin.config._CONFIG
    defined = [scope for scope, selector in config if selector == "gin.macro"]
    references = gin.config.iterate_references(config)
    used = {"/".join(reference.scopes) for reference in references if reference.selector == "gin.macro"}
    for name in used.difference(defined):
        raise UserError(f"%{name} is used but never set.{suggestion(name, defined)}")
    for name in defined:
        if name not in MACROS and name not in used:
            raise UserError(f"There is no macro {name}.{suggestion(name, MACROS)}")
    # gin resolves references while it copies a value.
    values = {name: copy.deepcopy(gin.query_parameter(f"%{name}")) for name in defined if name in MACROS}
    return {name: value for name, value in values.items() if value is not gin.REQUIRED}


def _describe(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    return " ".join(str(error).split())[:400]


def describe_invalid(error: pydantic.ValidationError, prefix: str = "") -> str:
    """The first fault, under the name that the user typed."""
    fault = error.errors()[0]
    name = f"{prefix}{fault['loc'][0]}" if prefix else str(fault["loc"][0]).upper()
    if fault["type"] == "missing":
        return f"{name} is not set. Set it in a gin file, or with --gin.{name}=..."
    examples = {
        "CORPUS": "{'xh': 'xh.txt', 'zu': 'zu/*.jsonl'}",
        "TASK_FEATURE_LENGTHS": "{'inputs': 512, 'targets': 95}",
    }
    example = f' An example: --gin.{name}="{examples[name]}"' if name in examples else ""
    return f"{name} cannot take {fault['input']!r}. {fault['msg']}.{example}"
