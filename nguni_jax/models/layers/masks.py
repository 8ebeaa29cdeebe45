"""Says which keys each query may see."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

# Finite, so that a padding query with nothing to attend to gives numbers and not NaN.
MASKED = -1e30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mask:
    """Lets a query see the keys of its own segment and, if it is causal, none after its own position.

    Segments number the examples packed into a row from 1, with 0 for padding. Full rows of one example need none.
    """

    query_segments: Int[Any, "batch queries"] | None = None
    key_segments: Int[Any, "batch keys"] | None = None
    causal: bool = dataclasses.field(default=False, metadata={"static": True})
    window: Int[Any, ""] | int | None = None
    """Under a causal mask, how many keys a query sees, its own among them."""

    def same_segment(self) -> Bool[Array, "batch 1 queries keys"] | None:
        """Compares the segments of each query and key, if there are any."""
        if self.query_segments is None or self.key_segments is None:
            return None
        return self.query_segments[:, None, :, None] == self.key_segments[:, None, None, :]

    def up_to(self, start: int, end: int) -> Self:
        """Gives the mask of the queries from `start` to `end`, on the keys before `end`."""
        if self.query_segments is None or self.key_segments is None:
            return self
        return dataclasses.replace(
            self, query_segments=self.query_segments[:, start:end], key_segments=self.key_segments[:, :end]
        )

    def hide(self, scores: Array) -> Array:
        """Lowers each score that its query may not see so far that it gets no weight."""
        if (same := self.same_segment()) is not None:
            scores += jnp.where(same, 0, MASKED)
        if self.causal:
            queries, keys = scores.shape[-2:]  # If there are fewer queries, they are the last.
            distance = jnp.arange(keys - queries, keys)[:, None] - jnp.arange(keys)
            is_near = True if self.window is None else distance < self.window
            scores += jnp.where((distance >= 0) & is_near, 0, MASKED)
        return scores
