"""Prints scores and comparisons in the terminal."""

from nguni_jax.data.task import Task
from nguni_jax.metrics.error_analysis import Errors, confusion_rows
from nguni_jax.metrics.scoring import Result
from nguni_jax.metrics.significance import FEWEST_EXAMPLES, LEVEL, Comparison
from nguni_jax.platform import console


def show_comparisons(comparisons: dict[str, Comparison], examples: int) -> None:
    """Prints each metric's difference. Only a comparison that covers the seeds, on enough examples, gets a verdict."""
    covers_seeds = all(x.covers_seeds for x in comparisons.values())
    covered = "over seeds and examples" if covers_seeds else "for test-set sampling only"
    console.report(f"Against the baseline, {covered}", style="bold")
    header = ["metric", "score", "baseline", "difference", "p"]
    rows = [
        [name, f"{x.system:.2f}", f"{x.baseline:.2f}", f"{x.system - x.baseline:+.2f}", f"{x.p_value:.3f}"]
        for name, x in comparisons.items()
    ]
    if covers_seeds and examples >= FEWEST_EXAMPLES:
        header.append(f"p < {LEVEL}")
        for row, comparison in zip(rows, comparisons.values(), strict=True):
            row.append("yes" if comparison.p_value < LEVEL else "no")
    console.report_table(header, rows)
    for name, x in comparisons.items():
        theirs = "" if x.sacrebleu_p_value is None else f" (sacreBLEU's own p is {x.sacrebleu_p_value:.3f})"
        console.report(f"  {name}: {x.settings}{theirs}", style="dim")


def show_result(task: Task, result: Result) -> None:
    """Prints the scores with their signatures, beside those of the examples that are not in the training data."""
    columns = {f"all {result.examples:,}": result.scores}
    if result.unseen_scores:
        columns[f"{result.unseen_examples:,} not in train"] = result.unseen_scores

    def cell(name: str, value: float | None) -> str:
        return "missing" if value is None else f"{value:.4f}" if name in ("nist", "cider") else f"{value:.2f}"

    rows = [(name, *(cell(name, scores[name].value) for scores in columns.values())) for name in result.scores]
    console.report_table(("metric", *columns), rows)
    if result.unseen_examples == 0:
        console.report(f"Every one of these examples is also in the train split of {', '.join(result.unseen_in)}.")
    elif result.unseen_in:
        console.report(f"Train is the train split of {', '.join(result.unseen_in)}.")
    elif "train" in task.splits and not task.has("train"):
        console.report(f"Scores without the examples seen in train need that split. See `t5x data fetch {task.name}`.")
    if task.credit.note:
        console.report(f"Note: {task.credit.note}")
    console.report(f"signature: {result.signature}", style="dim")
    for name, found in result.scores.items():
        console.report(f"  {name}: {found.settings}", style="dim")


def show_errors(errors: Errors) -> None:
    rows = [(name, *(f"{x:.2f}" for x in score[:3]), f"{score.support:,}") for name, score in errors.labels.items()]
    console.report("")
    console.report_table(("label", "precision", "recall", "F1", "support"), rows)
    console.report("")
    console.report_table(*confusion_rows(errors.confusion))
    if errors.words:
        words = [
            (f"{name} in train", f"{x.words:,}", f"{x.accuracy:.2f}") for name, x in errors.words.items() if x.words
        ]
        console.report("")
        console.report_table(("words", "count", "accuracy"), words)
