"""What `t5x infer` writes for a task or a file of any size: predictions, or the likelihood of each target."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import jax

from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data.files.file import File
from nguni_jax.data.task import Task
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.outputs import Question, Record, example_record, stream_records, with_prediction
from nguni_jax.inference.prompted_model import PromptedModel
from nguni_jax.inference.text_model import TextModel
from nguni_jax.platform import devices
from nguni_jax.platform.buckets import resolved
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint

Answerer = Callable[[Sequence[Question]], Iterable[Record]]

# Enough for each device that sorting by length pays, and few enough that a kill loses minutes at most.
_LINES_ON_CPU = 256
_LINES_ON_ACCELERATOR = 4096


def write_answers(
    model: DeviceModel, questions: Iterable[Question], answer: Answerer, path: Path, *origin: object
) -> None:
    at_once = (_LINES_ON_CPU if devices.on_cpu() else _LINES_ON_ACCELERATOR) * jax.device_count()
    job = fingerprint(model.identity, model.protocol(), origin)
    stream_records(questions, answer, path, fingerprint=job, at_once=at_once)
    model.report_shortfall()


def predict_task(model: DeviceModel, task: Task, split: str, path: Path) -> None:
    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        for question, found in zip(chunk, model.answer([x.given for x in chunk], task), strict=True):
            yield with_prediction(question.record, found if task.kind == "tagging" else found[0])

    write_answers(
        model,
        (Question(example_record(task, x), x.inputs) for x in task.examples(split)),
        answer,
        path,
        model.conditions(task),
    )


def predict_file(model: DeviceModel, file: File, path: Path, settings: PredictionSettings) -> None:
    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        records = [question.record for question in chunk]
        return map(with_prediction, records, model.predict_part([record["input"] for record in records]))

    told = settings.prefix, settings.source_language, settings.target_language
    questions = (Question({"input": line}) for line in file.counted_lines())
    write_answers(model, questions, answer, path, *told, str(resolved(file.path)))


def _score_labels(model: PromptedModel, task: Task, split: str, path: Path) -> None:
    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        prompts = model.prompts_for([question.given for question in chunk], task)
        for question, prompt, scores in zip(chunk, prompts, model.label_scores(prompts, task), strict=True):
            yield {**question.record, "prompt": prompt, "scores": dict(zip(task.labels, scores, strict=True))}

    questions = (Question(example_record(task, x), x.inputs) for x in task.examples(split))
    write_answers(model, questions, answer, path, model.conditions(task))


def score_targets(model: DeviceModel, task: Task, split: str, path: Path) -> None:
    if isinstance(model, PromptedModel) and task.kind == "classification":
        return _score_labels(model, task, split, path)
    if not isinstance(model, TextModel) or isinstance(model, PromptedModel):
        raise UserError("INFER_MODE = 'score' is for text-to-text models, and with SHOTS for classification.")

    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        records = [question.record for question in chunk]
        found = model.log_likelihoods([x["input"] for x in records], [x["target"] for x in records], task)
        return ({**x, "score": score, "tokens": tokens} for x, (score, tokens) in zip(records, found, strict=True))

    pairs = (Question({"input": x.text, "target": target}) for x in task.examples(split) for target in x.targets)
    write_answers(model, pairs, answer, path, model.conditions(task))
