"""The training loop."""

import collections
import dataclasses
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp

from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.saving import CheckpointWriter
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.settings import Settings
from nguni_jax.data.batches import row_count
from nguni_jax.jobs import early_stopping, run_folder, summary
from nguni_jax.jobs.job import Job, plan_job
from nguni_jax.jobs.logs import Logs, open_logs
from nguni_jax.jobs.monitor import Monitor, require_finite
from nguni_jax.jobs.signals import StopRequest
from nguni_jax.jobs.trackers import require_tracker, tracking
from nguni_jax.platform import console, devices, hosts
from nguni_jax.platform.buckets import as_path
from nguni_jax.platform.errors import UserError, is_out_of_memory
from nguni_jax.platform.storage import fingerprint, replace_text
from nguni_jax.training.ceiling import matrix_ceiling
from nguni_jax.training.fitting import shared_trainer
from nguni_jax.training.objectives import Work
from nguni_jax.training.optimizers import learning_rate, with_adafactor_state
from nguni_jax.training.step import DeviceBatch, Trainer, TrainState

Prepared = tuple[DeviceBatch, Work]
TakeResult = Callable[[StoredModel], None]

_PREFETCHED_BATCHES = 2


def train(
    settings: Settings, initial: StoredModel | None = None, take: TakeResult | None = None
) -> signal.Signals | None:
    """Runs or resumes a job. Returns the signal that stopped it early, if one did.

    If the last weights are the whole of its result, `take` gets that model, and no last checkpoint is written.
    """
    folder = as_path(settings.model_dir)
    require_tracker(settings)
    with run_folder.claim(folder):
        job = hosts.first_then_the_rest(lambda: plan_job(settings, folder, initial))
        settings = job.settings
        _require_same_job(job)
        if job.resume_from and job.record.is_finished:
            next(native.open_result(job.resume_from).read_weights())  # Do not vouch for a damaged model.
            console.say(f"The run in {folder} is already complete, at step {job.record.step:,}.")
            return None
        summary.show_job(job)
        job.curriculum.validator.prepare()
        devices.keep_compiled_programs()
        largest = job.curriculum.batches.largest_batch()
        trainer = shared_trainer(job.network, job.curriculum.objective, settings, largest, job.flops)
        summary.show_layout(trainer, row_count(largest))
        try:
            state = _starting_state(job, trainer, settings)  # First, so that a damaged checkpoint changes nothing.
            hosts.from_first(lambda: replace_text(folder / "config.gin", settings.as_gin()))
            with (
                tracking(settings) as track,
                open_logs(folder, job.record.step if job.resume_from else -1, track) as logs,
            ):
                stopped_by = _Loop(job, trainer, state, logs, folder, take).run()
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                "The device ran out of memory. Set DEVICE_MEMORY_GB below what it has free, and run again."
            ) from error
    if not stopped_by and not initial:
        console.say(f"To use it in Transformers: t5x export {folder} OUT_DIR")
    return stopped_by


def _require_same_job(job: Job) -> None:
    if len(set(hosts.gather(fingerprint(job.record.model_dump(mode="json"))))) > 1:
        raise UserError("The hosts do not agree on the settings, the data, the checkpoint or the version of JAX.")


def _starting_state(job: Job, trainer: Trainer, settings: Settings) -> TrainState:
    shapes = trainer.state_shapes
    if path := job.resume_from:
        if not native.has_optimizer_state(path):
            raise UserError(f"{path} has no optimizer state. Start a new run with it as INITIAL_CHECKPOINT_PATH.")
        console.say(f"Resuming from {path}")
        weights = job.adapter.resumed_weights(path, trainer)
        return TrainState(weights, native.restore(path, "optimizer", shapes.optimizer))
    if job.initial:
        state = trainer.state_from(job.initial_weights(job.initial, settings.random_seed))
        if not settings.keep_optimizer_state:
            return state
        assert job.initial.read_adafactor is not None
        return state._replace(
            optimizer=with_adafactor_state(state.optimizer, job.initial.read_adafactor(), job.initial.step)
        )
    return trainer.random_state(settings.random_seed)


def _prefetch(make_batch: Callable[[int], Prepared], steps: range) -> Iterator[Prepared]:
    with ThreadPoolExecutor(max_workers=1) as pool:
        ahead: collections.deque[Future[Prepared]] = collections.deque()
        for step in steps:
            ahead.append(pool.submit(make_batch, step))
            if len(ahead) > _PREFETCHED_BATCHES:
                yield ahead.popleft().result()
        yield from (batch.result() for batch in ahead)


@jax.jit
def _largest_magnitude(tree: object) -> jax.Array:
    return jnp.stack([jnp.abs(x).max() for x in jax.tree.leaves(tree)]).max()


class _Loop:
    def __init__(
        self, job: Job, trainer: Trainer, state: TrainState, logs: Logs, folder: Path, take: TakeResult | None
    ) -> None:
        settings = self.settings = job.settings
        self.take = None if settings.keeps_best or settings.lora_rank else take
        self.job = job
        self.trainer = trainer
        self.folder = folder
        self.step = job.record.step
        self.state = state
        self.logs = logs
        self.writer = CheckpointWriter(
            folder,
            job.curriculum.config,
            job.vocabulary,
            job.generation,
            keep=settings.keep_checkpoints,
            keep_period=settings.keep_period,
            weights_only=job.steps_for_curves,
        )
        self.saved_step = self.step if job.resume_from else None
        self.saved_at = time.monotonic()
        self.stop = StopRequest()
        self.stopped_by: signal.Signals | None = None
        self.save_is_late = False
        self.stopping = job.record.early_stopping

    @property
    def _is_finished(self) -> bool:
        return self.step == self.job.record.last_step or (
            self.stopping is not None and self.stopping.patience_left == 0
        )

    @property
    def _is_best(self) -> bool:
        return self.stopping is not None and self.stopping.best_step == self.step

    def run(self) -> signal.Signals | None:
        with self.stop:
            try:
                self._validate_if_due()
                self._confer()
                if not self.stopped_by:
                    self._train()
                self._save()
            except BaseException:
                if hosts.count() == 1:  # With a host gone, a save would never end.
                    self.writer.wait()
                raise
            self.writer.wait()
        checkpoint = self.folder / f"checkpoint_{self.step}"
        if self.stopped_by and not self._is_finished:
            console.say(f"Stopped by {self.stopped_by.name} and saved {checkpoint}. The same command resumes.")
            return self.stopped_by
        if self.stopping:
            checkpoint = self.folder / f"checkpoint_{self.stopping.best_step}"
            early = "Stopped early. " * (self.step < self.job.record.last_step)
            console.say(f"{early}The {self.stopping}.")
        if not self.take:
            console.say(f"Saved {checkpoint}.")
        return None

    def _prepare_batch(self, step: int) -> Prepared:
        data = self.job.curriculum.data
        if not data.continues_initial_run:
            step -= self.job.record.first_step
        batch, work = data.step_on_host(step, self.trainer)
        work = dataclasses.replace(work, flops=round(self.job.adapter.share_of_flops * work.flops))
        return self.trainer.put(batch, self.settings.random_seed, step), work

    def _train(self) -> None:
        settings, run = self.settings, self.job.record
        with console.progress(total=run.last_step - run.first_step) as update:
            monitor = Monitor(
                self.logs,
                update,
                run,
                ceiling=matrix_ceiling(self.trainer.compute.dtype),
                log_period=settings.log_period,
                on_first_loss=self._check_first_loss,
            )
            for batch, work in _prefetch(self._prepare_batch, range(self.step, run.last_step)):
                rate = learning_rate(
                    settings, self.step - run.first_step, run.last_step - run.first_step, run.first_step
                )
                self.state, metrics = self.trainer.step(self.state, batch, rate)
                self.step += 1
                monitor.add(self.step, rate, work, metrics)
                self.writer.poll()
                self._confer()
                if self._validation_is_due() or self._save_is_due():
                    monitor.catch_up()
                    self._validate_if_due()
                    if self._save_is_due():
                        self._save()
                    self._confer()
                    monitor.restart_clock()
                if self.stopped_by or self._is_finished:
                    break
            monitor.catch_up()

    def _confer(self) -> None:
        """Signals and clocks differ from host to host, and all must stop or save at the same step."""
        is_late = time.monotonic() - self.saved_at >= 60 * self.settings.save_minutes
        signals, lateness = zip(*hosts.gather((self.stop.received, is_late)), strict=True)
        self.stopped_by = next((signal.Signals(number) for number in signals if number), None)
        self.save_is_late = any(lateness)

    def _check_first_loss(self, loss: float) -> None:
        if self.job.initial:
            self.job.curriculum.data.check_first_loss(loss, self.job.initial.name)

    def _validation_is_due(self) -> bool:
        period, run, curriculum = self.settings.eval_period, self.job.record, self.job.curriculum
        if not period or not curriculum.validator.tasks or self.logs.validation_step == self.step:
            return False
        if period == "epoch":
            examples = (self.step - run.first_step) * self.settings.batch_size
            ends_epoch = examples % curriculum.batches.per_epoch < self.settings.batch_size
            return self.step == run.last_step or (ends_epoch and examples > 0)
        return self.step % period == 0 or self.step in (run.first_step, run.last_step)

    def _validate_if_due(self) -> None:
        if not self._validation_is_due():
            return
        results, validator, keeps_best = {}, self.job.curriculum.validator, self.settings.keeps_best
        for task in validator.tasks:
            # The save comes first, and the restart makes up for this validation. But a finished run has no restart,
            # and if the best step is kept the checkpoint must record the outcome.
            self._confer()
            if self.stopped_by and not (self._is_finished or keeps_best):
                return
            results[task] = validator.validate(task, self.trainer, self.state.weights)
            self.logs.inferences(task, self.step, validator.inferences(task))
        require_finite(self.step, "validation loss", *(metrics["loss"] for metrics in results.values()))
        self.logs.validation(self.step, results)
        if keeps_best and self.step > self.job.record.first_step:  # The initial weights are no result of this run.
            self.stopping = early_stopping.after_validation(
                self.stopping, self.step, results, validator.metric, self.settings.early_stopping_patience
            )
        summary.show_validation(self.step, results, self.settings.mixture_or_task_name)

    def _save_is_due(self) -> bool:
        is_planned = self.step % self.settings.save_period == 0 or self.step in self.job.steps_for_curves
        return self._is_best or is_planned or self.save_is_late

    def _save(self) -> None:
        if self.saved_step == self.step:
            return
        require_finite(self.step, "largest weight", float(_largest_magnitude(self.state.weights)))
        if self._is_finished:
            self.job.curriculum.validator.check_result(self.trainer, self.state.weights)
        weights = self.job.adapter.weights_to_save(self.state.weights)
        history = self.job.history(self.step, self.logs.validation_step, self.logs.latest_validation, self.stopping)
        ngrams = self.job.curriculum.validator.ngrams_for(self.state.weights)
        self.logs.flush()
        if self._is_finished and self.take:
            self.take(self.job.result(weights, history, ngrams))
        else:
            self.writer.save(weights, self.state.optimizer, history, self.job.adapter.lora_record(), ngrams)
        self.saved_step, self.saved_at, self.save_is_late = self.step, time.monotonic(), False
