"""Builds the steps of a fine-tuning run: exactly BATCH_SIZE examples each, packed into one of a few shapes."""

from collections.abc import Iterable

import numpy as np

from nguni_jax.data.batches import Batch, pad_rows, round_up, row_count
from nguni_jax.data.packing import EncodedExamples, Segment, assign_rows, pack, row_length_for
from nguni_jax.data.pairs import Pairs
from nguni_jax.data.sampling import Order

_SAMPLED_STEPS = 300
# Each shape costs a compilation, and each empty row its arithmetic.
_FEW_SHAPES = (0.7, 1.0)
_MANY_SHAPES = (0.45, 0.8, 0.95, 1.0)


class PackedExamples:
    def __init__(self, examples: EncodedExamples | Pairs, order: Order, *, compiles_quickly: bool = False) -> None:
        """Chooses the shapes of the steps.

        `compiles_quickly` says that compiling costs little beside a step, as on a CPU. It changes only the padding.
        """
        self._examples, self.per_epoch = examples, len(examples)
        self._order = order
        self.row_length = row_length_for(examples.longest_segment)
        draws = self._order.sample(_SAMPLED_STEPS)
        rows = [len(assign_rows([len(x.tokens) for x in self._segments(draw)], self.row_length)) for draw in draws]
        quantiles = _MANY_SHAPES if compiles_quickly else _FEW_SHAPES
        self._row_counts = sorted({int(x) for x in np.quantile(rows, quantiles, method="higher")})

    def _segments(self, indices: Iterable[int]) -> list[Segment]:
        return [segment for index in indices for segment in self._examples.segments(index)]

    def training_batch(self, step: int) -> Batch:
        batch, _ = pack(self._segments(self._order.of_step(step)), self.row_length)
        needed, largest = row_count(batch), self._row_counts[-1]
        rare = largest + round_up(needed - largest, 4)
        return pad_rows(batch, next((rows for rows in self._row_counts if rows >= needed), rare))

    def largest_batch(self) -> Batch:
        return pad_rows({name: x[:1] for name, x in self.training_batch(0).items()}, self._row_counts[-1])
