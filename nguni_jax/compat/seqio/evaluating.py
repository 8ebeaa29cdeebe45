"""Scores SeqIO Tasks with their own postprocessors and metrics, and writes predictions in the files that T5X does."""

import json
import numbers
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import seqio
import tensorflow as tf

from nguni_jax.compat.seqio import finding
from nguni_jax.config.inference_settings import InferenceSettings
from nguni_jax.config.settings import SeqioSource
from nguni_jax.inference import streaming
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.outputs import Question, Record, append_record, save_lines
from nguni_jax.inference.text_model import Ids, TextModel
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError

_SEED = 42  # T5X's, for preprocessors that draw.


class Scored(NamedTuple):
    metrics: dict[str, Any]
    inferences: str
    """The predictions, as the text of a JSON Lines file."""

    @property
    def numbers(self) -> dict[str, float]:
        return {name: float(x) for name, x in self.metrics.items() if isinstance(x, numbers.Real)}


def _ids(tokens: np.ndarray) -> Ids:
    return np.trim_zeros(tokens, "b").tolist() or [1]


def has_metrics(task: seqio.Task, split: str) -> bool:
    return split in task.splits and bool(task.metric_objs)


def score_task(model: TextModel, task: seqio.Task, source: SeqioSource, split: str, lengths: dict | None) -> Scored:
    """Runs SeqIO's evaluator on a split.

    With no lengths, nothing is cut and outputs may be as long as the longest target, as in T5X.
    """

    def features(dataset: tf.data.Dataset) -> list[dict[str, np.ndarray]]:
        return [example for _, example in dataset.as_numpy_iterator()]

    def predict(dataset: tf.data.Dataset, *_: object) -> list[tuple[int, np.ndarray]]:
        rows = features(dataset)
        length = len(rows[0]["decoder_target_tokens"])
        outputs = model.generate_from_ids([_ids(row["encoder_input_tokens"]) for row in rows], length)
        model.shortfall.examples += len(rows)
        return list(enumerate(np.pad(ids, (0, length - len(ids))) for ids in outputs))

    def score(dataset: tf.data.Dataset, *_: object) -> list[tuple[int, float]]:
        pairs = [(_ids(x["encoder_input_tokens"]), _ids(x["decoder_target_tokens"])) for x in features(dataset)]
        return list(enumerate(model.score_ids(pairs)))

    def predict_with_aux(dataset: tf.data.Dataset, *_: object) -> tuple[list, dict[str, list[float]]]:
        predictions = predict(dataset)
        pairs = [
            (_ids(x["encoder_input_tokens"]), _ids(y)) for x, (_, y) in zip(features(dataset), predictions, strict=True)
        ]
        return predictions, {"scores": model.score_ids(pairs)}

    with tempfile.TemporaryDirectory() as folder, finding.users_code(f"Evaluating {task.name}"):
        evaluator = seqio.Evaluator(
            task.name,
            seqio.EncDecFeatureConverter(pack=False),
            split,
            use_cached=finding.is_cached(task, source),
            seed=_SEED,
            sequence_length=lengths,
            num_examples=source.evaluator_num_examples,
            logger_cls=[seqio.JSONLogger],
            log_dir=folder,
            async_compute_metrics=False,
        )
        evaluator.evaluate(
            compute_metrics=True, step=0, predict_fn=predict, score_fn=score, predict_with_aux_fn=predict_with_aux
        )
        metrics, inferences = (Path(folder, f"{task.name}-{name}.jsonl") for name in ("metrics", "000000"))
        found = json.loads(metrics.read_bytes()) if metrics.exists() else {}
        found.pop("step", None)
        model.report_shortfall()
        return Scored(found, inferences.read_text(encoding="utf-8") if inferences.exists() else "")


def _tasks(model: DeviceModel, settings: InferenceSettings) -> tuple[TextModel, list[seqio.Task]]:
    if type(model) is not TextModel:
        raise UserError(f"SeqIO tasks are for models that generate text, and {model.name} is not one.")
    tasks = seqio.get_subtasks(finding.find_provider(settings, settings.mixture_or_task_name))
    for task in tasks:
        finding.require_vocabulary(task, model.vocabulary)
    return model, tasks


def evaluate(model: DeviceModel, settings: InferenceSettings) -> dict[str, dict[str, Any]]:
    model, tasks = _tasks(model, settings)
    if not (tasks := [task for task in tasks if has_metrics(task, settings.split)]):
        raise UserError(f"{settings.mixture_or_task_name} has no task with both metrics and a {settings.split} split.")
    folder, records = settings.output_dir("eval") / "inference_eval", {}
    for task in tasks:
        scored = score_task(model, task, settings, settings.split, dict(settings.task_feature_lengths) or None)
        save_lines([scored.inferences], folder / f"{task.name}-{model.step:06}.jsonl")
        record = {"step": model.step, "split": settings.split, **model.protocol(), **scored.metrics}
        lengths = settings.task_feature_lengths
        record |= {"input_length": lengths.get("inputs"), "output_length": lengths.get("targets")}
        record["evaluator_num_examples"] = settings.evaluator_num_examples
        append_record(record, folder / f"{task.name}-metrics.jsonl")
        records[task.name] = record
        console.report(f"{task.name}, {settings.split}", style="bold")
        console.report_table(("metric", "value"), [(name, f"{value:.4g}") for name, value in scored.numbers.items()])
    console.say(f"The scores and predictions are in {folder}")
    return records


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_as_json(item) for item in value] if value.dtype == object else value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _infer_task(model: TextModel, task: seqio.Task, settings: InferenceSettings, path: Path) -> None:
    lengths = {"inputs": model.input_length, "targets": model.output_length}

    def question(example: dict[str, np.ndarray]) -> Question:
        shown = [name for name in example if name.endswith("_pretokenized")] or ["inputs"]
        return Question({"inputs": {name: _as_json(example[name]) for name in shown}}, example)

    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        inputs = [_ids(x.given["inputs"]) for x in chunk]
        model.shortfall.examples += len(chunk)
        if settings.infer_mode == "score":
            scores = model.score_ids([(ids, _ids(x.given["targets"])) for ids, x in zip(inputs, chunk, strict=True)])
            return ({**x.record, "score": score} for x, score in zip(chunk, scores, strict=True))
        texts = map(task.output_features["targets"].vocabulary.decode, model.generate_from_ids(inputs))
        return ({**x.record, "prediction": text} for x, text in zip(chunk, texts, strict=True))

    questions = map(question, finding.examples(task, settings, settings.split, lengths, seed=0))
    streaming.write_answers(model, questions, answer, path, task.name, settings.split)


def infer(model: DeviceModel, settings: InferenceSettings) -> None:
    model, tasks = _tasks(model, settings)
    for task in tasks:
        path = settings.output_dir("infer") / f"{task.name}-{settings.infer_mode}.jsonl-00000-of-00001"
        _infer_task(model, task, settings, path)
        console.say(f"Wrote {path}")
