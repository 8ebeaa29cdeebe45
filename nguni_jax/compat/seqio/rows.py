"""Draws an endless series of rows from SeqIO Tasks. How many examples each has given is all the state that it has."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import seqio

from nguni_jax.data.batches import Batch
from nguni_jax.data.pairs import Pairs, Texts
from nguni_jax.platform.errors import UserError

PADDING_ID = seqio.vocabularies.PAD_ID
"""SeqIO pads with this id whatever the vocabulary, and starts the decoder with it."""

Example = dict[str, np.ndarray]
Position = tuple[int, int, int]
"""A task's epoch, the number of examples taken from it in that epoch, and the number taken in all."""
EpochReader = Callable[[int, int], Iterator[Example]]
"""A function that reads a task's examples, given an epoch and a number of examples to skip."""


def _lengths(example: Example) -> np.ndarray:
    return np.array([len(example["inputs"]), len(example["targets"])])


class Peeking:
    """Examples, of which the next can be looked at before it is taken."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._examples = iter(examples)

    @functools.cached_property
    def upcoming(self) -> Example | None:
        return next(self._examples, None)

    def take(self) -> None:
        del self.upcoming


class Mixture(Peeking):
    """Takes from whichever task is furthest behind its share, and starts a task's next epoch when one ends."""

    def __init__(self, readers: dict[str, EpochReader], rates: Sequence[float], positions: Sequence[Position]) -> None:
        self._names, self._readers, self._rates = list(readers), list(readers.values()), rates
        self.positions = list(positions)
        self._streams = [read(epoch, taken) for read, (epoch, taken, _) in zip(self._readers, positions, strict=True)]

    def _turn(self) -> int:
        return int(
            np.argmin([(total + 0.5) / rate for (_, _, total), rate in zip(self.positions, self._rates, strict=True)])
        )

    @functools.cached_property
    def upcoming(self) -> Example:
        turn = self._turn()
        while (example := next(self._streams[turn], None)) is None:
            epoch, taken, total = self.positions[turn]
            if not taken:
                raise UserError(f"{self._names[turn]} gives no examples to train on.")
            self.positions[turn], self._streams[turn] = (epoch + 1, 0, total), self._readers[turn](epoch + 1, 0)
        return example

    def take(self) -> None:
        epoch, taken, total = self.positions[turn := self._turn()]
        self.positions[turn] = epoch, taken + 1, total + 1
        super().take()


def next_batch(source: Peeking, count: int, shape: np.ndarray, *, pack: bool) -> Batch | None:
    """Takes up to `count` rows. As in SeqIO, a packed row takes examples in turn until one does not fit."""
    examples: list[Example] = []
    rows: list[list[int]] = []
    used = shape
    while (example := source.upcoming) is not None:
        if not pack or not rows or (used + _lengths(example) > shape).any():
            if len(rows) == count:
                break
            rows.append([])
            used = np.zeros(2, int)
        rows[-1].append(len(examples))
        examples.append(example)
        used = used + np.maximum(_lengths(example), 1)
        source.take()
    if not rows:
        return None
    inputs, targets = (Texts.of([example[name] for example in examples]) for name in ("inputs", "targets"))
    batch = Pairs(inputs, targets, start_id=PADDING_ID).pack(rows, shape)
    batch["decoder_loss_weights"] *= batch["decoder_target_tokens"] != PADDING_ID
    return batch
