"""Saves predictions as the JSON Lines that `t5x score` reads."""

import json
import time
from pathlib import Path

from nguni_jax.data.task import Task
from nguni_jax.inference.model import TaskPredictions
from nguni_jax.storage import replace_text, writing


def prediction_line(text: str, prediction: object, **more: object) -> str:
    return json.dumps({"input": text, "prediction": prediction, **more}, ensure_ascii=False) + "\n"


def save_predictions(task: Task, predictions: TaskPredictions, path: Path) -> None:
    """Other predictions under the same name are renamed, since they may be another model's."""
    text = "".join(
        prediction_line(example.text, labels, target=example.targets)
        if task.kind == "tagging"
        else prediction_line(example.text, labels[0], target=example.targets[0])
        for example, labels in zip(predictions.examples, predictions.labels, strict=True)
    )
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != text.encode():
            path.rename(path.with_name(f"{path.name}.before-{time.time():.0f}"))
    replace_text(path, text)
