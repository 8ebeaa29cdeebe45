"""Reads each step's loss off the devices, checks it, logs it and shows progress."""

import collections
import math
import time
from collections.abc import Callable

import jax

from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.jobs.logs import Logs
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.training.objectives import Work
from nguni_jax.training.step import StepMetrics

_SLOW_STEP_SECONDS = 1.0


class Diverged(UserError):
    """The numbers of a run have overflowed."""


def require_finite(step: int, what: str, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        raise Diverged(
            f"The {what} at step {step:,} is not finite, so the run has stopped. Earlier checkpoints are intact. "
            "The usual cure is a lower LEARNING_RATE, in a new MODEL_DIR with one of them as INITIAL_CHECKPOINT_PATH."
        )


class Monitor:
    """Stays a step behind the devices, so that they never wait for the host."""

    def __init__(
        self,
        logs: Logs,
        update_progress: Callable[[int, str], None],
        run: RunRecord,
        *,
        ceiling: float,
        log_period: int,
        on_first_loss: Callable[[float], None],
    ) -> None:
        self._logs = logs
        self._update_progress = update_progress
        self._run = run
        self._ceiling = ceiling
        self._log_period = log_period
        self._on_first_loss = on_first_loss
        self._pending: collections.deque[tuple[int, float, Work, StepMetrics]] = collections.deque()
        self._recent: collections.deque[tuple[float, int, int]] = collections.deque(maxlen=20)
        self._started = self._last_finished = time.perf_counter()

    def add(self, step: int, learning_rate: float, work: Work, metrics: StepMetrics) -> None:
        self._pending.append((step, learning_rate, work, metrics))
        # Queueing behind a slow step gains nothing, and would double the wait for a save on SIGTERM.
        is_fast = bool(self._recent) and self._recent[-1][0] < _SLOW_STEP_SECONDS
        while len(self._pending) > is_fast:
            self._report(*self._pending.popleft())

    def catch_up(self) -> None:
        while self._pending:
            self._report(*self._pending.popleft())

    def restart_clock(self) -> None:
        """Leaves a pause, for validation or a save, out of the training speed."""
        self._last_finished = time.perf_counter()

    def _report(self, step: int, learning_rate: float, work: Work, metrics: StepMetrics) -> None:
        loss, gradient_norm, per_token = map(float, jax.device_get(metrics))
        require_finite(step, "loss or its gradient", loss, gradient_norm)
        if step == self._run.first_step + 1:
            self._on_first_loss(per_token)
        now = time.perf_counter()
        self._recent.append((now - self._last_finished, work.tokens, work.flops))
        self._last_finished = now
        seconds, tokens, flops = map(sum, zip(*self._recent, strict=True))
        speed, utilisation = tokens / seconds, flops / seconds / self._ceiling
        if step % self._log_period == 0 or step in (self._run.first_step + 1, self._run.last_step):
            values = {"loss": loss, "learning_rate": learning_rate, "gradient_norm": gradient_norm}
            values |= {"loss_per_token": per_token} if per_token != loss else {}
            self._logs.training(
                step, values | {"tokens_per_second": round(speed), "utilisation": round(utilisation, 4)}
            )
        if (timed_steps := step - self._run.step - 1) == 0:  # The first step includes compiling.
            self._started = now
        left = (now - self._started) / max(timed_steps, 1) * (self._run.last_step - step)
        self._update_progress(
            step - self._run.first_step,
            f"step {step:,}/{self._run.last_step:,}  loss {per_token:.3f}  {speed:,.0f} tokens/s  "
            f"{utilisation:.0%} utilised" + (f"  {console.duration(left)} left" if timed_steps else ""),
        )
