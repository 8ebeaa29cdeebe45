"""Runs one cell: its fine-tuning, any repeat or grid, and its tests. Whatever an earlier try finished is kept."""

import gc
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nguni_jax import console
from nguni_jax.catalogue import paper
from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.files import File
from nguni_jax.data.task import Task
from nguni_jax.errors import UserError
from nguni_jax.inference.evaluation import evaluate
from nguni_jax.inference.loading import load_model
from nguni_jax.metrics.predictions import read_predictions
from nguni_jax.metrics.score import has_java
from nguni_jax.metrics.scoring import compute_scores, score, values
from nguni_jax.nglueni.planning import Cell
from nguni_jax.nglueni.records import Attempt, CellResult, TestResult
from nguni_jax.storage import replace_bytes
from nguni_jax.training.loop import train
from nguni_jax.training.monitor import Diverged


class Stopped(BaseException):
    def __init__(self, by: signal.Signals) -> None:
        self.by = by


def _merit(attempt: Attempt) -> tuple:
    """No test score plays a part. Of equals, the first is taken."""
    return not attempt.diverged, attempt.validation or 0, not attempt.collapsed


class CellRunner:
    def __init__(self, cell: Cell, initial: Callable[[], StoredModel], keep_weights: bool) -> None:
        self._cell, self._initial = cell, initial
        earlier = CellResult.read(cell.folder / "result.json")  # There is one if a test set is new or has changed.
        self._keep_weights = keep_weights or (earlier is not None and earlier.keeps_weights)

    def run(self) -> CellResult:
        attempts = self._search_grid() if self._cell.grid else self._run_recipe()
        result = CellResult(
            attempts=attempts, chosen=attempts.index(max(attempts, key=_merit)), keeps_weights=self._keep_weights
        )
        for attempt in attempts:
            if not (self._keep_weights and attempt is result.used):
                self._drop_weights(attempt)
        for task in self._cell.plan.tests:  # So that one pattern names every seed's predictions.
            replace_bytes(
                self._cell.folder / f"{task}.jsonl", (self._folder(result.used) / f"{task}.jsonl").read_bytes()
            )
        result.write(self._cell.folder / "result.json")
        return result

    def _run_recipe(self) -> list[Attempt]:
        attempts = [self._attempt({})]
        if attempts[0].collapsed and self._cell.settings.batch_size < paper.BATCH_AFTER_COLLAPSE:
            console.say(f"Repeating the collapsed run at batch {paper.BATCH_AFTER_COLLAPSE}.")
            attempts.append(self._attempt({"BATCH_SIZE": paper.BATCH_AFTER_COLLAPSE}))
            for attempt in attempts:
                self._validate(attempt)
        for attempt in attempts:
            self._test(attempt)
        return attempts

    def _search_grid(self) -> list[Attempt]:
        attempts: list[Attempt] = []
        for macros in self._cell.grid:
            attempts.append(self._attempt(macros))
            self._validate(attempts[-1])
            for beaten in sorted(attempts, key=_merit, reverse=True)[1:]:
                self._drop_weights(beaten)
        if (best := max(attempts, key=_merit)).diverged:
            raise UserError("The loss stopped being finite at every point of the grid.")
        self._test(best)
        return attempts

    def _folder(self, attempt: Attempt) -> Path:
        return self._cell.folder / attempt.name

    def _save(self, attempt: Attempt) -> None:
        attempt.write(self._folder(attempt) / "attempt.json")

    def _trained(self, attempt: Attempt) -> str:
        """The attempt's finished run. If its weights were dropped and are needed after all, it trains again."""
        run = self._folder(attempt) / "run"
        if not (native.checkpoints_in(run) and open_model(str(run)).history[-1].is_finished):
            changes = {name.lower(): value for name, value in attempt.macros.items()} | {"model_dir": str(run)}
            if stopped_by := train(self._cell.settings.model_copy(update=changes), self._initial()):
                raise Stopped(stopped_by)
            gc.collect()  # Frees the device for the model that is tested.
        return str(run)

    def _attempt(self, macros: dict[str, Any]) -> Attempt:
        name = "-".join(f"{macro.lower()}-{value}" for macro, value in macros.items()) or "recipe"
        attempt = Attempt(name=name, macros=macros)
        if earlier := Attempt.read(self._folder(attempt) / "attempt.json"):
            return earlier
        try:
            task = open_model(self._trained(attempt)).task
            attempt.collapsed = task is not None and task.collapsed
        except Diverged:
            if not self._cell.grid:
                raise
            attempt.diverged = True
        self._save(attempt)
        return attempt

    def _validate(self, attempt: Attempt) -> None:
        task = self._cell.experiment.trained_on[0]
        if attempt.validation is None and not attempt.diverged and "validation" in task.splits:
            model = load_model(self._trained(attempt), self._cell.prediction)
            found = evaluate(model, task, "validation", self._folder(attempt) / f"{task.name}-validation.jsonl")
            attempt.validation = found.result.scores[self._cell.experiment.metric].value
            self._save(attempt)

    def _test(self, attempt: Attempt) -> None:
        if not attempt.covers(self._cell.plan.tests):
            model, attempt.tests = load_model(self._trained(attempt), self._cell.prediction), {}
            for task in self._cell.experiment.tested_on:
                found = evaluate(model, task, "test", self._folder(attempt) / f"{task.name}.jsonl")
                if found.digest != self._cell.plan.tests[task.name].digest:
                    raise UserError(f"The test set of {task.name} has changed since this sweep began.")
                details = found.result.as_json()
                attempt.tests[task.name] = TestResult(digest=found.digest, circumstances=found.circumstances, **details)
        for task in self._cell.experiment.tested_on:
            if task.kind == "text_to_text":
                attempt.tests[task.name] = self._with_all_scores(attempt, task)
        self._save(attempt)

    def _with_all_scores(self, attempt: Attempt, task: Task) -> TestResult:
        """Adds, from the saved predictions, those that lacked Java and those against a single reference."""
        test, examples = attempt.tests[task.name], list(task.examples("test"))
        predictions = read_predictions(task, examples, File(self._folder(attempt) / f"{task.name}.jsonl"))
        if test.lacks_scores and has_java():
            test = TestResult(**test.model_dump() | score(task, "test", examples, predictions).as_json())
        if task.recipe == "translation" and any(len(x.targets) > 1 for x in examples):
            test.first_reference_scores = values(compute_scores(task, [x.targets[:1] for x in examples], predictions))
        return test

    def _drop_weights(self, attempt: Attempt) -> None:
        native.remove_checkpoints(self._folder(attempt) / "run")
