"""T5's learned bias for the distance between a query and a key."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from nguni_jax.models.t5.config import T5Config


def position_buckets(offsets: np.ndarray, config: T5Config, causal: bool) -> np.ndarray:
    """The bucket of each key-minus-query offset: one each nearby, and logarithmically wider further off."""
    count = config.num_buckets if causal else config.num_buckets // 2
    distance = np.maximum(-offsets, 0) if causal else np.abs(offsets)
    exact = count // 2
    growth = np.log(np.maximum(distance, 1) / exact) / np.log(config.max_distance / exact)
    far = exact + (growth * (count - exact) + 1e-9).astype(int)  # Powers of two fall on a bucket's edge.
    bucket = np.where(distance < exact, distance, np.minimum(far, count - 1))
    return bucket if causal else bucket + count * (offsets > 0)


class PositionBias(nnx.Module):
    """The learned bias that a stack's layers share."""

    def __init__(self, config: T5Config, causal: bool, rngs: nnx.Rngs) -> None:
        shape = (config.num_buckets, config.num_heads)
        self.embedding = nnx.Param(jax.random.normal(rngs.params(), shape) * config.emb_dim**-0.5)
        self.config = config
        self.causal = causal

    def by_offset(self, length: int) -> Float[Array, "heads 2*length"]:
        """For keys from `length - 1` before the query to `length` after it."""
        offsets = np.arange(1 - length, length + 1)
        return self.embedding[...][position_buckets(offsets, self.config, self.causal)].T

    def __call__(self, length: int) -> Float[Array, "1 heads length length"]:
        # Cutting the repeated vector into rows one shorter shifts each row by one. Unlike a lookup per pair
        # of positions, its gradient is a plain sum, with no scatter.
        repeated = jnp.tile(self.by_offset(length), length)[:, : length * (2 * length - 1)]
        return repeated.reshape(1, -1, length, 2 * length - 1)[..., length - 1 :]
