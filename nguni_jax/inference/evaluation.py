"""Scores a model on a task, and saves the predictions that the scores came from."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nguni_jax.data.task import Example, Task
from nguni_jax.inference.outputs import example_line, save_lines
from nguni_jax.inference.trained_model import Model
from nguni_jax.metrics.labels import UNKNOWN, flag_collapse
from nguni_jax.metrics.scoring import Gold, Leaks, Result

Circumstances = dict[str, Any]
"""What a reader needs besides the scores: the decoding settings, and what was cut, capped or collapsed."""


@dataclasses.dataclass(frozen=True)
class Evaluation:
    result: Result
    circumstances: Circumstances


def save_answers(
    model: Model, task: Task, examples: Sequence[Example], path: Path
) -> tuple[list[list[str]], Circumstances]:
    """Runs the model on the examples, and saves its predictions."""
    answers = model.answer([example.inputs for example in examples], task)
    shortfall = model.report_shortfall()
    saved = save_lines([example_line(task, *pair) for pair in zip(examples, answers, strict=True)], path)
    circumstances = {"finished": model.is_finished, **model.protocol(), "share_cut": shortfall.cut / len(examples)}
    circumstances |= {"share_unknown": shortfall.unknown.share, "predictions_sha256": saved, **model.conditions(task)}
    if task.kind == "text_to_text":
        circumstances["share_capped"] = shortfall.capped / len(examples)
    else:
        circumstances |= {"share_capped": shortfall.capped / len(examples)} if shortfall.capped else {}
        circumstances["collapsed"] = flag_collapse(task.name, [example.targets for example in examples], answers)
    return answers, circumstances


def evaluate(model: Model, task: Task, split: str, predictions_path: Path, leaks: Leaks | None = None) -> Evaluation:
    examples = list(task.examples(split))
    answers, circumstances = save_answers(model, task, examples, predictions_path)
    if task.kind != "text_to_text":
        answers = [[task.find_label(name) or UNKNOWN for name in names] for names in answers]
    return Evaluation(
        Gold.of(task, split, examples).score(answers, leaks, circumstances.get("prompting")), circumstances
    )
