"""Works out a sweep's cells, and records the plan in its folder."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from nguni_jax.catalogue import paper
from nguni_jax.config.gin_files import Configuration, read_gin
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.settings import Settings
from nguni_jax.data.task import Example, Task, digest
from nguni_jax.inference.outputs import example_line, save_lines
from nguni_jax.metrics.scoring import compute_scores, find_leaks, values
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import writing
from nguni_jax.sweep import entrants, recipes
from nguni_jax.sweep.experiments import Experiment
from nguni_jax.sweep.records import JOINT, CellResult, Entrant, Plan, Scores, Sweep, TestSet
from nguni_jax.sweep.saved_predictions import has_current_scores

PRESET = "finetune.gin"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One model, fine-tuned on one training set with one seed, and tested."""

    entrant: Entrant
    experiment: Experiment
    plan: Plan
    folder: Path
    settings: Settings
    prediction: PredictionSettings
    grid: list[dict[str, Any]]

    def __str__(self) -> str:
        return f"{self.entrant.name} on {self.experiment.name}, seed {self.settings.random_seed}"

    def predictions(self, task: str) -> Path:
        return self.folder / f"{task}.jsonl"

    def is_tested(self) -> bool:
        """Whether it needs no more training or predicting. Its scores may still be another scorer's."""
        return CellResult.finished_in(self.folder, self.plan) is not None

    def is_finished(self) -> bool:
        result = CellResult.finished_in(self.folder, self.plan)
        return result is not None and all(
            has_current_scores(result.used.tests[task], test_set)
            and result.used.tests[task].is_saved_in(self.predictions(task))
            for task, test_set in self.plan.tests.items()
        )

    def has_weights(self) -> bool:
        return (result := CellResult.read_if_intact(self.folder / "result.json")) is not None and result.keeps_weights


def _settings(configuration: Configuration, experiment: Experiment) -> tuple[Settings, PredictionSettings]:
    macros = configuration.macros | {"MIXTURE_OR_TASK_NAME": experiment.mixture_or_task_name, "MODEL_DIR": "."}
    if len(experiment.trained_on) == 1:
        macros = {name: value for name, value in macros.items() if not name.endswith("SAMPLING_ALPHA")}
    configuration = dataclasses.replace(configuration, macros=macros)
    return configuration.settings(), configuration.prediction()


def _change(name: str, before: object, now: object) -> str:
    before, now = (f"{x:g}" if isinstance(x, float) else x for x in (before, now))
    return f"{name} = {now}" if before is None else f"{name} = {now} in place of {before}"


def _changes(experiment: Experiment, configuration: Configuration) -> dict[str, tuple[Any, Any]]:
    """Gives the preset's value and the user's, for each deciding macro in which they differ."""
    preset = dataclasses.replace(read_gin([PRESET]), own_tasks=configuration.own_tasks)
    usual, ours = (recipes.deciding(_settings(x, experiment)[0]) for x in (preset, configuration))
    return {name: (usual.get(name), value) for name, value in ours.items() if value != usual.get(name)}


def _departures(experiment: Experiment, configuration: Configuration) -> list[str]:
    words = [
        _change(name, before, now)
        for name, (before, now) in _changes(experiment, configuration).items()
        if name != "DTYPE" and (name, now) != ("EPOCHS", None)
    ]
    if experiment.name.startswith(JOINT):
        return [*words, f"one model trained on {', '.join(task.name for task in experiment.trained_on)}"]
    return words if experiment.is_whole else [*words, f"trained only on {experiment.mixture_or_task_name}"]


def _require_grids(experiments: Sequence[Experiment], configuration: Configuration) -> None:
    """Refuses a --grid that would search nothing, or that would override a macro which the user has set."""
    if not (searched := [experiment for experiment in experiments if experiment.name in paper.GRIDS]):
        raise UserError(f"--grid applies only to {', '.join(paper.GRIDS)}, which this sweep does not train on.")
    for experiment in searched:
        if overridden := sorted(_changes(experiment, configuration).keys() & paper.GRIDS[experiment.name][0].keys()):
            raise UserError(
                f"--grid chooses {' and '.join(overridden)} for {experiment.name}. Leave out --grid, or set the "
                f"macro only for other tasks, as in --gin.tagging/{overridden[0]}=..."
            )


def _majority_scores(experiment: Experiment, task: Task, examples: Sequence[Example], folder: Path | None) -> Scores:
    if task.kind == "text_to_text":
        return {}
    answers = [
        [_commonest_label(task if task in experiment.trained_on else experiment.trained_on[0])] * len(x.targets)
        for x in examples
    ]
    if folder:
        lines = (example_line(task, *pair) for pair in zip(examples, answers, strict=True))
        save_lines(lines, folder / "majority" / experiment.name / f"{task.name}.jsonl")
    return values(compute_scores(task, [x.targets for x in examples], answers))


def _test_sets(experiment: Experiment, folder: Path | None) -> dict[str, TestSet]:
    test_sets = [list(task.examples("test")) for task in experiment.tested_on]
    all_leaks = find_leaks(experiment.trained_on, test_sets)
    return {
        task.name: TestSet(
            digest=digest(examples),
            unit=task.unit,
            credit=task.credit,
            majority=_majority_scores(experiment, task, examples, folder),
            labels=list(task.labels),
            language=task.language,
            metric=task.metric,
            is_translation=task.recipe == "translation",
            leaked=[number for number, is_seen in enumerate(leaks.is_seen) if is_seen],
        )
        for task, examples, leaks in zip(experiment.tested_on, test_sets, all_leaks, strict=True)
    }


@functools.cache
def _commonest_label(task: Task) -> str:
    return collections.Counter(label for x in task.examples("train") for label in x.targets).most_common(1)[0][0]


def refuse_own_macros(configuration: Configuration) -> None:
    preset = read_gin([PRESET]).macros
    for name, value in configuration.macros.items():
        if name.rpartition("/")[2] in recipes.SET_BY_THE_SWEEP and value != preset.get(name):
            raise UserError(f"The sweep sets {name} itself, from its MODEL arguments, --tasks and --out.")


def plan_cells(
    folder: Path,
    models: Sequence[Entrant],
    experiments: Sequence[Experiment],
    configuration: Configuration,
    *,
    seeds: int | None,
    grid: bool,
    dry_run: bool,
) -> list[Cell]:
    """Lists the cells by model and then by training set, so that cells in a row share weights and compiled programs."""
    if grid:
        _require_grids(experiments, configuration)
    settings = {experiment: _settings(configuration, experiment) for experiment in experiments}
    has_alpha = any(name.endswith("SAMPLING_ALPHA") and x is not None for name, x in configuration.macros.items())
    if has_alpha and all(ours.sampling_alpha is None for ours, _ in settings.values()):
        raise UserError("SAMPLING_ALPHA would have no effect here. It is used only with --joint, or for a mixture.")
    test_sets = functools.cache(lambda experiment: _test_sets(experiment, None if dry_run else folder))

    def cells(entrant: Entrant, entry: Entrant, experiment: Experiment) -> Iterator[Cell]:
        (ours, prediction), points = settings[experiment], paper.GRIDS.get(experiment.name, []) if grid else []
        ours = ours.with_presets({"attention_dropout": sweep.attention_dropout})
        recipe = recipes.recorded(ours, sweep.attention_dropout)
        wanted = [
            ours.random_seed + n for n in range(seeds or (1 if experiment.kind == "text_to_text" else paper.SEEDS))
        ]
        tests = test_sets(experiment)
        if entrant.is_fine_tuned:  # What it saw before the sweep may leak too.
            tests = {name: test.model_copy(update={"leaked": None}) for name, test in tests.items()}
        plan = Plan(
            training=experiment.name,
            identity=entry.identity,
            training_digest=experiment.training_digest,
            settings=recipe | ({"--grid": True} if points else {}),
            trainer=recipes.TRAINER_REVISION,
            recipe=recipes.folder_name(entry.identity, experiment.training_digest, recipe, points),
            seeds=wanted,
            tests=tests,
            departures=_departures(experiment, configuration),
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
                settings=ours.model_copy(update={"random_seed": seed, "initial_checkpoint_path": entry.source}),
                prediction=prediction,
                grid=points,
            )

    with writing(folder), contextlib.nullcontext() if dry_run else filelock.FileLock(folder / ".lock"):
        sweep = Sweep.read(folder / "sweep.json") or Sweep(attention_dropout="shared")
        # A model that has only moved keeps its first path in its runs, which could not resume under another.
        entries = [entrants.enter(sweep, entrant) for entrant in models]
        if not dry_run:
            sweep.write(folder / "sweep.json")
        return [
            cell
            for entrant, entry in zip(models, entries, strict=True)
            for experiment in experiments
            if experiment.kind in entrant.kinds
            for cell in cells(entrant, entry, experiment)
        ]


def _warn_of_changes(plan: Plan, training_folder: Path, title: str) -> None:
    earlier = Plan.read_if_intact(training_folder / "plan.json")
    if not earlier or earlier.identity != plan.identity:
        return
    changes = [
        f"{name} was {(recipes.REFERENCE_VALUES | earlier.settings).get(name, 'not set')}"
        for name in earlier.settings | plan.settings
        if earlier.settings.get(name) != plan.settings.get(name)
    ]
    if earlier.training_digest != plan.training_digest:
        changes.append("the training data has changed")
    if earlier.trainer != plan.trainer:
        changes.append(f"the trainer was at revision {earlier.trainer}")
    if changes:
        console.warn(
            f"For {title}, {', '.join(changes)}. Its earlier runs are kept, and are not averaged with new ones."
        )
    for name, test in earlier.tests.items():
        if name in plan.tests and plan.tests[name].digest != test.digest:
            console.warn(f"The test set of {name} has changed, so {title} is tested again.")


def _record(plan: Plan, training_folder: Path) -> None:
    """Writes the plan. Seeds that were run before stay in it, so that none is dropped from a mean."""
    begun = [int(path.name.removeprefix("seed-")) for path in (training_folder / plan.recipe).glob("seed-*[0-9]")]
    plan = plan.model_copy(update={"seeds": sorted({*plan.seeds, *begun})})
    # Format 1 has no copy beside the cells, so the plan that is being replaced gets one.
    for each in filter(None, [Plan.read_if_intact(training_folder / "plan.json"), plan]):
        with writing(training_folder):
            (training_folder / each.recipe).mkdir(parents=True, exist_ok=True)
        each.write(training_folder / each.recipe / "plan.json")
    plan.write(training_folder / "plan.json")
