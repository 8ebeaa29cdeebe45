"""Decides which text the n-th example of a run holds. Nothing here has state, so resuming needs only the step."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

_SHARE_RESOLUTION = 1 << 24


def sampling_shares(sizes: Sequence[int], alpha: float) -> np.ndarray:
    weights = np.asarray(sizes, np.float64) ** alpha
    return weights / weights.sum()


def examples_drawn(total: int, shares: np.ndarray) -> list[int]:
    """Counts how many of a run's first `total` examples come from each source.

    Each source in turn takes its share of what the earlier ones left, rounded down. No count falls as `total`
    grows, so the shares hold to within a few examples over any stretch of the run.
    """
    counts = []
    for share, remaining in zip(shares, np.cumsum(shares[::-1])[::-1], strict=True):
        counts.append(total * round(share / remaining * _SHARE_RESOLUTION) // _SHARE_RESOLUTION)
        total -= counts[-1]
    return counts


class Windows:
    """An endless series of equal windows on a token stream. Each epoch cuts at new places and in a new order."""

    def __init__(self, stream: np.ndarray, length: int, seed: int, name: str) -> None:
        self.per_epoch = len(stream) // length
        self._stream = stream
        self._length = length
        self._seed = (seed, zlib.crc32(name.encode()))
        self._starts = functools.lru_cache(maxsize=2)(self._draw_starts)

    def _draw_starts(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([*self._seed, epoch])
        return random.integers(len(self._stream)) + random.permutation(self.per_epoch) * self._length

    def take(self, numbers: Iterable[int]) -> Int[np.ndarray, "windows length"]:
        places = (divmod(number, self.per_epoch) for number in numbers)
        starts = np.array([self._starts(epoch)[slot] for epoch, slot in places], np.int64)
        return self._stream.take(starts[:, None] + np.arange(self._length), mode="wrap")


@dataclasses.dataclass(frozen=True)
class DrawsForRows:
    """Draws random numbers for a whole batch and keeps those of some rows, whose noise is then the same on any host."""

    generator: np.random.Generator
    rows: np.ndarray
    batch_size: int

    def random(self, size: tuple[int, ...]) -> np.ndarray:
        return self.generator.random((self.batch_size, *size[1:]))[self.rows]

    def integers(self, low: int, high: int, size: tuple[int, ...]) -> np.ndarray:
        return self.generator.integers(low, high, (self.batch_size, *size[1:]))[self.rows]


Draws = np.random.Generator | DrawsForRows


class EpochOrder:
    """Labelled examples come in a new order each epoch, and a step may run on from one epoch into the next."""

    def __init__(self, count: int, *, batch_size: int, seed: int) -> None:
        self._count = count
        self.batch_size = batch_size
        self._order = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(count)
        )

    def of_step(self, step: int) -> list[int]:
        places = (divmod(n, self._count) for n in range(step * self.batch_size, (step + 1) * self.batch_size))
        return [self._order(epoch)[slot] for epoch, slot in places]

    def sample(self, steps: int) -> Int[np.ndarray, "steps batch"]:
        """Draws typical steps, to choose shapes by. They ignore the seed, so that all seeds share compiled programs."""
        return np.random.default_rng(0).integers(self._count, size=(steps, self.batch_size))


class MixedOrder:
    """Draws from several tasks, laid end to end, in proportion to their sizes to the power `alpha`."""

    def __init__(self, sizes: Sequence[int], alpha: float, *, batch_size: int, seed: int) -> None:
        self.shares = sampling_shares(sizes, alpha)
        self._sizes, self.batch_size = np.array(sizes), batch_size
        self._starts = self._sizes.cumsum() - self._sizes
        self._order = functools.lru_cache(maxsize=2 * len(sizes))(
            lambda task, epoch: np.random.default_rng([seed, epoch, task]).permutation(sizes[task])
        )

    def of_step(self, step: int) -> list[int]:
        before, after = (examples_drawn(n * self.batch_size, self.shares) for n in (step, step + 1))
        return [
            self._starts[task] + self._order(task, number // size)[number % size]
            for task, size in enumerate(self._sizes.tolist())
            for number in range(before[task], after[task])
        ]

    def sample(self, steps: int) -> Int[np.ndarray, "steps batch"]:
        random = np.random.default_rng(0)
        tasks = random.choice(len(self.shares), (steps, self.batch_size), p=self.shares)
        return self._starts[tasks] + random.integers(self._sizes[tasks])


Order = EpochOrder | MixedOrder


def order_of(sizes: Sequence[int], alpha: float | None, *, batch_size: int, seed: int) -> Order:
    """Orders the examples of some tasks. Without `alpha`, an epoch holds each example once."""
    if alpha is None or len(sizes) == 1:
        return EpochOrder(sum(sizes), batch_size=batch_size, seed=seed)
    return MixedOrder(sizes, alpha, batch_size=batch_size, seed=seed)


def cut_into_windows(stream: np.ndarray, length: int) -> Int[np.ndarray, "windows length"]:
    """Cuts a stream into whole windows. A shorter stream becomes a single short window, if it can be corrupted."""
    length = max(2, min(length, len(stream)))
    return stream[: len(stream) // length * length].reshape(-1, length)
