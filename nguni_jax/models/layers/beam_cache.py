"""Holds the keys and values that a search has computed so far.

Nothing is copied for a beam. All of an example's beams are queries on one memory, and on one cache that holds every
beam's keys, where a bias shows each only its own ancestors.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nguni_jax.models.layers.masks import MASKED


class KeysAndValues(NamedTuple):
    """One layer's keys and values, with the heads first so that a step reads each head's in one stretch."""

    keys: Float[Array, "batch heads length depth"]
    values: Float[Array, "batch heads length depth"]

    @classmethod
    def of(cls, keys: Float[Array, "batch length heads depth"], values: Array) -> Self:
        return cls(keys.swapaxes(1, 2), values.swapaxes(1, 2))

    def by_position(self) -> tuple[Array, Array]:
        """Gives them as attention takes them."""
        return self.keys.swapaxes(1, 2), self.values.swapaxes(1, 2)


Cache = list[KeysAndValues]
"""For each layer. Along the length, the beams of one position lie side by side."""


class Memory(NamedTuple):
    """The inputs, as each layer of a decoder sees them. A model with no encoder has them at the start of its cache."""

    layers: Cache
    is_token: Bool[Array, "batch length"]


class CacheSlot:
    """The place in one layer's cache that a step fills."""

    def __init__(self, past: KeysAndValues, position: Array, prompt_length: int = 0) -> None:
        self.contents, self._position, self._prompt_length = past, position, prompt_length

    def fill(self, keys: Float[Array, "batch beams heads depth"], values: Array) -> tuple[Array, Array]:
        """Stores the step's keys and values, and gives all that the layer now holds."""
        start = self._prompt_length + self._position * keys.shape[1]
        self.contents = jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, axis=2),
            self.contents,
            KeysAndValues.of(keys, values),
        )
        return self.contents.by_position()


class EndSlot:
    """The place after one layer's past, if it has one. A past of one row serves all rows."""

    def __init__(self, past: KeysAndValues | None) -> None:
        self._past = past

    def fill(self, keys: Float[Array, "batch length heads depth"], values: Array) -> tuple[Array, Array]:
        """Keeps the new keys and values as `contents`, and gives them after the past."""
        self.contents = KeysAndValues.of(keys, values)
        if self._past is None:
            return keys, values
        return jax.tree.map(
            lambda old, new: jnp.concatenate([jnp.broadcast_to(old, (len(new), *old.shape[1:])), new], axis=2),
            self._past,
            self.contents,
        ).by_position()


Slot = CacheSlot | EndSlot


def ancestors_bias(
    ancestors: Int[Array, "batch beams length"], position: Array, by_position: Float[Array, "#heads length"]
) -> Float[Array, "batch #heads beams length*beams"]:
    """Gives each beam the bias `by_position` on its own past, and hides the rest of the cache from it."""
    batch, beams, length = ancestors.shape
    is_past = jnp.arange(length)[:, None] <= position
    is_ancestor = (ancestors[:, None, :, :, None] == jnp.arange(beams)) & is_past
    return jnp.where(is_ancestor, by_position[:, None, :, None], MASKED).reshape(batch, -1, beams, length * beams)
