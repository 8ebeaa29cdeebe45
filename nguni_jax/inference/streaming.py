"""What `t5x infer` writes for a task or a file of any size: predictions, or the likelihood of each target."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import jax

from nguni_jax.data.files.file import File
from nguni_jax.data.task import Task
from nguni_jax.inference.outputs import Question, Record, example_record, stream_records, with_prediction
from nguni_jax.inference.text_model import TextModel
from nguni_jax.inference.trained_model import Model
from nguni_jax.platform import devices
from nguni_jax.platform.buckets import resolved
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint

Answerer = Callable[[Sequence[Question]], Iterable[Record]]

# Enough for each device that sorting by length pays, and few enough that a kill loses minutes at most.
_LINES_ON_CPU = 256
_LINES_ON_ACCELERATOR = 4096


def write_answers(
    model: Model, questions: Iterable[Question], answer: Answerer, path: Path, *origin: str | None
) -> None:
    at_once = (_LINES_ON_CPU if devices.on_cpu() else _LINES_ON_ACCELERATOR) * jax.device_count()
    job = fingerprint(model.identity, model.protocol(), origin)
    stream_records(questions, answer, path, fingerprint=job, at_once=at_once)
    model.report_shortfall()


def predict_task(model: Model, task: Task, split: str, path: Path) -> None:
    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        for question, found in zip(chunk, model.answer([x.given for x in chunk], task.prefix), strict=True):
            yield with_prediction(question.record, found if task.kind == "tagging" else found[0])

    write_answers(
        model, (Question(example_record(task, x), x.inputs) for x in task.examples(split)), answer, path, task.prefix
    )


def predict_file(model: Model, file: File, path: Path, prefix: str | None) -> None:
    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        records = [question.record for question in chunk]
        return map(with_prediction, records, model.predict_part([record["input"] for record in records]))

    questions = (Question({"input": line}) for line in file.counted_lines())
    write_answers(model, questions, answer, path, prefix, str(resolved(file.path)))


def score_targets(model: Model, task: Task, split: str, path: Path) -> None:
    if not isinstance(model, TextModel):
        raise UserError("INFER_MODE = 'score' is for text-to-text models.")

    def answer(chunk: Sequence[Question]) -> Iterator[Record]:
        records = [question.record for question in chunk]
        found = model.log_likelihoods([task.prefix + x["input"] for x in records], [x["target"] for x in records])
        return ({**x, "score": score, "tokens": tokens} for x, (score, tokens) in zip(records, found, strict=True))

    pairs = (Question({"input": x.text, "target": target}) for x in task.examples(split) for target in x.targets)
    write_answers(model, pairs, answer, path, task.prefix)
