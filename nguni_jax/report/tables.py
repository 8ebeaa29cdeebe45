"""Lays results out as tables, in no particular format."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nguni_jax import catalogue
from nguni_jax.catalogue import paper
from nguni_jax.catalogue.published import PaperTable, Published, Row
from nguni_jax.metrics.significance import LEVEL
from nguni_jax.report import notes
from nguni_jax.report.results import Results, Side, Summary, Variant

ABSENT = "-"
_COLLAPSE_NOTE = "A † marks a score that includes a run which collapsed to one class, there or in training."
METRICS = {
    "accuracy": "accuracy",
    "f1_micro": "micro F1",
    "f1_weighted": "weighted F1",
    "f1_macro": "macro F1",
    "bleu": "BLEU",
    "bleu_lowercase": "BLEU, lower-cased",
    "chrf": "chrF",
    "chrf++": "chrF++",
    "nist": "NIST",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
}


class Entry(NamedTuple):
    text: str
    value: float | None = None
    is_published: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    title: str
    header: list[str]
    text_columns: int
    rows: list[list[Entry]]
    notes: list[str]
    signatures: list[str] = dataclasses.field(default_factory=list)

    @property
    def slug(self) -> str:
        return "-".join(self.name.lower().split())

    def in_parts(self, most: int) -> list["Table"]:
        """Splits the scores among tables of at most this many columns of them, each with the columns of text."""
        labels, scores = range(self.text_columns), range(self.text_columns, len(self.header))
        parts = ([*labels, *some] for some in itertools.batched(scores, most))
        return [
            dataclasses.replace(
                self, header=[self.header[n] for n in x], rows=[[row[n] for n in x] for row in self.rows]
            )
            for x in parts
        ]

    @property
    def texts(self) -> list[list[str]]:
        return [[entry.text for entry in row] for row in self.rows]


def published(row: Row) -> dict[str, Published]:
    return paper.PUBLISHED.get((row.training, row.task, row.metric), {})


def _published_models(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(model for row in rows for model in published(row)))


def _summary_entry(summary: Summary | None, decimals: int, marks: str = "") -> Entry:
    if summary is None:
        return Entry(ABSENT)
    spread = "" if summary.deviation is None else f" ± {summary.deviation:.{decimals}f}"
    return Entry(f"{summary.mean:.{decimals}f}{spread} ({summary.n}){marks}", summary.mean)


def _is_significant(results: Results, model: str, row: Row) -> bool:
    return (comparison := results.against_baseline(model, row)) is not None and comparison.p_value < LEVEL


def _has_collapse(results: Results, model: str, rows: Sequence[Row]) -> bool:
    return any(
        run.cell.used.has_collapsed_on(row.task)
        for row in rows
        for training in results.trainings_for([row], [model]).values()
        for run in training.runs
    )


def _main_row(results: Results, row: Row, models: Sequence[str], decimals: int) -> list[Entry]:
    entries = [*map(Entry, (row.dataset, row.language, METRICS[row.metric]))]
    for model in models:
        marks = "*" if len(models) > 1 and _is_significant(results, model, row) else ""
        marks += "†" if _has_collapse(results, model, [row]) else ""
        entries.append(_summary_entry(results.summary(model, row), decimals, marks))
    if (test_set := results.test_set(row)) and test_set.unit != "text":
        majority = test_set.majority.get(row.metric)
        entries.append(Entry(ABSENT if majority is None else f"{majority:.{decimals}f}", majority))
    return entries


def _published_entry(row: Row, model: str) -> Entry:
    score = published(row).get(model)
    return Entry(" ± ".join(filter(None, score)), float(score.value), True) if score else Entry(ABSENT, None, True)


def _variants(results: Results, row: Row, models: Sequence[str]) -> Iterator[tuple[str, Variant]]:
    """Lists the other ways of scoring the row's predictions that a reader should see below it."""
    tests = results.tests_for([row], models)
    leaked = dict.fromkeys(x.examples - x.unseen_examples for x in tests if x.unseen_examples is not None)
    if any(leaked):  # A joint run has seen more than a separate one.
        yield f"without {' or '.join(f'{count:,}' for count in leaked)} leaked", "unseen_scores"
    if any(test.first_reference_scores for test in tests):
        yield "first reference only", "first_reference_scores"


def _legend(results: Results, table: PaperTable, models: Sequence[str]) -> Iterator[str]:
    side = results.side_of(table.rows)
    yield "Each score is a mean ± its standard deviation over (n) seeds."
    tested = {
        row.metric for row in table.rows for model in models if len(models) > 1 and results.against_baseline(model, row)
    }
    if tested:
        yield (
            f"A * marks a difference from {results.baselines[side]} at p < {LEVEL}, by Welch's t on the "
            "variance of the seeds and of the examples, with no correction for the number of tests."
        )
        if untested := dict.fromkeys(METRICS[row.metric] for row in table.rows if row.metric not in tested):
            yield f"{', '.join(untested)} are not tested."
    if len(models) > 1:
        yield from notes.untested_gaps(results, table.rows, models)
    if any(_has_collapse(results, model, table.rows) for model in models):
        yield _COLLAPSE_NOTE
    if side.startswith("prompted"):
        yield notes.PROMPTED_RUNS
    if side.endswith("understanding"):
        yield "Majority always answers the training set's commonest label."
    if any(of == "unseen_scores" for row in table.rows for _, of in _variants(results, row, models)):
        yield "Leaked test examples have an input that is also in the data that the run was fine-tuned on."
        if any(" or " in label for row in table.rows for label, _ in _variants(results, row, models)):
            yield "Where two counts are given, the second is for the joint runs, whose scores cover fewer examples."
    if any(x.plan.is_joint for x in results.trainings_for(table.rows, models).values()):
        yield notes.JOINT_RUNS
    if _published_models(table.rows):
        yield notes.PUBLISHED
    in_paper = next((len(x.ranked_rows) for x in paper.TABLES if x.name == table.name), 0)
    if len(table.ranked_rows) < in_paper:
        yield f"This has {len(table.ranked_rows)} of the paper's {in_paper} test sets."
    if side == "generation" or any((test := results.test_set(row)) and test.unit == "span" for row in table.rows):
        yield from table.notes


def score_table(results: Results, table: PaperTable, only: str | None = None) -> Table:
    """Lays out one of the paper's tables. With `only`, it has one model, and names no other."""
    side = results.side_of(table.rows)
    models = [only] if only else results.names(table.rows)
    header = ["Dataset", "Language", "Metric", *models, *(["Majority"] if side.endswith("understanding") else [])]
    header += [f"{name} (paper)" for name in _published_models(table.rows)]
    rows, signatures = [], []
    for row in table.rows:
        in_paper = [_published_entry(row, name) for name in _published_models(table.rows)]
        rows.append(_main_row(results, row, models, table.decimals) + in_paper)
        for label, of in _variants(results, row, models):
            scores = (_summary_entry(results.summary(model, row, of), table.decimals) for model in models)
            rows.append([Entry(""), Entry(""), Entry(label), *scores, *[Entry("")] * (len(header) - 3 - len(models))])
        signatures += [f"{row.metric}: {test.signatures[row.metric]}" for test in results.tests_for([row], models)]
    return Table(
        name=table.name,
        title=table.title,
        header=header,
        text_columns=3,
        rows=rows,
        notes=[
            *_legend(results, table, models),
            *notes.caveats(results, table.rows, models),
            *notes.limits_reached(results, table.rows, models),
            *notes.on_datasets(results, table.rows),
        ],
        signatures=list(dict.fromkeys(signatures)),
    )


def choices_table(results: Results, only: str | None = None) -> Table:
    """Lists every run of the cells that had more than one, or that collapsed."""
    rows = []
    for (model, name), training in results.trainings.items():
        metric = next(row.metric for table in results.tables for row in table.rows if row.training == name)
        if only not in (None, model):
            continue
        for run in training.runs:
            attempts = run.cell.attempts
            if len(attempts) == 1 and not attempts[0].collapsed:
                continue
            for attempt in attempts:
                outcome = {
                    "collapsed": attempt.has_collapsed_on(name),
                    "diverged": attempt.diverged,
                    "used": attempt is run.cell.used,
                }
                macros = ", ".join(f"{macro} = {value}" for macro, value in attempt.macros.items()) or "the recipe"
                texts = model, name, str(run.seed), macros, ", ".join(word for word, holds in outcome.items() if holds)
                scores = attempt.validation, attempt.tests[name].scores[metric] if name in attempt.tests else None
                numbers = (Entry(ABSENT if x is None else f"{x:.2f}", x) for x in scores)
                rows.append([*map(Entry, (*texts, METRICS[metric])), *numbers])
    return Table(
        name="Repeated runs",
        title="Collapses and searches",
        header=["Model", "Trained on", "Seed", "Settings", "Outcome", "Metric", "Validation", "Test"],
        text_columns=6,
        rows=rows,
        notes=[
            "The run with the best validation score is used. With no validation split, the one that did not collapse."
        ],
    )


def mean_over(rows: Sequence[Row], value_of: Callable[[Row], float | None]) -> float | None:
    """Gives the mean, or None unless every row has a value, since a mean over fewer could not be compared."""
    values = [value for row in rows if (value := value_of(row)) is not None]
    return statistics.fmean(values) if values and len(values) == len(rows) else None


def scores_of(results: Results, model: str, is_published: bool) -> Callable[[Row], float | None]:
    def value_of(row: Row) -> float | None:
        if is_published:
            return float(published(row)[model].value) if model in published(row) else None
        return summary.mean if (summary := results.summary(model, row)) else None

    return value_of


def _leaderboard(results: Results, side: Side) -> Table:
    rows = results.rows_of(side)
    groups = {row.group: [other for other in rows if other.group == row.group] for row in rows}
    in_paper = [row for row in rows if row.task in {task.name for task in catalogue.BENCHMARK}]
    overall, models = [row for row in rows if published(row)] or in_paper or rows, results.names(rows)

    def line(name: str, is_published: bool) -> list[Entry]:
        entries = [Entry(f"{name} (paper)" if is_published else name, None, is_published)]
        for some in overall, *groups.values():
            mean = mean_over(some, scores_of(results, name, is_published))
            mark = "†" if not is_published and _has_collapse(results, name, some) else ""
            entries.append(Entry(ABSENT if mean is None else f"{mean:.1f}{mark}", mean, is_published))
        return entries

    lines = [line(name, False) for name in models] + [line(name, True) for name in _published_models(rows)]
    metrics = " or ".join(dict.fromkeys(METRICS[row.metric] for row in rows))
    legend = [f"Each column is our mean over (n) test sets, the same for every model, of their {metrics}."]
    if own := [row.task for row in rows if row not in overall]:
        heading = "Mean of the paper's tasks"
        legend.append(f"The first column leaves out {', '.join(own)}, for which the paper has no scores.")
    else:
        heading = "Mean"
    if _published_models(rows):
        legend.append(notes.PUBLISHED)
    if any(_has_collapse(results, model, rows) for model in models):
        legend.append(_COLLAPSE_NOTE)
    if any(results.summary(model, row, "first_reference_scores") for model in models for row in rows):
        legend.append("Some translation scores use several references, which raises them. The paper may have used one.")
    return Table(
        name="Leaderboard",
        title=side.capitalize(),
        header=["Model", f"{heading} ({len(overall)})", *(f"{group} ({len(x)})" for group, x in groups.items())],
        text_columns=1,
        rows=sorted(lines, key=lambda entries: -1 if entries[1].value is None else entries[1].value, reverse=True),
        notes=legend + notes.caveats(results, rows, models),
    )


def leaderboards(results: Results) -> list[Table]:
    return [_leaderboard(results, side) for side in results.baselines]


def all_tables(results: Results) -> list[Table]:
    tables = [*(score_table(results, table) for table in results.tables), choices_table(results)]
    return [table for table in tables if table.rows]
