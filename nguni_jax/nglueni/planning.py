"""Works out a sweep's cells, and records the plan in its folder."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from nguni_jax import console
from nguni_jax.catalogue import paper
from nguni_jax.data.task import Task, digest
from nguni_jax.errors import UserError
from nguni_jax.gin_files import Configuration, read_gin
from nguni_jax.inference.outputs import example_line, save_lines
from nguni_jax.metrics.score import has_java
from nguni_jax.metrics.scoring import compute_scores, values
from nguni_jax.nglueni import entrants
from nguni_jax.nglueni.experiments import Experiment
from nguni_jax.nglueni.records import CellResult, Entrant, Plan, Sweep, TestSet
from nguni_jax.settings import Prediction, Recipe, Search, Settings
from nguni_jax.storage import fingerprint, writing

PRESET = "finetune.gin"
_SET_BY_THE_SWEEP = ("MODEL_DIR", "MIXTURE_OR_TASK_NAME", "INITIAL_CHECKPOINT_PATH")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One model, fine-tuned on one training set with one seed, and tested."""

    entrant: Entrant
    experiment: Experiment
    plan: Plan
    folder: Path
    settings: Settings
    prediction: Prediction
    grid: list[dict[str, Any]]

    def __str__(self) -> str:
        return f"{self.entrant.name} on {self.experiment.name}, seed {self.settings.random_seed}"

    def is_finished(self) -> bool:
        result = CellResult.read(self.folder / "result.json")
        if result is None or not result.used.covers(self.plan.tests):
            return False
        return not (has_java() and any(test.lacks_scores for test in result.used.tests.values()))

    def has_weights(self) -> bool:
        return (result := CellResult.read(self.folder / "result.json")) is not None and result.keeps_weights


def _settings(configuration: Configuration, experiment: Experiment) -> tuple[Settings, Prediction]:
    macros = configuration.macros | {"MIXTURE_OR_TASK_NAME": experiment.mixture_or_task_name, "MODEL_DIR": "."}
    configuration = dataclasses.replace(configuration, macros=macros)
    return configuration.settings(), configuration.prediction()


def _deciding(settings: Settings, **options: Any) -> dict[str, Any]:
    """The macros that decide a score."""
    names = {*Recipe.model_fields, "train_steps", "train_steps_relative", "epochs", "dtype"}
    names -= {"random_seed", *map(str.lower, _SET_BY_THE_SWEEP)}
    names |= {"eval_period"} if settings.early_stopping_patience else set()
    names |= set(Search.model_fields) if "targets" in settings.task_feature_lengths else set()
    return {name.upper(): value for name, value in settings.model_dump(include=names, **options).items()}


def _change(name: str, before: object, now: object) -> str:
    before, now = (f"{x:g}" if isinstance(x, float) else x for x in (before, now))
    return f"{name} = {now}" if before is None else f"{name} = {now} in place of {before}"


def _departures(experiment: Experiment, configuration: Configuration, searched: Container[str]) -> list[str]:
    preset = dataclasses.replace(read_gin([PRESET]), own_tasks=configuration.own_tasks)
    usual, ours = (_deciding(_settings(x, experiment)[0]) for x in (preset, configuration))
    changed = [
        name for name, value in ours.items() if value != usual.get(name) and name != "DTYPE" and name not in searched
    ]
    words = [
        _change(name, usual.get(name), ours[name]) for name in changed if not (name == "EPOCHS" and ours[name] is None)
    ]
    return words + [f"trained only on {experiment.mixture_or_task_name}"] * (not experiment.is_whole)


def _test_set(experiment: Experiment, task: Task, folder: Path | None) -> TestSet:
    examples, majority = list(task.examples("test")), {}
    if task.kind != "text_to_text":
        answers = [[_commonest_label(experiment.trained_on[0])] * len(x.targets) for x in examples]
        majority = values(compute_scores(task, [x.targets for x in examples], answers))
        lines = (example_line(task, *pair) for pair in zip(examples, answers, strict=True))
        if folder:
            save_lines(lines, folder / "majority" / experiment.name / f"{task.name}.jsonl")
    return TestSet(digest=digest(examples), unit=task.unit, credit=task.credit, majority=majority)


@functools.cache
def _commonest_label(task: Task) -> str:
    return collections.Counter(label for x in task.examples("train") for label in x.targets).most_common(1)[0][0]


def refuse_own_macros(configuration: Configuration) -> None:
    preset = read_gin([PRESET]).macros
    for name, value in configuration.macros.items():
        if name.rpartition("/")[2] in _SET_BY_THE_SWEEP and value != preset.get(name):
            raise UserError(f"The sweep sets {name} itself, from its MODEL arguments, --tasks and --out.")


def plan_cells(
    folder: Path,
    models: Sequence[Entrant],
    experiments: Sequence[Experiment],
    configuration: Configuration,
    *,
    seeds: int,
    grid: bool,
    dry_run: bool,
) -> list[Cell]:
    """By model and then by training set, so that cells in a row share weights and compiled programs."""
    settings = {experiment: _settings(configuration, experiment) for experiment in experiments}
    tests = functools.cache(
        lambda x: {task.name: _test_set(x, task, None if dry_run else folder) for task in x.tested_on}
    )

    def cells(entrant: Entrant, source: str, experiment: Experiment) -> Iterator[Cell]:
        (ours, prediction), points = settings[experiment], paper.GRIDS.get(experiment.name, []) if grid else []
        # Without defaults, so that a release that adds a setting keeps every finished cell.
        recipe = _deciding(ours, exclude_defaults=True)
        wanted = [ours.random_seed + n for n in range(seeds if entrant.family == "xlmr" else 1)]
        plan = Plan(
            training=experiment.name,
            identity=entrant.identity,
            training_digest=experiment.training_digest,
            settings=recipe | ({"--grid": True} if points else {}),
            recipe=fingerprint(entrant.identity, experiment.training_digest, recipe, points),
            seeds=wanted,
            tests=tests(experiment),
            departures=_departures(experiment, configuration, points[0] if points else ()),
        )
        training_folder = entrant.folder(folder) / experiment.name
        _warn_of_changes(plan, training_folder, f"{entrant.name} on {experiment.name}")
        if not dry_run:
            _record(plan, training_folder)
        for seed in wanted:
            yield Cell(
                entrant=entrant,
                experiment=experiment,
                plan=plan,
                folder=plan.cell(training_folder, seed),
                settings=ours.model_copy(update={"random_seed": seed, "initial_checkpoint_path": source}),
                prediction=prediction,
                grid=points,
            )

    with writing(folder), contextlib.nullcontext() if dry_run else filelock.FileLock(folder / ".lock"):
        sweep = Sweep.read(folder / "sweep.json") or Sweep()
        # A model that has only moved keeps its first path in its runs, which could not resume under another.
        sources = [entrants.enter(sweep, entrant).source for entrant in models]
        if not dry_run:
            sweep.write(folder / "sweep.json")
        return [
            cell
            for entrant, source in zip(models, sources, strict=True)
            for experiment in experiments
            if experiment.family == entrant.family
            for cell in cells(entrant, source, experiment)
        ]


def _warn_of_changes(plan: Plan, training_folder: Path, title: str) -> None:
    earlier = Plan.read(training_folder / "plan.json")
    if not earlier or earlier.identity != plan.identity:
        return
    changes = [
        f"{name} was {earlier.settings.get(name, 'not set')}"
        for name in earlier.settings | plan.settings
        if earlier.settings.get(name) != plan.settings.get(name)
    ]
    if earlier.training_digest != plan.training_digest:
        changes.append("the training data has changed")
    if changes:
        console.warn(f"For {title}, {', '.join(changes)}. Its earlier results leave the report until that is undone.")
    for name, test in earlier.tests.items():
        if name in plan.tests and plan.tests[name].digest != test.digest:
            console.warn(f"The test set of {name} has changed, so {title} is tested again.")


def _record(plan: Plan, training_folder: Path) -> None:
    """Seeds that were run before stay in the plan, so that none is dropped from a mean."""
    begun = [int(path.name.removeprefix("seed-")) for path in (training_folder / plan.recipe).glob("seed-*[0-9]")]
    with writing(training_folder):
        training_folder.mkdir(parents=True, exist_ok=True)
    plan.model_copy(update={"seeds": sorted({*plan.seeds, *begun})}).write(training_folder / "plan.json")
