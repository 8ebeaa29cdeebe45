"""Lays out where each model goes wrong on a test set of tags or labels, over all its seeds together."""

from collections.abc import Iterator

from nguni_jax.catalogue.published import Row
from nguni_jax.metrics.error_analysis import by_label, by_novelty, confusion, confusion_rows
from nguni_jax.report.results import Results, Training
from nguni_jax.report.tables import Entry, Table
from nguni_jax.sweep.saved_predictions import gold_and_predictions, read_records


def _table(title: str, header: list[str], rows: list[list[str]]) -> Table:
    entries = [list(map(Entry, row)) for row in rows]
    return Table(name=title, title=title, header=header, text_columns=1, rows=entries, notes=[])


def _tables(training: Training, task: str) -> Iterator[Table]:
    test_set, paths = training.plan.tests[task], [run.predictions(task) for run in training.runs]
    runs = [gold_and_predictions(path, test_set) for path in paths]
    gold, predicted = ([row for run in runs for row in run[side]] for side in (0, 1))
    scores = by_label(test_set.unit, gold, predicted)
    rows = [
        [name, *(f"{x:.1f}" for x in score[:3]), f"{score.support // len(runs):,}"] for name, score in scores.items()
    ]
    yield _table("By label", ["Label", "Precision", "Recall", "F1", "Support"], rows)
    yield _table("Confusions, added up over the seeds", *confusion_rows(confusion(gold, predicted)))
    words = [record["input"].split(" ") for record in read_records(paths[0])] * len(runs)
    if test_set.unseen_words is not None and list(map(len, words)) == list(map(len, gold)):  # A word may hold a space.
        found = by_novelty(words, gold, predicted, set(test_set.unseen_words)).items()
        rows = [
            [f"{name.capitalize()} in train", f"{x.words // len(runs):,}", f"{x.accuracy:.1f}"]
            for name, x in found
            if x.words
        ]
        yield _table("By word", ["Words", "Count", "Accuracy"], rows)


def error_tables(results: Results, row: Row) -> dict[str, list[Table]]:
    """Gives the tables of each column that has predictions for the row."""
    return {
        model: list(_tables(training, row.task))
        for (model, _), training in results.trainings_for([row], results.names([row])).items()
        if training.tests(row.task) and training.plan.tests[row.task].unit != "text"
    }
