"""Renders the report as one HTML file that needs no other."""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from nguni_jax import __version__, catalogue
from nguni_jax.catalogue import paper
from nguni_jax.catalogue.published import Row
from nguni_jax.data.task import Unit
from nguni_jax.report.error_tables import error_tables
from nguni_jax.report.figures import Picture
from nguni_jax.report.results import Results
from nguni_jax.report.tables import Table, leaderboards
from nguni_jax.sweep.saved_predictions import read_records

_SHOWN_CHARACTERS = 400


def _shown(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _marked(answer: str, references: Sequence[str], unit: Unit) -> list[tuple[str, bool]]:
    """Splits an answer into parts, and says of each whether it is a wrong label or a word that no reference has."""
    if unit != "text":
        return [(answer, answer.lower() != references[0].lower())]
    known = {word.lower() for text in references for word in re.findall(r"\w+", text)}
    return [(part, n % 2 == 1 and part.lower() not in known) for n, part in enumerate(re.split(r"(\w+)", answer))]


def _examples(results: Results, row: Row, count: int) -> Iterator[dict[str, Any]]:
    """Gives the first few examples, from each model's first seed, so that nobody has picked them."""
    test_set, predictions = results.test_set(row), {}
    assert test_set is not None
    for (model, name), training in results.trainings.items():
        if name == row.training and any(test.digest == test_set.digest for test in training.tests(row.task)):
            predictions[model] = read_records(training.runs[0].predictions(row.task), count)
    for records in zip(*predictions.values(), strict=False):
        text, target = records[0]["input"], records[0]["target"]
        answers = {model: record["prediction"] for model, record in zip(predictions, records, strict=True)}
        if isinstance(records[0]["prediction"], list):
            yield {"words": text.split(" "), "tags": target, "answers": answers}
        else:
            references = [target] if isinstance(target, str) else target
            yield {
                "input": _shown(text),
                "references": references,
                "answers": {x: _marked(_shown(y), references, test_set.unit) for x, y in answers.items()},
            }


def render_page(
    results: Results, tables: Sequence[Table], charts: Sequence[Picture], examples: int, quote_own_tasks: bool
) -> str:
    rows = [row for table in results.tables for row in table.ranked_rows]
    quoted = [row for row in rows if quote_own_tasks or row.task in {task.name for task in catalogue.TASKS}]
    datasets: dict[Any, dict[str, None]] = {}
    for row in rows:
        if test_set := results.test_set(row):
            datasets.setdefault(test_set.credit, {})[row.language] = None
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        leaderboards=leaderboards(results),
        tables=tables,
        figures=[(chart, base64.b64encode(chart.render("svg")).decode()) for chart in charts],
        datasets=datasets,
        examples=[(row, found) for row in quoted if (found := list(_examples(results, row, examples)))],
        errors=[(row, by_model) for row in rows if (by_model := error_tables(results, row))],
        title_of=results.title_of,
        languages=catalogue.LANGUAGE_TITLES,
        citation=paper.CITATION,
        version=__version__,
    )
