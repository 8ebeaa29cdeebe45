"""Reads a sweep's folder, and sums up each model's seeds."""

import dataclasses
import functools
import statistics
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from nguni_jax import catalogue
from nguni_jax.catalogue.published import PaperTable, Row
from nguni_jax.data.task import usual_metric
from nguni_jax.metrics.significance import FEWEST_EXAMPLES, FEWEST_SEEDS, Comparison, compare
from nguni_jax.platform.errors import UserError, suggestion
from nguni_jax.sweep.experiments import dataset_of
from nguni_jax.sweep.records import PROMPTED, CellResult, Entrant, Failure, Plan, Sweep, TestResult, TestSet
from nguni_jax.sweep.saved_predictions import gold_and_predictions, refresh_scores

Side = Literal["understanding", "generation", "prompted understanding", "prompted generation"]
Variant = Literal["scores", "unseen_scores", "first_reference_scores"]

OWN_TABLES: dict[Side, str] = {"understanding": "Table A", "generation": "Table B"}
_PROMPTED_TABLES: dict[Side, str] = {"prompted understanding": "Table E", "prompted generation": "Table F"}


class Summary(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation, which divides by n - 1."""
    n: int


class Run(NamedTuple):
    seed: int
    folder: Path
    cell: CellResult

    def predictions(self, task: str) -> Path:
        return self.cell.used.predictions(self.folder, task)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Training:
    """One model's runs on one training set."""

    plan: Plan
    runs: list[Run]
    failures: dict[int, str]
    set_aside: int
    """How many finished runs of earlier plans the sweep also holds."""

    def tests(self, task: str) -> list[TestResult]:
        return [run.cell.used.tests[task] for run in self.runs] if task in self.plan.tests else []

    def only(self, task: str) -> "Training":
        return dataclasses.replace(self, plan=self.plan.model_copy(update={"tests": {task: self.plan.tests[task]}}))

    def summary(self, task: str, metric: str, of: Variant = "scores") -> Summary | None:
        scores = [(getattr(test, of) or {}).get(metric) for test in self.tests(task)]
        if not (found := [score for score in scores if score is not None]):
            return None
        return Summary(statistics.fmean(found), statistics.stdev(found) if len(found) > 1 else None, len(found))


def _read_training(folder: Path, plan: Plan) -> Training:
    runs, failures = [], {}
    for seed in plan.seeds:
        cell = plan.cell(folder, seed)
        if result := CellResult.finished_in(cell, plan):
            for attempt in result.tested:
                refresh_scores(attempt, cell, plan)
            runs.append(Run(seed, cell, result))
        elif failure := Failure.read_if_intact(cell / "failure.json"):
            failures[seed] = failure.message
    set_aside = sum(path.parents[1].name != plan.recipe for path in folder.glob("*/seed-*/result.json"))
    return Training(plan=plan, runs=runs, failures=failures, set_aside=set_aside)


def differences(first: Training, second: Training, task: str) -> list[str]:
    """Names whatever, besides the model, could explain a gap between two sets of runs on a test set."""

    def conditions(training: Training) -> dict[str, object]:
        plan, tests = training.plan, training.tests(task)
        return plan.settings | {
            "DTYPE": {test.circumstances.get("dtype") for test in tests},
            "the trainer": plan.trainer,
            "the training data": plan.training_digest,
            "the test set": (plan.tests[task].digest, plan.tests[task].unit),
        }

    ours, theirs = conditions(first), conditions(second)
    return [name for name in ours | theirs if name not in ours or name not in theirs or ours[name] != theirs[name]]


def _compare(baseline: Training, system: Training, task: str) -> dict[str, Comparison]:
    theirs, ours = (
        [gold_and_predictions(run.predictions(task), side.plan.tests[task]) for run in side.runs]
        for side in (baseline, system)
    )
    gold, _ = theirs[0]
    return compare(baseline.plan.tests[task].unit, gold, [run for _, run in theirs], [run for _, run in ours])


def _prompted_rows(task: str, test: TestSet) -> list[Row]:
    """Gives a task's rows as in the first of the catalogue's tables that has it, but for a prompted model."""
    in_tables = ([row for row in table.rows if row.task == task] for table in catalogue.TABLES)
    rows = next(filter(None, in_tables), None) or _own_rows(task, test)
    group = "Headlines" if rows[0].group == "Zero-shot headlines" else rows[0].group
    return [row._replace(group=group, training=PROMPTED + task, note="", is_zero_shot=False) for row in rows]


def _own_rows(task: str, test: TestSet) -> list[Row]:
    dataset = dataset_of(task, test.language) or task
    metrics = [test.metric or usual_metric(test.unit), *(["bleu"] if test.unit == "text" else [])]
    return [Row(dataset, dataset, test.language, task, task, metric) for metric in dict.fromkeys(metrics)]


class Results:
    def __init__(self, folder: Path, baselines: Sequence[str] = (), models: Sequence[str] = ()) -> None:
        if not folder.is_dir() or not (sweep := Sweep.read(folder / "sweep.json")):
            raise UserError(f"{folder} holds no sweep. Make one with `t5x nglueni MODEL --out {folder}`.")
        self.folder = folder
        self.models = sweep.models
        self.models = [self._model_called(name) for name in dict.fromkeys(models)] or sweep.models
        self.trainings: dict[tuple[str, str], Training] = {}
        """The runs, by column and training set. Joint runs have a column of their own, under each of their tasks."""
        self.columns: dict[str, tuple[Entrant, str]] = {}
        """Each column's model, and the mark after its name that sets it apart from the model's other columns."""
        for model in self.models:
            plans = ((path.parent, Plan.read(path)) for path in sorted(model.folder(folder).glob("*/plan.json")))
            found = [_read_training(place, plan) for place, plan in plans if plan and plan.identity == model.identity]
            for training in sorted(
                found, key=lambda x: (x.plan.is_joint, "all" in x.plan.variant, len(x.plan.variant), x.plan.variant)
            ):
                plan = training.plan
                mark = "".join(f" ({words})" for words in ("joint" if plan.is_joint else "", plan.variant) if words)
                by_row = (
                    {task: training.only(task) for task in plan.tests} if plan.is_joint else {plan.training: training}
                )
                self.columns[model.name + mark] = model, mark
                self.trainings |= {(model.name + mark, name): runs for name, runs in by_row.items()}
        if not any(training.runs or training.failures for training in self.trainings.values()):
            raise UserError(f"No cell of the sweep in {folder} has finished yet.")
        self._named_baselines = [self._model_called(name).name for name in baselines]
        self.baselines = {side: self._baseline(side) for side in typing.get_args(Side) if self.rows_of(side)}
        self._comparisons = functools.cache(_compare)

    def _baseline(self, side: Side) -> str:
        """Takes the named baseline, or else the first model. In understanding, a generator and `ngrams` give way."""
        names = self.names(self.rows_of(side))
        first_columns = {self.columns[name][0].name: name for name in reversed(names)}
        named = [name for name in names if name in map(first_columns.get, self._named_baselines)]
        if side == "understanding":
            others = [name for name in names if "text_to_text" not in self.columns[name][0].kinds]
            named = [name for name in named if name in others] or named
            names = sorted(names, key=lambda name: (self.columns[name][0].is_ngrams, name not in others))
        if len(named) > 1:
            raise UserError(f"Give one --baseline for {side}, and not both {named[0]} and {named[1]}.")
        return (named or names)[0]

    def _model_called(self, name: str) -> Entrant:
        names = [model.name for model in self.models]
        for model in self.models:
            if name == model.name or model.source == str(Path(name).expanduser().resolve()):
                return model
        raise UserError(f"The sweep has no model {name}.{suggestion(name, names) or f' It has {names}.'}")

    def test_set(self, row: Row) -> TestSet | None:
        """Gives the row's test set, or None unless some model was to be scored on it."""
        plans = (x.plan for (_, name), x in self.trainings.items() if name == row.training)
        return next((plan.tests[row.task] for plan in plans if row.task in plan.tests), None)

    def trainings_for(self, rows: Sequence[Row], models: Sequence[str]) -> dict[tuple[str, str], Training]:
        keys = ((model, row.training) for row in rows for model in models)
        return {key: self.trainings[key] for key in keys if key in self.trainings}

    def tests_for(self, rows: Sequence[Row], models: Sequence[str]) -> list[TestResult]:
        """Lists the result of each of these columns' runs on each row's test set."""
        return [
            test
            for row in rows
            for training in self.trainings_for([row], models).values()
            for test in training.tests(row.task)
        ]

    def side_of(self, rows: Sequence[Row]) -> Side:
        is_text = any((test := self.test_set(row)) and test.unit == "text" for row in rows)
        if rows[0].training.startswith(PROMPTED):
            return "prompted generation" if is_text else "prompted understanding"
        return "generation" if is_text else "understanding"

    def title_of(self, row: Row) -> str:
        kind = ", zero-shot" if row.is_zero_shot else ", prompted" if row.training.startswith(PROMPTED) else ""
        return f"{row.dataset} {row.language}".strip() + kind

    def rows_of(self, side: Side) -> list[Row]:
        return [row for table in self.tables if self.side_of(table.rows) == side for row in table.ranked_rows]

    def baseline_for(self, rows: Sequence[Row]) -> str:
        return self.baselines[self.side_of(rows)]

    def baseline_of(self, model: str, row: Row) -> str:
        """Names the column that a model is tested against: the baseline's with the same mark, if it has one."""
        baseline = self.baseline_for([row])
        alike = self.columns[baseline][0].name + self.columns[model][1]
        return alike if model != alike and (alike, row.training) in self.trainings else baseline

    def names(self, rows: Sequence[Row]) -> list[str]:
        """Lists the columns that were to be scored on any of the rows."""
        wanted = {(row.training, row.task) for row in rows}
        planned = (
            name
            for (name, training), x in self.trainings.items()
            for task in x.plan.tests
            if (training, task) in wanted
        )
        return list(dict.fromkeys(planned))

    def summary(self, model: str, row: Row, of: Variant = "scores") -> Summary | None:
        training = self.trainings.get((model, row.training))
        return training.summary(row.task, row.metric, of) if training else None

    @functools.cached_property
    def tables(self) -> list[PaperTable]:
        """The catalogue's tables, the user's own and those of prompted models, with only the rows that were planned."""
        others = {name: x.plan for (_, name), x in self.trainings.items() if name not in catalogue.TRAININGS}
        rows = [
            row
            for name, plan in others.items()
            for task, test in plan.tests.items()
            for row in (_prompted_rows if name.startswith(PROMPTED) else _own_rows)(task, test)
        ]
        titles = {side: f"Your own {side} tasks" for side in OWN_TABLES} | {x: x.capitalize() for x in _PROMPTED_TABLES}
        added = [
            PaperTable(name=name, title=titles[side], rows=[row for row in rows if self.side_of([row]) == side])
            for side, name in (OWN_TABLES | _PROMPTED_TABLES).items()
        ]
        every = sorted([*catalogue.TABLES, *added], key=lambda table: table.name)
        tables = (dataclasses.replace(table, rows=list(filter(self.test_set, table.rows))) for table in every)
        return [table for table in tables if table.rows]

    def _sides(self, model: str, row: Row) -> tuple[Training, Training] | None:
        """Gives the baseline's runs and another model's, if both have scores on the row."""
        baseline = self.baseline_of(model, row)
        theirs, ours = (self.trainings.get((name, row.training)) for name in (baseline, model))
        if model != baseline and theirs and ours and theirs.tests(row.task) and ours.tests(row.task):
            return theirs, ours
        return None

    def why_untested(self, model: str, row: Row) -> str | None:
        """Says why the model's gap to the baseline gets no p-value, if there is such a gap and it gets none."""
        if not (sides := self._sides(model, row)):
            return None
        if any(self.columns[name][0].is_ngrams for name in (model, self.baseline_of(model, row))):
            return "the n-gram baseline has another recipe"
        if unlike := differences(*sides, row.task):
            return f"the runs differ in {' and '.join(unlike)}"
        if min(len(side.runs) for side in sides) < FEWEST_SEEDS:
            return "one seed cannot show how much runs vary"
        if sides[0].tests(row.task)[0].examples < FEWEST_EXAMPLES:
            return f"there are under {FEWEST_EXAMPLES} examples"
        return None

    def against_baseline(self, model: str, row: Row) -> Comparison | None:
        if not (sides := self._sides(model, row)) or self.why_untested(model, row):
            return None
        return self._comparisons(*sides, row.task).get(row.metric)

    def troubles(self) -> Iterator[str]:
        """Lists the failures. They are for the terminal only, since a message may hold paths."""
        for (model, name), training in self.trainings.items():
            for seed, message in training.failures.items():
                yield f"{model} on {name}, seed {seed}, failed. {message}"
