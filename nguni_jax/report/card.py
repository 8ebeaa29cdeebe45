"""Writes the results in a model card. They are matched to the model by its weights, never by its name."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nguni_jax.data.files.file import File
from nguni_jax.data.files.readers import json_objects
from nguni_jax.platform.markup import markdown_table
from nguni_jax.report import formats
from nguni_jax.report.results import Results
from nguni_jax.report.tables import choices_table, score_table
from nguni_jax.sweep.records import CellResult, Sweep

Record = dict[str, Any]

_SETTINGS = ("input_length", "output_length", "num_beams", "length_penalty")


def _as_entrant(folder: Path, weights: str) -> Iterator[str]:
    sweep = Sweep.read(folder / "sweep.json")
    if sweep and (name := next((model.name for model in sweep.models if model.weights == weights), None)):
        results = Results(folder, models=[name])
        yield "Scores after fine-tuning this model on each task."
        for table in results.tables:
            if rows := [row for row in table.rows if results.summary(name, row)]:
                yield formats.as_markdown(score_table(results, dataclasses.replace(table, rows=rows), only=name), "###")
        if (choices := choices_table(results, only=name)).rows:
            yield formats.as_markdown(choices, "###")


def _kept_by_sweep(folder: Path) -> Iterator[Record]:
    """Gives each fine-tuned model's tests, as `t5x eval` would have recorded them."""
    for path in sorted(folder.glob("models/*/*/*/seed-*/result.json")):
        if not (result := CellResult.read_if_intact(path)):
            continue
        for task, test in result.used.tests.items():
            record = test.model_dump() | test.scores | test.circumstances
            yield record | {"task": task, "split": "test", "knows_training_data": bool(test.scorer)}


def _evaluations(folder: Path) -> Iterator[Record]:
    for path in sorted(folder.glob("inference_eval/*-metrics.jsonl")):
        for _, record in json_objects(File(path)):
            if "signatures" in record:  # A SeqIO task's own metrics have none.
                task = path.name.removesuffix("-metrics.jsonl")
                yield record | {"task": task, "knows_training_data": "unseen_in" in record}


def _table_of(records: Iterable[Record], weights: str) -> Iterator[str]:
    rows = {}
    for x in (record for record in records if record.get("weights") == weights):
        how = ", ".join(f"{key} {x[key]}" for key in _SETTINGS if key in x)
        # An older record counted leaks in the test task's train split, whatever the model was trained on.
        unseen = (x["unseen_scores"] or {}) if x["knows_training_data"] else {}
        task = f"{x['task']} (collapsed to one class)" if x.get("collapsed") else x["task"]
        for metric, signature in x["signatures"].items():
            scores = ("-" if score is None else f"{score:.2f}" for score in (x[metric], unseen.get(metric)))
            rows[x["task"], x["split"], metric, how] = [task, x["split"], metric, *scores, how, signature]
    if rows:
        yield markdown_table(
            ["Task", "Split", "Metric", "Score", "Without leaked examples", "Settings", "Signature"], rows.values()
        )


def results_in(folder: Path, weights: str) -> list[str]:
    """Gives paragraphs of Markdown, from a sweep's folder or from the output folder of `t5x eval`."""
    if (folder / "sweep.json").exists():
        return [*_table_of(_kept_by_sweep(folder), weights), *_as_entrant(folder, weights)]
    return list(_table_of(_evaluations(folder), weights))
