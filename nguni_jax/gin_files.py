"""Turns gin files and command-line bindings into checked settings and tasks."""

import copy
import dataclasses
import io
import re
import tokenize
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
import pydantic

from nguni_jax import registry
from nguni_jax.data.files import File
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.task import Kind
from nguni_jax.errors import UserError, suggestion
from nguni_jax.settings import MACROS, InferenceSettings, Settings

AnySettings = typing.TypeVar("AnySettings", Settings, InferenceSettings)

PRESETS = Path(__file__).with_name("gin")

_RELATIVE_LENGTHS = [(name, "gin.macro") for name in ("TRAIN_STEPS_RELATIVE", "EPOCHS")]
_EXAMPLES = {"CORPUS": "{'xh': 'xh.txt', 'zu': 'zu/*.jsonl'}", "TASK_FEATURE_LENGTHS": "{'inputs': 512, 'targets': 95}"}


@gin.register("T5Config", module="network")
def _architecture(**bindings: Any) -> dict[str, Any]:
    return bindings


@gin.register("Task", module="nguni_jax")
def _task(**bindings: Any) -> dict[str, Any]:
    return bindings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Configuration:
    """What the gin says. Only a run needs it to be complete."""

    macros: dict[str, Any]
    architecture: dict[str, Any]
    own_tasks: dict[str, OwnTask]

    def settings(self) -> Settings:
        return self._checked(Settings, self._for_task() | self.macros, architecture=self.architecture)

    def inference_settings(self) -> InferenceSettings:
        return self._checked(InferenceSettings, self.macros)

    def _for_task(self) -> dict[str, Any]:
        """The macros set under the task's kind, and over those the ones under its name."""
        scoped = [(*name.rsplit("/", 1), value) for name, value in self.macros.items() if "/" in name]
        name = self.macros.get("MIXTURE_OR_TASK_NAME")
        if not scoped or not isinstance(name, str) or registry.is_corpus(name):
            return {}
        for scope in {scope for scope, _, _ in scoped} - set(typing.get_args(Kind)):
            registry.find_task(scope, self.own_tasks)
        task = registry.find_trainable_task(name, self.own_tasks)
        return {macro: value for wanted in (task.kind, name) for scope, macro, value in scoped if scope == wanted}

    def _checked(self, kind: type[AnySettings], macros: dict[str, Any], **more: Any) -> AnySettings:
        fields = {name.lower(): value for name, value in macros.items() if name.lower() in kind.model_fields}
        try:
            return kind(**fields, **more, own_tasks=self.own_tasks)
        except pydantic.ValidationError as error:
            raise UserError(describe_invalid(error)) from error


def read_gin(files: Sequence[str], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()) -> Configuration:
    """Later files win over earlier ones, and bindings over all files."""
    try:
        _parse(files, bindings, search_paths)
        return Configuration(macros=_macros(), architecture=gin.get_bindings(_architecture), own_tasks=_own_tasks())
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, OSError, ImportError, RecursionError) as error:
        raise UserError(f"Could not read the gin configuration: {_describe(error)}") from error


def load_settings(files: Sequence[str], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()) -> Settings:
    return read_gin(files, bindings, search_paths).settings()


def _parse(files: Sequence[str], bindings: Sequence[str], search_paths: Sequence[str]) -> None:
    def read(path: str) -> io.StringIO:
        text = io.StringIO("".join(File(Path(path)).lines()))
        text.name = path
        return text

    gin.clear_config()
    # gin can only add to these lists, and its own reader fails on a byte-order mark.
    gin.config._FILE_READERS[:] = [(read, lambda path: Path(path).is_file())]
    for file in (Path(name).expanduser() for name in files):
        beside = [str(file.parent)] if file.is_file() else []  # For its includes.
        folders = gin.config._LOCATION_PREFIXES[:] = ["", *search_paths, *beside, str(PRESETS)]
        if not any((Path(folder) / file).is_file() for folder in folders):
            presets = sorted(str(path.relative_to(PRESETS)) for path in PRESETS.rglob("*.gin"))
            hint = suggestion(str(file), presets) or f" The presets are {', '.join(presets)}."
            raise UserError(f"There is no gin file {file}.{hint}")
        gin.parse_config_file(str(file))
        _keep_latest_length()
    for binding in bindings:
        try:
            gin.parse_config(binding)
        except (SyntaxError, tokenize.TokenError) as error:
            raise UserError(
                f"Could not read the binding {binding}. Check its brackets, and quote each string."
            ) from error
        _keep_latest_length()


def _keep_latest_length() -> None:
    """A preset sets TRAIN_STEPS_RELATIVE or EPOCHS, so the one that the user adds must replace it."""
    config = gin.config._CONFIG
    lengths = [key for key in config if key in _RELATIVE_LENGTHS]
    given = [key for key in lengths if config[key]["value"] is not None]
    for key in set(lengths) - set(given[-1:]):
        del config[key]


def _macros() -> dict[str, Any]:
    """The values of our macros. Any other must be used by some binding."""
    config = gin.config._CONFIG
    defined = [scope for scope, selector in config if selector == "gin.macro"]
    references = gin.config.iterate_references(config)
    used = {"/".join(reference.scopes) for reference in references if reference.selector == "gin.macro"}
    for name in used.difference(defined):
        raise UserError(f"%{name} is used but never set.{suggestion(name, defined)}")
    ours = [name for name in defined if name.rpartition("/")[2] in MACROS]
    for name in defined:
        if name not in ours and name not in used:
            raise UserError(f"There is no macro {name}.{suggestion(name, MACROS)}")
    # gin resolves references while it copies a value.
    values = {name: copy.deepcopy(gin.query_parameter(f"%{name}")) for name in ours}
    return {name: value for name, value in values.items() if value is not gin.REQUIRED}


def _own_tasks() -> dict[str, OwnTask]:
    """Each is named by its gin scope."""
    tasks = {}
    for (name, selector), bindings in gin.config._CONFIG.items():
        if selector != "nguni_jax.Task":
            continue
        if not re.fullmatch(r"\w+", name):
            raise UserError("Give each task a name of its own, as in my_ner/Task.kind = 'tagging'.")
        fields = f" It has: {', '.join(OwnTask.model_fields)}."
        for field in bindings.keys() - OwnTask.model_fields.keys():
            raise UserError(f"{name}/Task has no setting {field}.{suggestion(field, OwnTask.model_fields) or fields}")
        try:
            tasks[name] = OwnTask(**copy.deepcopy(bindings))
        except pydantic.ValidationError as error:
            raise UserError(describe_invalid(error, prefix=f"{name}/Task.")) from error
    return tasks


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
    if prefix and fault["loc"][0] in ("train", "validation", "test"):
        return f"{name} takes a path, a list of paths, or {{'inputs': 'a.en', 'targets': 'a.zu'}}."
    example = f' An example: --gin.{name}="{_EXAMPLES[name]}"' if name in _EXAMPLES else ""
    return f"{name} cannot take {fault['input']!r}. {fault['msg']}.{example}"
