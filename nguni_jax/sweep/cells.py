"""Runs one cell: its fine-tuning, any repeat or search, and its tests. Whatever an earlier try finished is kept."""

import functools
import gc
import math
import re
import signal
import statistics
from collections.abc import Callable
from pathlib import Path

from nguni_jax.catalogue import paper
from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.saving import remove_checkpoints
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config import registry
from nguni_jax.data.subsets import with_held_out
from nguni_jax.data.task import digest
from nguni_jax.inference.evaluation import evaluate, save_answers
from nguni_jax.inference.model_kinds import as_its_kind
from nguni_jax.inference.ngrams import NgramBaseline
from nguni_jax.inference.trained_model import Model
from nguni_jax.jobs.loop import train
from nguni_jax.jobs.monitor import Diverged
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint, replace_bytes, writing
from nguni_jax.sweep.planning import Cell
from nguni_jax.sweep.records import Attempt, CellResult, Damaged, TestResult
from nguni_jax.sweep.saved_predictions import refresh_scores
from nguni_jax.sweep.trials import Point, Trial


class Stopped(BaseException):
    def __init__(self, by: signal.Signals) -> None:
        self.by = by


def _merit(attempt: Attempt) -> tuple:
    """Ranks an attempt, with no regard to its test scores. Of equals, the first is taken."""
    return not attempt.diverged, attempt.validation or 0, not attempt.collapsed


def _name_for(macros: Point) -> str:
    """Names an attempt's folder after its macros, or after their digest if they would not make a plain name."""
    name = "-".join(f"{macro.lower()}-{value}" for macro, value in macros.items()) or "recipe"
    return name if re.fullmatch(r"[\w.+-]{1,120}", name) else f"point-{fingerprint(macros)}"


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
        self._trials: dict[str, Trial] = {}
        self._loaded: dict[str, Model] = {}
        self._unsaved: dict[str, StoredModel] = {}

    def run(self) -> CellResult:
        attempts = self._search() if len(self._cell.trials) > 1 else self._run_recipe()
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
        (trial,) = self._cell.trials
        batch_size = math.inf if self._cell.entrant.is_ngrams or not trial.settings else trial.settings.batch_size
        attempts = [self._attempt(trial)]
        if attempts[0].collapsed and batch_size < (larger := paper.BATCH_AFTER_COLLAPSE):
            console.say(f"Repeating the collapsed run at batch {larger}.")
            attempts.append(self._attempt(trial.changed(batch_size=larger)._replace(macros={"BATCH_SIZE": larger})))
            for attempt in attempts:
                self._validate(attempt)
        for attempt in attempts:
            self._test(attempt)
        return attempts

    def _search(self) -> list[Attempt]:
        """Tries every point, and tests only the one that validates best."""
        attempts: list[Attempt] = []
        for trial in self._cell.trials:
            attempts.append(self._attempt(trial))
            self._validate(attempts[-1])
            for beaten in sorted(attempts, key=_merit, reverse=True)[1:]:
                self._drop_weights(beaten)
        if (best := max(attempts, key=_merit)).diverged:
            raise UserError("The loss stopped being finite at every point of the search.")
        console.say(f"Chosen on validation: {', '.join(f'{name} = {value}' for name, value in best.macros.items())}")
        self._test(best)
        return attempts

    def _folder(self, attempt: Attempt) -> Path:
        return self._cell.folder / attempt.name

    def _save(self, attempt: Attempt) -> None:
        attempt.write(self._folder(attempt) / "attempt.json")

    def _trained(self, attempt: Attempt) -> StoredModel:
        """Gives the attempt's finished model. If its weights were dropped and are needed after all, it trains again."""
        run, settings = self._folder(attempt) / "run", self._trials[attempt.name].settings
        if settings is None:
            return self._initial()
        if attempt.name in self._unsaved:
            return self._unsaved[attempt.name]
        if not (native.checkpoints_in(run) and open_model(str(run)).history[-1].is_finished):
            # Weights that are used once need not be written and read back. A search must find its best point
            # again after a restart.
            is_for_one_use = not self._keep_weights and len(self._cell.trials) == 1
            take = functools.partial(self._unsaved.__setitem__, attempt.name) if is_for_one_use else None
            if stopped_by := train(settings.model_copy(update={"model_dir": str(run)}), self._initial(), take):
                raise Stopped(stopped_by)
            gc.collect()  # Frees the device for the model that is tested.
        return self._unsaved.get(attempt.name) or open_model(str(run))

    def _model(self, attempt: Attempt) -> Model:
        """Puts the attempt's model on the devices, where it stays until another is trained or wanted."""
        if attempt.name not in self._loaded:
            self._loaded.clear()
            self._loaded[attempt.name] = self._load(attempt)
        return self._loaded[attempt.name]

    def _load(self, attempt: Attempt) -> Model:
        _, settings, prediction = self._trials[attempt.name]
        if not (self._cell.entrant.is_ngrams and settings):
            return as_its_kind(self._trained(attempt), prediction)
        part = settings.hold_out, settings.max_train_examples, settings.random_seed
        return NgramBaseline([registry.as_trained_on(task, *part) for task in self._cell.experiment.trained_on])

    def _attempt(self, trial: Trial) -> Attempt:
        attempt = Attempt(name=_name_for(trial.macros), macros=trial.macros)
        self._trials[attempt.name] = trial
        if earlier := Attempt.read_if_intact(self._folder(attempt) / "attempt.json"):
            return earlier
        with writing(self._folder(attempt)):
            self._folder(attempt).mkdir(parents=True, exist_ok=True)
        if trial.settings is None:
            return attempt
        if self._cell.entrant.is_ngrams:
            self._validate(attempt)
            return attempt
        try:
            self._loaded.clear()
            run = self._trained(attempt).history[-1]
            attempt.software, attempt.collapsed = run.software, run.task is not None and run.task.collapsed
            self._validate(attempt)
        except Diverged:
            if len(self._cell.trials) == 1:
                raise
            attempt.diverged = True
        self._save(attempt)
        return attempt

    def _validate(self, attempt: Attempt) -> None:
        settings, folder = self._trials[attempt.name].settings, self._folder(attempt)
        tasks = [
            with_held_out(task, settings.hold_out if settings else None) for task in self._cell.experiment.trained_on
        ]
        tasks = [task for task in tasks if "validation" in task.splits]
        if attempt.validation is None and not attempt.diverged and tasks:
            model, metric = self._model(attempt), self._cell.experiment.metric
            found = [evaluate(model, task, "validation", folder / f"{task.name}-validation.jsonl") for task in tasks]
            attempt.validation = statistics.fmean(x.result.scores[metric].value or 0 for x in found)
            attempt.collapsed = any(x.circumstances.get("collapsed", False) for x in found)
            self._save(attempt)

    def _test(self, attempt: Attempt) -> None:
        folder, plan = self._cell.folder, self._cell.plan
        if not attempt.covers(folder, plan.tests):
            model, attempt.tests = self._model(attempt), {}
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
