"""Builds rows for next-token prediction, in which each document sees only itself."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from nguni_jax.data.batches import Batch
from nguni_jax.data.sampling import Draws


@dataclasses.dataclass(frozen=True)
class Continuation:
    """Stands where the other objectives have their noise. Its text has `end_id` after each document."""

    end_id: int

    def __str__(self) -> str:
        return "none, since each token is predicted from those before it in its document"

    def lengths(self, window: int) -> tuple[int, int]:
        return window - 1, window - 1

    def window(self, limits: Mapping[str, int]) -> int:
        return limits["inputs"] + 1

    def batch(self, text: Int[np.ndarray, "rows window"], random: Draws, window: int) -> Batch:
        """Pads the rows to the shape of `window`, if the text is shorter."""
        tokens, places = text[:, :-1], np.arange(text.shape[1] - 1)
        is_end = tokens == self.end_id
        is_first = np.pad(is_end[:, :-1], ((0, 0), (1, 0)), constant_values=True)
        features: Batch = {
            "tokens": tokens,
            "positions": places - np.maximum.accumulate(places * is_first, axis=1),
            "segments": is_first.cumsum(axis=1),
            "labels": text[:, 1:],
            "weights": ~is_end,
        }
        return {name: np.pad(x, ((0, 0), (0, window - text.shape[1]))).astype(np.int32) for name, x in features.items()}
