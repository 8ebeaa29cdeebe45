"""Runs one cell: its fine-tuning, any repeat or grid, and its tests. Whatever an earlier try finished is kept."""

import gc
import signal
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nguni_jax.catalogue import paper
from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.saving import remove_checkpoints
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.task import digest
from nguni_jax.inference.evaluation import evaluate, save_answers
from nguni_jax.inference.model_kinds import load_model
from nguni_jax.jobs.loop import train
from nguni_jax.jobs.monitor import Diverged
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import replace_bytes
from nguni_jax.sweep.planning import Cell
from nguni_jax.sweep.records import Attempt, CellResult, Damaged, TestResult
from nguni_jax.sweep.saved_predictions import refresh_scores


class Stopped(BaseException):
    def __init__(self, by: signal.Signals) -> None:
        self.by = by


def _merit(attempt: Attempt) -> tuple:
    """Ranks an attempt, with no regard to its test scores. Of equals, the first is taken."""
    return not attempt.diverged, attempt.validation or 0, not attempt.collapsed


def _was_told_to_keep_weights(cell: Cell) -> bool:
    try:
        earlier = CellResult.read(cell.folder / "result.json")
    except Damaged:  # A cell that got as far as its result has weights only if it was told to keep them.
        return any(map(native.checkpoints_in, cell.folder.glob("*/run")))
    return earlier is not None and earlier.keeps_weights


class CellRunner:
    def __init__(self, cell: Cell, initial: Callable[[], StoredModel], keep_weights: bool) -> None:
        self._cell, self._initial = cell, initial
        self._keep_weights = keep_weights or _was_told_to_keep_weights(cell)

    def run(self) -> CellResult:
        attempts = self._search_grid() if self._cell.grid else self._run_recipe()
        result = CellResult(
            attempts=attempts, chosen=attempts.index(max(attempts, key=_merit)), keeps_weights=self._keep_weights
        )
        for attempt in attempts:
            if not (self._keep_weights and attempt is result.used):
                self._drop_weights(attempt)
        for task in self._cell.plan.tests:  # So that one pattern names every seed's predictions.
            replace_bytes(self._cell.predictions(task), result.used.predictions(self._cell.folder, task).read_bytes())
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
        """Gives the attempt's finished run. If its weights were dropped and are needed after all, it trains again."""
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
        if earlier := Attempt.read_if_intact(self._folder(attempt) / "attempt.json"):
            return earlier
        try:
            run = open_model(self._trained(attempt)).history[-1]
            attempt.software, attempt.collapsed = run.software, run.task is not None and run.task.collapsed
            if run.early_stopping and self._cell.experiment.kind != "text_to_text":
                self._validate(attempt)  # The weights that are used may not be the run's last.
        except Diverged:
            if not self._cell.grid:
                raise
            attempt.diverged = True
        self._save(attempt)
        return attempt

    def _validate(self, attempt: Attempt) -> None:
        tasks = [task for task in self._cell.experiment.trained_on if "validation" in task.splits]
        if attempt.validation is None and not attempt.diverged and tasks:
            model, folder = load_model(self._trained(attempt), self._cell.prediction), self._folder(attempt)
            found = [evaluate(model, task, "validation", folder / f"{task.name}-validation.jsonl") for task in tasks]
            attempt.validation = statistics.fmean(
                x.result.scores[self._cell.experiment.metric].value or 0 for x in found
            )
            attempt.collapsed = any(x.circumstances.get("collapsed", False) for x in found)
            self._save(attempt)

    def _test(self, attempt: Attempt) -> None:
        folder, plan = self._cell.folder, self._cell.plan
        if not attempt.covers(folder, plan.tests):
            model, attempt.tests = load_model(self._trained(attempt), self._cell.prediction), {}
            for task in self._cell.experiment.tested_on:
                examples, planned = list(task.examples("test")), plan.tests[task.name].digest
                if digest(examples) != planned:
                    raise UserError(f"The test set of {task.name} has changed since this sweep began.")
                _, how = save_answers(model, task, examples, attempt.predictions(folder, task.name))
                attempt.tests[task.name] = TestResult(digest=planned, examples=len(examples), circumstances=how)
        refresh_scores(attempt, folder, plan)
        self._save(attempt)

    def _drop_weights(self, attempt: Attempt) -> None:
        remove_checkpoints(self._folder(attempt) / "run")
