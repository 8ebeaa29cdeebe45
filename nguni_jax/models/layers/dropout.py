"""Dropout whose mask is a hash of the row's key and the element's position.

The hash is a few integer operations that fuse into the neighbouring arithmetic, where JAX's generators
cost about a seventh of a step. Each row has a key of its own, so its masks do not depend on which device
or microbatch it lands in.
"""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32


def _hash(counter: Array, first_key: Array, second_key: Array) -> Array:
    """Two xorshift-multiply rounds, with the constants of the public-domain `lowbias32` hash."""
    bits = counter + first_key
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    bits = bits ^ second_key
    bits = (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)
    return bits ^ (bits >> 16)


def row_keys(seed: int, step: int, rows: int) -> UInt32[np.ndarray, "rows 2"]:
    """The dropout keys of a step's rows."""
    return np.random.SeedSequence([seed, step]).generate_state(2 * rows).reshape(rows, 2)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dropout:
    """Drops elements at `rate`. Every use takes its own `site`, since equal sites give equal masks."""

    rate: float = dataclasses.field(default=0.0, metadata={"static": True})
    keys: UInt32[Array, "batch 2"] | None = None
    shares_attention_masks: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether all of a head's queries drop the same keys, as in T5X. In Transformers each drops its own."""

    def at(self, site: int | Array) -> Self:
        """An independent dropout for a numbered part of the network."""
        if self.keys is None:
            return self
        counter = jnp.asarray(site, jnp.uint32)
        return dataclasses.replace(self, keys=_hash(counter, self.keys, self.keys[:, ::-1]))

    def __call__(self, x: Float[Array, "batch ..."], shared_by_last_axis: bool = False) -> Float[Array, "batch ..."]:
        if not self.rate:
            return x
        assert self.keys is not None, "dropout needs keys"
        shape = (*x.shape[1:-1], 1) if shared_by_last_axis else x.shape[1:]
        position = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        first_key, second_key = self.keys.T.reshape(2, -1, *[1] * position.ndim)
        keep = _hash(position, first_key, second_key) >= np.uint32(self.rate * 2**32)
        # In bfloat16 the factor itself would round, and so bias every result.
        return (x * (keep * np.float32(1 / (1 - self.rate)))).astype(x.dtype)
