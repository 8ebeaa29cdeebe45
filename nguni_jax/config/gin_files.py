"""Turns gin files and command-line bindings into checked settings and tasks."""

import dataclasses
import re
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pydantic

from nguni_jax.compat.t5x import t5x_gin
from nguni_jax.compat.t5x.names import SHAPE_CLASS
from nguni_jax.config import registry, usage
from nguni_jax.config.gin_reader import Binding, Macro, Origin, Statements
from nguni_jax.config.inference_settings import MACROS, InferenceSettings, PredictionSettings
from nguni_jax.config.settings import SearchSettings, SeqioSource, Settings
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.task import Kind, Task
from nguni_jax.platform.buckets import as_path
from nguni_jax.platform.errors import UserError, suggestion

TaskFinder = Callable[[str, dict[str, OwnTask]], list[Task]]

_RELATIVE_LENGTHS = ("TRAIN_STEPS_RELATIVE", "EPOCHS")
_EXAMPLES = {"CORPUS": "{'xh': 'xh.txt', 'zu': 'zu/*.jsonl'}", "TASK_FEATURE_LENGTHS": "{'inputs': 512, 'targets': 95}"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Configuration:
    """What the gin says. Only a run needs it to be complete."""

    macros: dict[str, Any]
    for_inference: dict[str, Any]
    architecture: dict[str, Any]
    own_tasks: dict[str, OwnTask]
    from_presets: frozenset[str] = frozenset()
    """The macros whose values are a preset's, and `architecture` if all of that is."""

    def settings(self) -> Settings:
        """Gives a run's settings, and refuses any of the user's that the run would not use."""
        macros = self._that_apply(self.macros, registry.find_trainable_tasks)
        settings = self._checked(Settings, macros, architecture=self.architecture, own_tasks=self.own_tasks)
        run = usage.Run.of(registry.run_kind(settings, settings.mixture_or_task_name), settings)
        usage.refuse_unused(settings, run, lambda: stored_macros(as_path(settings.model_dir)))
        return settings

    def prediction(self) -> PredictionSettings:
        """Says how to run the model that `settings` trains."""
        return self._checked(PredictionSettings, self._that_apply(self.macros, registry.find_trainable_tasks))

    def inference_settings(self) -> InferenceSettings:
        # The rest of a scoped recipe is for training. A model brings the lengths that it was trained with.
        wanted = InferenceSettings.model_fields.keys() - {"task_feature_lengths"}
        macros = {
            x: y
            for x, y in (self.macros | self.for_inference).items()
            if "/" not in x or x.rpartition("/")[2].lower() in wanted
        }
        applying = self._that_apply(macros, lambda name, own: registry.find_tasks(name.split(","), own))
        settings = self._checked(InferenceSettings, applying, own_tasks=self.own_tasks)
        if settings.mixture_or_task_name and not settings.infer_file:
            kind = registry.run_kind(settings, settings.mixture_or_task_name)
            usage.refuse_unused(settings, usage.Run.of(kind, settings, trains=False))
        return settings

    def _that_apply(self, macros: dict[str, Any], find: TaskFinder) -> dict[str, Any]:
        """Keeps the macros whose scopes apply, in the order in which they were set."""
        scopes = self._scopes(macros, find)
        return {name: value for name, value in macros.items() if name.rpartition("/")[0] in scopes}

    def _scopes(self, macros: dict[str, Any], find: TaskFinder) -> set[str]:
        """Gives the scopes whose macros apply. A macro may be set under the task's kind, recipe, mixture or name."""
        used = {name.rpartition("/")[0] for name in macros} - {""}
        name = macros.get("MIXTURE_OR_TASK_NAME")
        if not used or not isinstance(name, str) or registry.is_corpus(name):
            return {""}
        for scope in used.difference(typing.get_args(Kind), registry.RECIPES, [name]):
            registry.find_tasks([scope], self.own_tasks)
        source = self._checked(SeqioSource, {x: y for x, y in macros.items() if "/" not in x}, own_tasks=self.own_tasks)
        if registry.needs_seqio(source, name):
            return {"", name, "text_to_text"}
        each = [registry.scopes_of(task) for task in find(name, self.own_tasks)]
        if partial := used & (set.union(*each) - set.intersection(*each)):
            raise UserError(
                f"The macros under {min(partial)}/ apply to only some of the tasks in {name}, and one command has one "
                "set of settings. Set those macros for all the tasks, as one Task.recipe does, or name one task."
            )
        return {"", name, *each[0]}

    def _checked[AnySettings: (Settings, InferenceSettings, PredictionSettings, SeqioSource)](
        self, kind: type[AnySettings], macros: dict[str, Any], **more: Any
    ) -> AnySettings:
        """Validates the macros. The one set last wins, which goes for TRAIN_STEPS_RELATIVE against EPOCHS too."""
        fields: dict[str, Any] = {}
        is_chosen = {name: name not in self.from_presets for name in more}
        for name, value in macros.items():
            macro = name.rpartition("/")[2]
            if macro.lower() in kind.model_fields:
                if macro in _RELATIVE_LENGTHS and value is not None:
                    fields |= dict.fromkeys(map(str.lower, _RELATIVE_LENGTHS))
                fields[macro.lower()] = value
                # Even a preset's search is asked for, and must not give way to the model's own or to our default.
                is_chosen[macro.lower()] = name not in self.from_presets or macro.lower() in SearchSettings.model_fields
        try:
            checked = kind(**fields, **more)
        except pydantic.ValidationError as error:
            raise UserError(describe_invalid(error)) from error
        return kind.model_construct({name for name in is_chosen if is_chosen[name]}, **dict(checked))


def read_gin(files: Sequence[str], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()) -> Configuration:
    """Reads gin files and bindings. Later files win over earlier ones, and bindings over all files."""
    statements = Statements(search_paths)
    for file in files:
        statements.read_file(file)
    for binding in bindings:
        statements.read_binding(binding)
    bound = {binding: statements.resolve(value) for binding, value in statements.bindings.items()}
    of_tasks = {x: bound.pop(x) for x in list(bound) if x.selector in ("Task", "nguni_jax.Task")}
    macros = _macros(statements)
    bound = {x: value for x, value in bound.items() if not _gives_way(x, value, macros, statements)}
    macros, for_inference, shape = t5x_gin.translate(macros, bound, statements.imports)
    if statements.origins.get("CHECKPOINT_PATH") == Origin.FLAG:  # One binding of T5X's names both checkpoints.
        for_inference.pop("CHECKPOINT_PATH", None)
    return Configuration(
        macros=macros,
        for_inference=for_inference,
        architecture=shape,
        own_tasks=_own_tasks(of_tasks),
        from_presets=_from_presets(statements),
    )


def _gives_way(binding: Binding, value: Any, macros: dict[str, Any], statements: Statements) -> bool:
    """Tells whether the binding's macro was set to something else in a more particular place, such as a flag."""
    macro = t5x_gin.macro_of(binding)
    return macro in macros and macros[macro] != value and statements.origins[macro] > statements.origins[binding]


def _from_presets(statements: Statements) -> frozenset[str]:
    names = {"architecture", *(name for name in statements.macros if statements.origins[name] == Origin.PRESET)}
    for binding in statements.bindings:
        if statements.origins[binding] != Origin.PRESET:
            is_shape = binding.selector.endswith(SHAPE_CLASS)
            names.discard(t5x_gin.macro_of(binding) or ("architecture" if is_shape else ""))
    return frozenset(names)


def stored_macros(folder: Path) -> dict[str, Any]:
    """Gives the macros with which the run in a folder last started, or none if its config.gin cannot be read."""
    try:
        return read_gin([str(folder / "config.gin")]).macros if (folder / "run.json").exists() else {}
    except UserError:
        return {}


def load_settings(files: Sequence[str], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()) -> Settings:
    return read_gin(files, bindings, search_paths).settings()


def _macros(statements: Statements) -> dict[str, Any]:
    """Gives the values of our macros and T5X's, and refuses any other macro that nothing uses."""
    values = {name: statements.resolve(Macro(name)) for name in statements.macros}
    known = {name: value for name, value in values.items() if name.rpartition("/")[2] in (*MACROS, *t5x_gin.T5X_MACROS)}
    for name in values:
        if name not in known and name not in statements.used_macros:
            raise UserError(f"There is no macro {name}.{suggestion(name, MACROS)}")
    return known


def _own_tasks(bound: dict[Binding, Any]) -> dict[str, OwnTask]:
    """Builds the user's tasks, each named by its gin scope and sorted, since a mixture's order decides its batches."""
    tasks = {}
    for name in sorted({binding.scope for binding in bound}):
        bindings = {binding.parameter: value for binding, value in bound.items() if binding.scope == name}
        if not re.fullmatch(r"\w+", name):
            raise UserError("Give each task a name of its own, as in my_ner/Task.kind = 'tagging'.")
        if unknown := sorted(bindings.keys() - OwnTask.model_fields.keys()):
            hint = suggestion(unknown[0], OwnTask.model_fields) or f" It has: {', '.join(OwnTask.model_fields)}."
            raise UserError(f"{name}/Task has no setting {unknown[0]}.{hint}")
        try:
            tasks[name] = OwnTask(**bindings)
        except pydantic.ValidationError as error:
            raise UserError(describe_invalid(error, prefix=f"{name}/Task.")) from error
    return tasks


def describe_invalid(error: pydantic.ValidationError, prefix: str = "") -> str:
    """Describes the first fault, under the name that the user typed."""
    fault = error.errors()[0]
    name = f"{prefix}{fault['loc'][0]}" if prefix else str(fault["loc"][0]).upper()
    if fault["type"] == "missing":
        return f"{name} is not set. Set it in a gin file, or with --gin.{name}=..."
    if prefix and fault["loc"][0] in ("train", "validation", "test"):
        return f"{name} takes a path, a list of paths, or {{'inputs': 'a.en', 'targets': 'a.zu'}}."
    example = f' An example: --gin.{name}="{_EXAMPLES[name]}"' if name in _EXAMPLES else ""
    return f"{name} cannot take {fault['input']!r}. {fault['msg']}.{example}"
