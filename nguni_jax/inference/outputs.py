"""Saves predictions as the JSON Lines that `t5x score` reads."""

import contextlib
import filecmp
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.task import Example, Task
from nguni_jax.platform import console
from nguni_jax.platform.buckets import Staged, staged
from nguni_jax.platform.storage import exclusively, flush, set_aside, sha256, writing

Record = Mapping[str, Any]

_CHARACTERS_AT_ONCE = 1 << 24


class Question(NamedTuple):
    record: Record
    """The start of its line."""
    given: Any = None
    """What the model needs, if the record does not hold it."""


def json_line(record: Record) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def example_record(task: Task, example: Example) -> dict[str, Any]:
    return {"input": example.text, "target": example.targets[0] if task.kind == "classification" else example.targets}


def with_prediction(record: Record, prediction: object) -> Record:
    return {"input": record["input"], "prediction": prediction, **record}


def example_line(task: Task, example: Example, answer: Sequence[str]) -> str:
    return json_line(with_prediction(example_record(task, example), answer if task.kind == "tagging" else answer[0]))


def _put_in_place(partial: Path, path: Path, stage: Staged) -> None:
    """Other predictions under the same name are renamed, since they may be another model's."""
    flush(partial)
    if path.exists() and not filecmp.cmp(partial, path, shallow=False):
        console.say(f"Other predictions had that name, and are now in {stage.shown(set_aside(path))}")
    partial.replace(path)


def _near(path: Path) -> contextlib.AbstractContextManager[Staged]:
    """The file's folder, with what earlier work on that file left."""
    return staged(
        path.parent, lambda name: str(name).removeprefix(".").startswith(path.name) and ".before-" not in name.name
    )


def save_lines(lines: Iterable[str], path: Path) -> str:
    """Returns the file's SHA-256."""
    with writing(path), _near(path) as stage:
        stage.local.mkdir(parents=True, exist_ok=True)
        partial = stage.local / f".{path.name}.partial"
        partial.write_bytes("".join(lines).encode())
        _put_in_place(partial, stage.local / path.name, stage)
        return sha256(stage.local / path.name)


def append_record(record: Record, path: Path) -> None:
    with writing(path), _near(path) as stage:
        stage.local.mkdir(parents=True, exist_ok=True)
        with (stage.local / path.name).open("ab") as file:
            file.write(json_line(record).encode())


def stream_records(
    questions: Iterable[Question],
    answer: Callable[[Sequence[Question]], Iterable[Record]],
    path: Path,
    *,
    fingerprint: str,
    at_once: int,
) -> None:
    """Writes a line for each question, a chunk at a time.

    The lines that an earlier call with this fingerprint wrote are kept, as far as they are for the same questions.
    """
    with writing(path), _near(path) as stage:
        names = path.name, f"{path.name}.{fingerprint}.partial", f".{path.name}.receipt", f".{path.name}.lock"
        whole, partial, receipt, lock = (stage.local / name for name in names)
        with exclusively(lock, f"Another process is writing {path}."), console.progress() as update:
            is_ours = receipt.exists() and whole.exists() and receipt.read_text() == f"{fingerprint} {sha256(whole)}"
            if is_ours and not partial.exists():
                shutil.copyfile(whole, partial)
            with partial.open("ab+") as file:
                done, remaining = _keep_answered(file, iter(questions))
                if done:
                    console.say(f"Keeping the {done:,} lines already written.")
                # A chunk ends at `at_once` lines, or sooner if they are very long.
                share = _CHARACTERS_AT_ONCE // at_once
                for chunk in in_chunks(remaining, lambda x: max(share, len(str(x.record))), share * at_once):
                    file.write("".join(map(json_line, answer(chunk))).encode())
                    file.flush()
                    stage.push_now_and_then()
                    done += len(chunk)
                    update(done, f"{done:,} lines written")
            _put_in_place(partial, whole, stage)
            receipt.write_text(f"{fingerprint} {sha256(whole)}")


def _keep_answered(file: IO[bytes], questions: Iterator[Question]) -> tuple[int, Iterator]:
    """Cuts the file at the first line that is broken or for another question. Returns its lines, and what is left."""
    file.seek(0)
    count, size, remaining = 0, 0, questions
    for line, question in zip(file, questions, strict=False):
        try:
            matches = (
                line.endswith(b"\n") and json.loads(json_line(question.record)).items() <= json.loads(line).items()
            )
        except ValueError:
            matches = False
        if not matches:
            remaining = itertools.chain([question], questions)
            break
        count, size = count + 1, size + len(line)
    if file.seek(0, os.SEEK_END) > size:
        console.say(f"What was written after line {count:,} is cut short or for other inputs, and is dropped.")
    file.truncate(size)
    return count, remaining
