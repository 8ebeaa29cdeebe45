"""Works out a sweep's cells, and records the plan in its folder."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from nguni_jax.catalogue import paper
from nguni_jax.config.gin_files import Configuration, read_gin
from nguni_jax.data.task import Example, Task, digest
from nguni_jax.inference.outputs import example_line, save_lines
from nguni_jax.metrics.error_analysis import unseen_words
from nguni_jax.metrics.scoring import compute_scores, find_leaks, values
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import writing
from nguni_jax.sweep import entrants, recipes, trials
from nguni_jax.sweep.experiments import Experiment
from nguni_jax.sweep.records import CellResult, Entrant, Plan, Scores, Sweep, TestSet
from nguni_jax.sweep.saved_predictions import has_current_scores
from nguni_jax.sweep.trials import PRESET, Point, Procedure, Trial

_NEW_SWEEP = Sweep(attention_dropout="shared")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell:
    """One model, fine-tuned or prompted on one training set with one seed, and tested."""

    entrant: Entrant
    experiment: Experiment
    plan: Plan
    folder: Path
    seed: int
    trials: list[Trial]
    """The ways in which the cell is run, of which a search has several."""

    def __str__(self) -> str:
        return f"{self.entrant.name} on {self.experiment}, seed {self.seed}"

    def predictions(self, task: str) -> Path:
        return self.folder / f"{task}.jsonl"

    def is_tested(self) -> bool:
        """Tells whether it needs no more training or predicting. Its scores may still be another scorer's."""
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


def _majority_scores(experiment: Experiment, task: Task, examples: Sequence[Example], folder: Path | None) -> Scores:
    counted = task if task in experiment.trained_on or not experiment.trained_on else experiment.trained_on[0]
    if task.kind == "text_to_text" or not counted.has("train"):
        return {}
    answers = [[_commonest_label(counted)] * len(x.targets) for x in examples]
    if folder:
        lines = (example_line(task, *pair) for pair in zip(examples, answers, strict=True))
        save_lines(lines, folder / "majority" / experiment.name / f"{task.name}.jsonl")
    return values(compute_scores(task, [x.targets for x in examples], answers))


def _test_sets(experiment: Experiment, folder: Path | None) -> dict[str, TestSet]:
    test_sets = [list(task.examples("test")) for task in experiment.tested_on]
    trained_on = experiment.trained_on if experiment.shots is None else []  # No shot is a test input.
    all_leaks = find_leaks(trained_on, test_sets)
    is_tagger = experiment.kind == "tagging" and experiment.shots is None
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
            unseen_words=sorted(unseen_words(experiment.trained_on, examples)) if is_tagger else None,
        )
        for task, examples, leaks in zip(experiment.tested_on, test_sets, all_leaks, strict=True)
    }


@functools.cache
def _commonest_label(task: Task) -> str:
    return collections.Counter(label for x in task.examples("train") for label in x.targets).most_common(1)[0][0]


def refuse_own_macros(configuration: Configuration) -> None:
    preset = read_gin([PRESET]).macros
    for name, value in configuration.macros.items():
        is_users = name not in configuration.from_presets and value != preset.get(name)
        if is_users and name.rpartition("/")[2] in recipes.SET_BY_THE_SWEEP:
            raise UserError(f"The sweep sets {name} itself, from its MODEL arguments, --tasks and --out.")


def plan_cells(
    folder: Path,
    models: Sequence[Entrant],
    experiments: Sequence[Experiment],
    configuration: Configuration,
    *,
    seeds: int | None,
    points: Mapping[str, list[Point]],
    dry_run: bool,
) -> list[Cell]:
    """Lists the cells by model and then by training set, so that cells in a row share weights and compiled programs.

    `points` has those to search, by the name of the experiment.
    """
    test_sets = functools.cache(lambda experiment: _test_sets(experiment, None if dry_run else folder))

    def procedure_for(experiment: Experiment, is_ngrams: bool, sweep: Sweep) -> Procedure:
        if experiment.shots is not None:
            return trials.prompting(configuration, experiment)
        if is_ngrams:
            return trials.for_ngrams(configuration, experiment)
        return trials.fine_tuning(configuration, experiment, points.get(experiment.name, []), sweep.attention_dropout)

    def cells(entrant: Entrant, entry: Entrant, experiment: Experiment, procedure: Procedure) -> Iterator[Cell]:
        first_seed, tests = procedure.trials[0].prediction.random_seed, test_sets(experiment)
        wanted = list(range(first_seed, first_seed + ((seeds or procedure.usual_seeds) if procedure.has_seeds else 1)))
        if procedure.recorded.keys() & trials.NARROWING:  # It sees fewer words than the training set has.
            tests = {name: test.model_copy(update={"unseen_words": None}) for name, test in tests.items()}
        if entrant.is_fine_tuned:  # What it saw before the sweep may leak too.
            tests = {
                name: test.model_copy(update={"leaked": None, "unseen_words": None}) for name, test in tests.items()
            }
        is_grid = procedure.points == paper.GRIDS.get(experiment.name)
        searched = {"--grid": True} if is_grid else {"--search": procedure.points} if procedure.points else {}
        plan = Plan(
            training=experiment.name,
            variant=experiment.variant,
            identity=entry.identity,
            training_digest=experiment.training_digest,
            settings=procedure.recorded | searched,
            trainer=recipes.TRAINER_REVISION,
            recipe=recipes.folder_name(
                entry.identity, experiment.training_digest, procedure.recorded, procedure.points
            ),
            seeds=wanted,
            tests=tests,
            departures=procedure.departures,
        )
        training_folder = entrant.folder(folder) / experiment.folder_name
        _warn_of_changes(plan, training_folder, f"{entrant.name} on {experiment}")
        if not dry_run:
            _record(plan, training_folder)
        for seed in wanted:
            yield Cell(
                entrant=entrant,
                experiment=experiment,
                plan=plan,
                folder=plan.cell(training_folder, seed),
                seed=seed,
                trials=[x.changed(random_seed=seed, initial_checkpoint_path=entry.source) for x in procedure.trials],
            )

    so_far = Sweep.read(folder / "sweep.json") or _NEW_SWEEP
    kinds = dict.fromkeys((x, entrant.is_ngrams) for x in experiments for entrant in models if x.suits(entrant))
    procedures = {kind: procedure_for(*kind, so_far) for kind in kinds}
    has_alpha = any(name.endswith("SAMPLING_ALPHA") and x is not None for name, x in configuration.macros.items())
    if has_alpha and all(len(experiment.trained_on) == 1 for experiment in experiments):
        raise UserError("SAMPLING_ALPHA would have no effect here. It is used only with --joint, or for a mixture.")
    with writing(folder), contextlib.nullcontext() if dry_run else filelock.FileLock(folder / ".lock"):
        sweep = Sweep.read(folder / "sweep.json") or _NEW_SWEEP.model_copy(deep=True)
        # A model that has only moved keeps its first path in its runs, which could not resume under another.
        entries = [entrants.enter(sweep, entrant) for entrant in models]
        if not dry_run:
            sweep.write(folder / "sweep.json")
        return [
            cell
            for entrant, entry in zip(models, entries, strict=True)
            for experiment in experiments
            if experiment.suits(entrant)
            for cell in cells(entrant, entry, experiment, procedures[experiment, entrant.is_ngrams])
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
