"""The training loop."""

import collections
import math
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp

from nguni_jax import console, devices
from nguni_jax.checkpoints import native
from nguni_jax.data.vocabularies import ByteVocabulary
from nguni_jax.errors import UserError
from nguni_jax.settings import Settings
from nguni_jax.storage import replace_text
from nguni_jax.training import run_folder, summary
from nguni_jax.training.fitting import fit_trainer
from nguni_jax.training.job import Job, plan_job
from nguni_jax.training.logs import Logs
from nguni_jax.training.monitor import Monitor, require_finite
from nguni_jax.training.objectives import Work
from nguni_jax.training.optimizers import learning_rate
from nguni_jax.training.signals import StopRequest
from nguni_jax.training.step import DeviceBatch, Trainer, TrainState

_PREFETCHED_BATCHES = 2
_SUSPICIOUS_BYTE_LOSS = 4.0  # A trained ByT5 starts near 1. Knowing only how common each letter is gives about 3.


def train(settings: Settings) -> signal.Signals | None:
    """Runs or resumes a job. Returns the signal that stopped it early, if one did."""
    folder = Path(settings.model_dir).expanduser()
    with run_folder.claim(folder):
        job = plan_job(settings, folder)
        if job.resume_from and job.record.step == job.record.last_step:
            native.restore(job.resume_from, "weights", job.network.shapes)  # Do not vouch for a damaged model.
            console.say(f"The run in {folder} is already complete, at step {job.record.step:,}.")
            return None
        summary.show_job(job, settings)
        devices.keep_compiled_programs()
        console.say("Compiling the training step")
        trainer = fit_trainer(job.network, job.objective, settings, job.examples.training_batch(job.record.step))
        summary.show_layout(trainer, settings.batch_size)
        try:
            return _Loop(settings, job, trainer, folder).run()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise UserError(
                "The device ran out of memory. Set DEVICE_MEMORY_GB below what it has free, and run again."
            ) from error


def _prefetch(make_batch: Callable[[int], DeviceBatch], steps: range) -> Iterator[DeviceBatch]:
    with ThreadPoolExecutor(max_workers=1) as pool:
        ahead: collections.deque[Future[DeviceBatch]] = collections.deque()
        for step in steps:
            ahead.append(pool.submit(make_batch, step))
            if len(ahead) > _PREFETCHED_BATCHES:
                yield ahead.popleft().result()
        yield from (batch.result() for batch in ahead)


@jax.jit
def _largest_magnitude(tree: object) -> jax.Array:
    return jnp.stack([jnp.abs(x).max() for x in jax.tree.leaves(tree)]).max()


class _Loop:
    def __init__(self, settings: Settings, job: Job, trainer: Trainer, folder: Path) -> None:
        self.settings = settings
        self.job = job
        self.trainer = trainer
        self.folder = folder
        self.step = job.record.step
        self.state = self._starting_state()  # First, so that a damaged checkpoint leaves the folder as it was.
        replace_text(folder / "config.gin", settings.as_gin())
        self.logs = Logs(folder, self.step if job.resume_from else -1)
        self.validation_sets = job.examples.validation_sets() if settings.eval_period else {}
        self.writer = native.CheckpointWriter(
            folder, job.network.config, job.vocabulary, keep=settings.keep_checkpoints, keep_period=settings.keep_period
        )
        self.saved_step = self.step if job.resume_from else None
        self.saved_at = time.monotonic()
        self.stop = StopRequest()

    def _starting_state(self) -> TrainState:
        if path := self.job.resume_from:
            console.say(f"Resuming from {path}")
            return TrainState(*(native.restore(path, *item) for item in self.trainer.state_shapes._asdict().items()))
        if self.job.initial:
            return self.trainer.state_from(self.job.initial.read_weights())
        return self.trainer.random_state(self.settings.random_seed)

    def run(self) -> signal.Signals | None:
        with self.stop:
            try:
                self._validate_if_due()
                if not self.stop.received:
                    self._train()
                self._save()
            finally:
                self.writer.wait()
        checkpoint = self.folder / f"checkpoint_{self.step}"
        if self.step < self.job.record.last_step and self.stop.received:
            console.say(f"Stopped by {self.stop.received.name} and saved {checkpoint}. The same command resumes.")
            return self.stop.received
        console.say(f"Saved {checkpoint}. To use it in Transformers: t5x export {self.folder} OUT_DIR")
        return None

    def _train(self) -> None:
        settings, run, examples = self.settings, self.job.record, self.job.examples
        row = self.job.objective.work(self.job.network.config, examples.training_batch(self.step))
        work = Work(tokens=row.tokens * settings.batch_size, flops=row.flops * settings.batch_size)
        batches = _prefetch(
            lambda step: self.trainer.put(examples.training_batch(step), settings.random_seed, step),
            range(self.step, run.last_step),
        )
        with console.progress(total=run.last_step - run.first_step) as update:
            monitor = Monitor(
                self.logs,
                update,
                run,
                work_per_step=work,
                ceiling=devices.matrix_ceiling(self.trainer.compute.dtype),
                log_period=settings.log_period,
                on_first_loss=self._check_first_loss,
            )
            for batch in batches:
                rate = learning_rate(settings, self.step - run.first_step, run.last_step - run.first_step)
                self.state, metrics = self.trainer.step(self.state, batch, rate)
                self.step += 1
                monitor.add(self.step, rate, metrics)
                self.writer.poll()
                if self._validation_is_due() or self._save_is_due():
                    monitor.catch_up()
                    self._validate_if_due()
                    if self._save_is_due():
                        self._save()
                    monitor.restart_clock()
                if self.stop.received:
                    break
            monitor.catch_up()

    def _check_first_loss(self, loss: float) -> None:
        guessing = math.log(self.job.network.config.vocab_size)
        is_suspicious = isinstance(self.job.vocabulary, ByteVocabulary) and loss > _SUSPICIOUS_BYTE_LOSS
        if self.job.initial and (loss > guessing or is_suspicious):
            verdict = "worse than" if loss > guessing else "not much better than"
            console.warn(
                f"The first loss, {loss:.2f}, is {verdict} uniform guessing ({guessing:.2f}). The likely cause is "
                f"that {self.job.initial.name} was trained with other sentinels (see NOISE_SCHEME), "
                "or not on span corruption."
            )

    def _validation_is_due(self) -> bool:
        if not self.validation_sets or self.logs.validation_step == self.step:
            return False
        return self.step % self.settings.eval_period == 0 or self.step in (
            self.job.record.first_step,
            self.job.record.last_step,
        )

    def _validate_if_due(self) -> None:
        if not self._validation_is_due():
            return
        losses = {}
        for task, examples in self.validation_sets.items():
            # The save comes first, and the restart makes up for this validation. A finished run has no restart.
            if self.stop.received and self.step < self.job.record.last_step:
                return
            losses[task] = self.trainer.validation_loss(self.state.weights, examples, self.settings.batch_size)
        require_finite(self.step, "validation loss", *losses.values())
        self.logs.validation(self.step, losses)
        prefix = f"{self.settings.mixture_or_task_name}_"
        scores = "  ".join(f"{task.removeprefix(prefix)} {loss:.3f}" for task, loss in losses.items())
        console.say(f"step {self.step:,}  validation loss  {scores}")

    def _save_is_due(self) -> bool:
        minutes = (time.monotonic() - self.saved_at) / 60
        return self.step % self.settings.save_period == 0 or minutes >= self.settings.save_minutes

    def _save(self) -> None:
        if self.saved_step == self.step:
            return
        require_finite(self.step, "largest weight", float(_largest_magnitude(self.state.weights)))
        self.writer.save(
            *self.state, self.job.history(self.step, self.logs.validation_step, self.logs.validation_losses)
        )
        self.saved_step, self.saved_at = self.step, time.monotonic()
