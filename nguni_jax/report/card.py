"""The results in a model card. They are matched to the model by its weights, never by its name."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from nguni_jax.data.files import File
from nguni_jax.data.readers import json_objects
from nguni_jax.markup import markdown_table
from nguni_jax.report import formats
from nguni_jax.report.results import Results
from nguni_jax.report.tables import choices_table, score_table


def _from_sweep(folder: Path, weights: str) -> Iterator[str]:
    results = Results(folder)
    if name := next((model.name for model in results.models if model.weights == weights), None):
        yield "Scores after fine-tuning this model on each task."
        for table in results.tables:
            if rows := [row for row in table.rows if results.summary(name, row)]:
                yield formats.as_markdown(score_table(results, dataclasses.replace(table, rows=rows), only=name), "###")
        if (choices := choices_table(results, only=name)).rows:
            yield formats.as_markdown(choices, "###")


def _from_evaluations(folder: Path, weights: str) -> Iterator[str]:
    rows = {}
    for path in sorted(folder.glob("inference_eval/*-metrics.jsonl")):
        task = path.name.removesuffix("-metrics.jsonl")
        for _, x in json_objects(File(path)):
            if x.get("weights") == weights and "signatures" in x:  # A SeqIO task's own metrics have none.
                how = ", ".join(
                    f"{key} {x[key]}"
                    for key in ("input_length", "output_length", "num_beams", "length_penalty")
                    if key in x
                )
                for metric, signature in x["signatures"].items():
                    unseen = (x["unseen_scores"] or {}).get(metric)
                    scores = ("-" if score is None else f"{score:.2f}" for score in (x[metric], unseen))
                    rows[task, x["split"], metric, how] = [task, x["split"], metric, *scores, how, signature]
    if rows:
        yield markdown_table(
            ["Task", "Split", "Metric", "Score", "Without leaked examples", "Settings", "Signature"], rows.values()
        )


def results_in(folder: Path, weights: str) -> list[str]:
    """Paragraphs of Markdown, from a sweep's folder or from the output folder of `t5x eval`."""
    return list((_from_sweep if (folder / "sweep.json").exists() else _from_evaluations)(folder, weights))
