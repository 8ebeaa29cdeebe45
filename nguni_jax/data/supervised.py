"""The steps of a fine-tuning run: exactly BATCH_SIZE examples each, packed into one of a few shapes."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from nguni_jax.data.batches import Batch, pad_rows, row_count
from nguni_jax.data.packing import Encoded, Segment, assign_rows, pack, row_length_for

_SAMPLED_STEPS = 300
_SHAPE_QUANTILES = (0.7, 1.0)  # Each shape costs a compilation, and each empty row its arithmetic.


class PackedExamples:
    """Examples come in a new order each epoch, and a step may run on from one epoch into the next."""

    def __init__(self, examples: Sequence[Encoded], *, batch_size: int, seed: int) -> None:
        self._examples = examples
        self._batch_size = batch_size
        self._order = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(examples))
        )
        self.row_length = row_length_for(self._segments(range(len(examples))))
        # Not from the seed, so that runs with different seeds share their compiled programs.
        draws = np.random.default_rng(0).integers(len(examples), size=(_SAMPLED_STEPS, batch_size))
        rows = [len(assign_rows([len(x.tokens) for x in self._segments(draw)], self.row_length)) for draw in draws]
        self._row_counts = sorted({int(x) for x in np.quantile(rows, _SHAPE_QUANTILES, method="higher")})

    def _segments(self, indices: Iterable[int]) -> list[Segment]:
        return [segment for index in indices for segment in self._examples[index].segments]

    def training_batch(self, step: int) -> Batch:
        places = (divmod(n, len(self._examples)) for n in range(step * self._batch_size, (step + 1) * self._batch_size))
        batch, _ = pack(self._segments(self._order(epoch)[slot] for epoch, slot in places), self.row_length)
        needed, largest = row_count(batch), self._row_counts[-1]
        rare = largest + math.ceil((needed - largest) / 4) * 4
        return pad_rows(batch, next((rows for rows in self._row_counts if rows >= needed), rare))

    def largest_batch(self) -> Batch:
        """In shape, of all but the rarest steps."""
        return pad_rows({name: x[:1] for name, x in self.training_batch(0).items()}, self._row_counts[-1])
