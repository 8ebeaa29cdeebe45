"""Reads gin's statements with gin's parser. Nothing is registered, imported or left in gin's global state."""

import dataclasses
import enum
import io
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from nguni_jax.compat.t5x.names import MODEL_FILES, RUN_FILES
from nguni_jax.data.files.file import File
from nguni_jax.platform.buckets import as_path, is_bucket
from nguni_jax.platform.errors import UserError, suggestion

PRESETS = Path(__file__).parents[1] / "gin"

_SYNONYMS = {"MIXTURE_OR_TASK_SPLIT": "SPLIT"}  # T5X's name for a macro, and ours.


class Origin(enum.IntEnum):
    """Where a statement was made, from the most general place to the most particular."""

    PRESET = enum.auto()
    T5X_FILE = enum.auto()
    USERS_FILE = enum.auto()
    FLAG = enum.auto()


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str


@dataclasses.dataclass(frozen=True)
class Reference:
    """A reference such as `@scope/module.name`, whether or not it is called."""

    selector: str

    def __repr__(self) -> str:
        return f"@{self.selector}"


class Binding(NamedTuple):
    scope: str
    selector: str
    parameter: str

    def __str__(self) -> str:
        name = f"{self.selector}.{self.parameter}"
        return f"{self.scope}/{name}" if self.scope else name


class _Symbols(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name)

    def macro(self, macro_name: str) -> Macro:
        return Macro(_SYNONYMS.get(macro_name, macro_name))


class Statements:
    """The statements of all the gin read so far. Macros and bindings are in the order in which they were last set."""

    def __init__(self, search_paths: Sequence[str]) -> None:
        self.macros: dict[str, Any] = {}
        self.bindings: dict[Binding, Any] = {}
        self.origins: dict[str | Binding, Origin] = {}
        self.imports: list[str] = []
        self.used_macros: set[str] = set()
        self._folders = [as_path(name) for name in search_paths if name]
        self._open_files: list[Path] = []

    def read_file(self, name: str) -> None:
        """Reads a file. For one of T5X's it reads our stand-in, and then the user's copy if there is one."""
        stand_in, path = _stand_in_for(name), self._find(name)
        if stand_in:
            self._read_path(stand_in, Origin.PRESET, only_shape=MODEL_FILES in name)
            if path and not _is_preset(path):
                self._read_path(path, Origin.T5X_FILE)
        elif path:
            self._read_path(path, Origin.PRESET if _is_preset(path) else Origin.USERS_FILE)
        else:
            presets = sorted(str(path.relative_to(PRESETS)) for path in PRESETS.rglob("*.gin"))
            hint = suggestion(name, presets) or f" The presets are {', '.join(presets)}."
            raise UserError(f"There is no gin file {name}.{hint}")

    def _read_path(self, path: Path, origin: Origin, only_shape: bool = False) -> None:
        if path in self._open_files:
            raise UserError(f"{path} includes itself.")
        self._open_files.append(path)
        text = io.StringIO("".join(File(path).lines()))
        text.name = str(path)
        try:
            self._read(text, origin, only_shape)
        except (SyntaxError, tokenize.TokenError) as error:
            where = f", line {error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else f": {error.args[0]}"
            raise UserError(f"Could not read the gin in {path}{where}") from error
        self._open_files.pop()
        if path.name == "config.gin" and path.with_name("run.json").exists():  # The run may have been moved.
            self.read_binding(f"MODEL_DIR = {str(path.parent)!r}")

    def read_binding(self, binding: str) -> None:
        try:
            self._read(binding, Origin.FLAG)
        except (SyntaxError, tokenize.TokenError, ValueError) as error:
            raise UserError(
                f"Could not read the binding {binding}. Check its brackets, and quote each string."
            ) from error

    def _find(self, name: str) -> Path | None:
        path = as_path(name)
        folders = [*self._folders, *(file.parent for file in self._open_files), PRESETS]
        candidates = [path] if is_bucket(path) else [path, *(folder / path for folder in folders)]
        return next((x for x in candidates if x.exists() and not x.is_dir()), None)

    def _read(self, text: io.StringIO | str, origin: Origin, only_shape: bool = False) -> None:
        if only_shape:
            self.read_file(str(PRESETS / "t5x/model.gin"))
        for statement in config_parser.ConfigParser(text, _Symbols()):
            if isinstance(statement, config_parser.IncludeStatement):
                self.read_file(statement.filename)
            elif isinstance(statement, config_parser.ImportStatement):
                self.imports.append(statement.module)
            elif isinstance(statement, config_parser.BindingStatement):
                scope, selector, parameter, value, _ = statement
                self.used_macros.update(_macros_in(value))
                if parameter:
                    self.bindings.pop(Binding(scope, selector, parameter), None)
                    self.bindings[Binding(scope, selector, parameter)] = value
                    self.origins[Binding(scope, selector, parameter)] = origin
                elif not only_shape:
                    name = f"{scope}/{selector}" if scope else _SYNONYMS.get(selector, selector)
                    self.macros.pop(name, None)
                    self.macros[name] = value
                    self.origins[name] = origin

    def resolve(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        """Puts the value of each macro in its place. `%gin.REQUIRED` stays."""
        if isinstance(value, Macro) and value != REQUIRED:
            if value.name not in self.macros:
                raise UserError(f"%{value.name} is used but never set.{suggestion(value.name, self.macros)}")
            if value.name in within:
                raise UserError(f"%{value.name} is set to itself.")
            return self.resolve(self.macros[value.name], (*within, value.name))
        if isinstance(value, dict):
            return {self.resolve(key, within): self.resolve(item, within) for key, item in value.items()}
        return type(value)(self.resolve(item, within) for item in value) if isinstance(value, list | tuple) else value


REQUIRED = Macro("gin.REQUIRED")


def _is_preset(path: Path) -> bool:
    return not is_bucket(path) and path.resolve().is_relative_to(PRESETS.resolve())


def _stand_in_for(name: str) -> Path | None:
    """Finds our file in the place of one of T5X's, wherever the name says that T5X's checkout is."""
    for theirs, ours in (RUN_FILES, PRESETS / RUN_FILES), (MODEL_FILES, PRESETS):
        if theirs in name and (path := ours / name.rpartition(theirs)[2]).is_file():
            return path
    return None


def _macros_in(value: Any) -> Iterator[str]:
    if isinstance(value, Macro):
        yield value.name
    for item in value.items() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _macros_in(item)
