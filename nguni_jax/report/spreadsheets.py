"""Writes every metric at full precision, as CSV: summed up over seeds, and for each run."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from nguni_jax.platform.markup import spreadsheet
from nguni_jax.report.notes import caveats
from nguni_jax.report.results import Results
from nguni_jax.report.tables import published

_PLACE = ["table", "model", "trained_on", "task", "metric"]
_SUMMARY = [
    "source",
    "mean",
    "deviation",
    "n",
    "baseline",
    "p_value",
    "majority",
    "mean_without_leaked",
    "mean_with_first_reference",
    "caveats",
    "signature",
    "step",
    "max_train_examples",
]
_RUN = ["seed", "attempt", "used", "collapsed", "score", "score_without_leaked", "predictions", "signature"]
_MAKER = ["trainer_revision", "software"]
_CHOICE = ["validation_score", "settings"]


def _as_csv(columns: list[str], records: Iterable[dict[str, Any]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: spreadsheet(value) for name, value in record.items()} for record in records)
    return text.getvalue()


def _measurements(results: Results) -> Iterator[tuple]:
    for table in results.tables:
        for task_row in table.ranked_rows:
            for model in results.names(table.rows):
                training = results.trainings.get((model, task_row.training))
                if training and (tests := training.tests(task_row.task)):
                    for metric in tests[0].scores:
                        row = task_row._replace(metric=metric)
                        place = table.name, model, training.plan.training, row.task, metric
                        yield dict(zip(_PLACE, place, strict=True)), row, training


def _summaries(results: Results) -> Iterator[dict[str, Any]]:
    for place, row, training in _measurements(results):
        if summary := training.summary(row.task, row.metric):
            unseen = training.summary(row.task, row.metric, "unseen_scores")
            single = training.summary(row.task, row.metric, "first_reference_scores")
            comparison = results.against_baseline(place["model"], row)
            yield (
                place
                | summary._asdict()
                | {
                    "source": "this sweep",
                    "baseline": comparison and results.baseline_of(place["model"], row),
                    "p_value": comparison and comparison.p_value,
                    "majority": training.plan.tests[row.task].majority.get(row.metric),
                    "mean_without_leaked": unseen and unseen.mean,
                    "mean_with_first_reference": single and single.mean,
                    "caveats": " ".join(caveats(results, [row], [place["model"]])),
                    "signature": training.tests(row.task)[0].signatures[row.metric],
                    "step": results.columns[place["model"]][0].step,
                    "max_train_examples": training.plan.settings.get("MAX_TRAIN_EXAMPLES"),
                }
            )
    for table in results.tables:
        for row in table.rows:
            for model, figure in published(row).items():
                place = dict(zip(_PLACE, (table.name, model, row.training, row.task, row.metric), strict=True))
                yield place | {"source": "paper", "mean": figure.value, "deviation": figure.deviation}


def _runs(results: Results) -> Iterator[dict[str, Any]]:
    """Gives a record for each tested run and metric, and one for each run that a search did not choose."""
    main_rows = {row.training: row for table in reversed(results.tables) for row in reversed(table.ranked_rows)}
    for place, row, training in _measurements(results):
        is_main = row == main_rows[row.training]
        for run in training.runs:
            for attempt in run.cell.attempts:
                record = place | {
                    "seed": run.seed,
                    "attempt": attempt.name,
                    "used": attempt is run.cell.used,
                    "collapsed": attempt.has_collapsed_on(row.task),
                    "trainer_revision": training.plan.trainer,
                    "software": attempt.software,
                    "validation_score": attempt.validation if is_main else None,
                    "settings": "; ".join(f"{name} = {value!r}" for name, value in attempt.macros.items()),
                }
                if test := attempt.tests.get(row.task):
                    yield record | {
                        "score": test.scores[row.metric],
                        "score_without_leaked": (test.unseen_scores or {}).get(row.metric),
                        "predictions": attempt.predictions(run.folder, row.task).relative_to(results.folder).as_posix(),
                        "signature": test.signatures[row.metric],
                    }
                elif is_main:
                    yield record


def spreadsheets(results: Results) -> dict[str, str]:
    return {
        "results.csv": _as_csv(_PLACE + _SUMMARY, _summaries(results)),
        "runs.csv": _as_csv(_PLACE + _RUN + _MAKER + _CHOICE, _runs(results)),
    }
