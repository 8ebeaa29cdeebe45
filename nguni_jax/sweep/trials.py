"""Works out the settings with which an experiment's cells are run: the recipe's, or each point of a search."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nguni_jax.catalogue import paper
from nguni_jax.config import registry
from nguni_jax.config.gin_files import Configuration, read_gin
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.settings import AttentionDropout, Settings
from nguni_jax.data.prompts import Prompt
from nguni_jax.data.subsets import with_held_out
from nguni_jax.platform.errors import UserError
from nguni_jax.sweep import recipes
from nguni_jax.sweep.experiments import Experiment
from nguni_jax.sweep.records import JOINT

PRESET = "finetune.gin"
MAX_POINTS = 1000
NARROWING = {"HOLD_OUT", "MAX_TRAIN_EXAMPLES"}
_LENGTHS = {"EPOCHS", "TRAIN_STEPS", "TRAIN_STEPS_RELATIVE"}

Point = dict[str, Any]
"""The macros in which a run differs from the recipe."""


class Trial(NamedTuple):
    """One way to run a cell."""

    macros: Point
    settings: Settings | None
    """The settings to train with, or None if nothing is trained."""
    prediction: PredictionSettings

    def changed(self, **fields: Any) -> "Trial":
        prediction = self.prediction.model_copy(
            update={"random_seed": fields.get("random_seed", self.prediction.random_seed)}
        )
        return Trial(self.macros, self.settings and self.settings.model_copy(update=fields), prediction)


class Procedure(NamedTuple):
    """How all of an experiment's cells are run."""

    trials: list[Trial]
    recorded: dict[str, Any]
    """The settings that decide a score."""
    departures: list[str]
    usual_seeds: int
    has_seeds: bool = True

    @property
    def points(self) -> list[Point]:
        return [trial.macros for trial in self.trials if trial.macros]


def search_points(flags: Sequence[str]) -> list[Point]:
    """Reads each `NAME=[...]` of --search, and gives every combination of their values."""
    lists = read_gin([], flags).macros
    for name, values in lists.items():
        if not isinstance(values, list | tuple) or len({repr(value) for value in values}) < max(2, len(values)):
            raise UserError(f'--search takes two or more different values, as in "{name}=[1, 2]".')
        if name.rpartition("/")[2] in ("RANDOM_SEED", "HOLD_OUT", *recipes.SET_BY_THE_SWEEP) or "/" in name:
            raise UserError(f"--search cannot choose {name}. Name a setting of the recipe, with no scope.")
    if len(lists) < len(flags):
        raise UserError('Give --search once for each macro, as in --search "LEARNING_RATE=[2e-5, 5e-5]".')
    combinations = list(itertools.islice(itertools.product(*lists.values()), MAX_POINTS + 1))
    if len(combinations) > MAX_POINTS:
        raise UserError(f"That search has over {MAX_POINTS:,} points. Give it fewer values.")
    return [dict(zip(lists, values, strict=True)) for values in combinations] if lists else []


def _with_macros(configuration: Configuration, macros: Mapping[str, Any]) -> Configuration:
    """Sets macros as the user's own, after all others."""
    others = {name: value for name, value in configuration.macros.items() if name not in macros}
    return dataclasses.replace(
        configuration, macros=others | dict(macros), from_presets=configuration.from_presets - set(macros)
    )


def _trial(configuration: Configuration, experiment: Experiment, point: Point) -> Trial:
    macros = {"MIXTURE_OR_TASK_NAME": experiment.mixture_or_task_name, "MODEL_DIR": ".", **point}
    configuration = _with_macros(
        configuration, macros | ({"MAX_TRAIN_EXAMPLES": experiment.size} if experiment.size else {})
    )
    if len(experiment.trained_on) == 1:
        kept = {name: value for name, value in configuration.macros.items() if not name.endswith("SAMPLING_ALPHA")}
        configuration = dataclasses.replace(configuration, macros=kept)
    settings = configuration.settings()
    if all("validation" in task.splits for task in experiment.trained_on):  # Then it is no change to the recipe.
        settings = settings.model_copy(update={"hold_out": None})
    return Trial(point, settings, configuration.prediction())


def by_size(experiments: Sequence[Experiment], configuration: Configuration) -> list[Experiment]:
    """Repeats each experiment for each number in a list of MAX_TRAIN_EXAMPLES, as far as its training set goes."""
    sizes = configuration.macros.get("MAX_TRAIN_EXAMPLES")
    if not isinstance(sizes, list | tuple):
        return list(experiments)
    if not sizes or not all(type(size) is int and size > 0 for size in sizes):
        raise UserError("MAX_TRAIN_EXAMPLES takes a number above 0 or a list of them, as in [100, 300, 1000].")
    found = []
    for experiment in (x for x in experiments if x.shots is None):
        hold_out = _deciding(configuration, dataclasses.replace(experiment, size=1), {})["HOLD_OUT"]
        most = max(with_held_out(task, hold_out).count("train") for task in experiment.trained_on)
        reached = sorted({min(size, most) for size in sizes})
        found += [dataclasses.replace(experiment, size=size, has_all=size == most) for size in reached]
    return found or list(experiments)


def _deciding(configuration: Configuration, experiment: Experiment, point: Point) -> dict[str, Any]:
    settings = _trial(configuration, experiment, point).settings
    assert settings is not None
    return recipes.deciding(settings)


def _changes(experiment: Experiment, configuration: Configuration) -> dict[str, tuple[Any, Any]]:
    """Gives the preset's value and the user's, for each deciding macro in which they differ."""
    preset = dataclasses.replace(read_gin([PRESET]), own_tasks=configuration.own_tasks)
    usual, ours = (_deciding(x, experiment, {}) for x in (preset, configuration))
    return {name: (usual.get(name), value) for name, value in ours.items() if value != usual.get(name)}


def _change(name: str, before: object, now: object) -> str:
    before, now = (f"{x:g}" if isinstance(x, float) else x for x in (before, now))
    return f"{name} = {now}" if before is None else f"{name} = {now} in place of {before}"


def _departures(experiment: Experiment, changes: Mapping[str, tuple[Any, Any]]) -> list[str]:
    words = [_change(name, *x) for name, x in changes.items() if name != "DTYPE" and (name, x[1]) != ("EPOCHS", None)]
    if experiment.name.startswith(JOINT):
        return [*words, f"one model trained on {', '.join(task.name for task in experiment.trained_on)}"]
    return words if experiment.is_whole else [*words, f"trained only on {experiment.mixture_or_task_name}"]


def _require_searchable(
    experiment: Experiment, configuration: Configuration, points: Sequence[Point], flag: str
) -> None:
    """Refuses a search that has nothing to choose on, changes nothing, or would override a macro of the user's."""
    chosen = {name.rpartition("/")[2] for name in configuration.macros.keys() - configuration.from_presets}
    searched = points[0].keys() | (_LENGTHS if points[0].keys() & _LENGTHS else set())
    changed = _changes(experiment, configuration).keys() | ({"MAX_TRAIN_EXAMPLES"} if experiment.size else set())
    if overridden := sorted(changed & searched & chosen):
        raise UserError(
            f"{flag} chooses {' and '.join(overridden)} for {experiment.name}. Leave out {flag}, or set the "
            f"macro only for other tasks, as in --gin.tagging/{overridden[0]}=..."
        )
    registry.require_own_validation(experiment.trained_on, configuration.own_tasks, flag)
    each = [_deciding(configuration, experiment, point) for point in points]
    if idle := [name for name in points[0] if name not in each[0]]:
        raise UserError(f"{idle[0]} does not decide the scores on {experiment.name}, so there is nothing to search.")
    if not all(x.get("HOLD_OUT") for x in each) and not any("validation" in x.splits for x in experiment.trained_on):
        raise UserError(f"{experiment.name} has no validation split to choose on. Add --gin.HOLD_OUT=0.1 to make one.")


def fine_tuning(
    configuration: Configuration, experiment: Experiment, points: list[Point], attention_dropout: AttentionDropout
) -> Procedure:
    """Gives the procedure for a sweep that began with this kind of attention dropout. `points` may be empty."""
    is_papers_grid = points == paper.GRIDS.get(experiment.name)
    if points:
        _require_searchable(experiment, configuration, points, "--grid" if is_papers_grid else "--search")

    def trial(point: Point) -> Trial:
        found = _trial(configuration, experiment, point)
        assert found.settings is not None
        return found._replace(settings=found.settings.with_presets({"attention_dropout": attention_dropout}))

    usual = trial({})
    assert usual.settings is not None
    departures = _departures(experiment, _changes(experiment, configuration))
    if points and not is_papers_grid:
        departures.append(f"{' and '.join(points[0])} chosen on validation")
    return Procedure(
        trials=list(map(trial, points)) or [usual],
        recorded=recipes.recorded(usual.settings, attention_dropout),
        departures=departures,
        usual_seeds=1 if experiment.kind == "text_to_text" else paper.SEEDS,
    )


def for_ngrams(configuration: Configuration, experiment: Experiment) -> Procedure:
    """Takes of the recipe only what chooses the training examples, so that the baseline gets the same ones."""
    deciding = _deciding(configuration, experiment, {})
    kept = {name: deciding[name] for name in sorted(NARROWING) if deciding[name]}
    return Procedure(
        trials=[_trial(configuration, experiment, {})],
        recorded=kept,
        departures=[_change(name, None, x) for name, x in kept.items() if name == "HOLD_OUT" or not experiment.size],
        usual_seeds=paper.SEEDS,
        has_seeds="MAX_TRAIN_EXAMPLES" in kept and not experiment.has_all,
    )


def prompting(configuration: Configuration, experiment: Experiment) -> Procedure:
    (task,) = experiment.tested_on
    for name in configuration.macros:
        if (macro := name.rpartition("/")[2]).lower() not in PredictionSettings.model_fields:
            raise UserError(f"{macro} would have no effect here, since a prompted model is not trained.")
    configuration = _with_macros(configuration, {"MIXTURE_OR_TASK_NAME": task.name, "SHOTS": experiment.shots})
    configuration.inference_settings()  # It refuses what prompting would not use.
    prediction = configuration.prediction()
    deciding = {"shots", "dtype", "task_feature_lengths", "use_chat_template", "prompt"}
    recorded = {name.upper(): x for name, x in prediction.model_dump(include=deciding, exclude_defaults=True).items()}
    departures = [_change(name, None, x) for name, x in recorded.items() if name not in ("SHOTS", "DTYPE")]
    return Procedure(
        trials=[Trial({}, None, prediction)],
        recorded=recorded | {"PROMPT": Prompt.of(task, prediction.prompt).turns([], "{input}")[0]},
        departures=departures,
        usual_seeds=paper.SEEDS if experiment.shots and experiment.kind == "classification" else 1,
        has_seeds=bool(experiment.shots),
    )
