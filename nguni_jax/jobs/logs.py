"""Writes a run's metrics as JSON Lines and as TensorBoard events, and passes them to any tracker."""

import contextlib
import json
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from nguni_jax.jobs.trackers import Track
from nguni_jax.platform import hosts
from nguni_jax.platform.buckets import Staged, staged
from nguni_jax.platform.storage import replace_text, set_aside, writing


def _append(path: Path, data: bytes) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)


@contextlib.contextmanager
def open_logs(folder: Path, resumed_step: int, track: Track) -> Iterator["Logs"]:
    with staged(folder, lambda name: hosts.is_first() and name.name.endswith("metrics.jsonl")) as stage:
        yield Logs(stage, resumed_step, track)


def _records_up_to(step: int, path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            record = json.loads(line)
        except ValueError:  # The process died while writing it.
            continue
        if record["step"] <= step:
            yield record


class Logs:
    """Opening at a step forgets what a killed run logged after it, so each step appears once."""

    def __init__(self, stage: Staged, resumed_step: int, track: Track) -> None:
        self._track = track
        self._stage, self._folder = stage, stage.local
        self._resumed_step = resumed_step
        self._event_files: dict[str, Path] = {}
        self.validation_step: int | None = None
        self.latest_validation: dict[str, dict[str, float]] = {}
        for record in hosts.from_first(self._rewind_all):
            self.validation_step, task = record.pop("step"), record.pop("task")
            self.latest_validation[task] = record

    def _rewind_all(self) -> list[dict[str, Any]]:
        """Returns the validations that stand."""
        with writing(self._folder):
            (self._folder / "training_eval").mkdir(exist_ok=True)
        self._rewind("metrics.jsonl")
        for path in self._folder.glob("inference_eval/*-metrics.jsonl"):
            self._rewind(f"inference_eval/{path.name}")
        return self._rewind("training_eval/metrics.jsonl")

    def flush(self) -> None:
        """Comes before a checkpoint, which must never be ahead of the logs."""
        self._stage.push()

    def _rewind(self, name: str) -> list[dict[str, Any]]:
        path = self._folder / name
        if self._resumed_step < 0 and path.exists() and path.stat().st_size:  # No checkpoint can make these again.
            set_aside(path)
        records = list(_records_up_to(self._resumed_step, path))
        replace_text(path, "".join(json.dumps(record) + "\n" for record in records))
        return records

    def training(self, step: int, metrics: Mapping[str, float]) -> None:
        if hosts.is_first():
            _append(self._folder / "metrics.jsonl", f"{json.dumps({'step': step, **metrics})}\n".encode())
            self._scalars("train", step, metrics)
            self._stage.push_now_and_then()

    def inferences(self, task: str, step: int, lines: str | None) -> None:
        if lines and hosts.is_first():
            path = self._folder / "inference_eval" / f"{task}-{step:06}.jsonl"
            path.unlink(missing_ok=True)
            _append(path, lines.encode())

    def validation(self, step: int, results: Mapping[str, dict[str, float]]) -> None:
        self.validation_step, self.latest_validation = step, dict(results)
        if not hosts.is_first():
            return
        lines = (json.dumps({"step": step, "task": task, **metrics}) + "\n" for task, metrics in results.items())
        _append(self._folder / "training_eval" / "metrics.jsonl", "".join(lines).encode())
        for task, metrics in results.items():
            self._scalars(f"training_eval/{task}", step, {"loss": metrics["loss"]})
            if scores := {name: value for name, value in metrics.items() if name != "loss"}:
                self._scalars(f"inference_eval/{task}", step, scores)
                line = json.dumps({"step": step, "split": "validation", **scores}) + "\n"
                _append(self._folder / "inference_eval" / f"{task}-metrics.jsonl", line.encode())

    def _scalars(self, subfolder: str, step: int, values: Mapping[str, float]) -> None:
        self._track(step, {f"{subfolder}/{name}": value for name, value in values.items()})
        if subfolder not in self._event_files:
            self._event_files[subfolder] = self._folder / subfolder / f"events.out.tfevents.{time.time():.6f}"
            self._event(subfolder, file_version="brain.Event:2")
            # TensorBoard drops earlier files' points from this step on.
            self._event(subfolder, step=self._resumed_step + 1, session_log=SessionLog(status=SessionLog.START))
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self._event(subfolder, step=step, summary=summary)

    def _event(self, subfolder: str, **fields: Any) -> None:
        """One TFRecord, written here because tensorboardX's writer thread would hang on a full disk."""
        data = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(data)), data
        _append(self._event_files[subfolder], b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))
