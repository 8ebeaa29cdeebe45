"""T5's decoder a token at a time, for several beams of each example.

Nothing is copied for a beam. All of an example's beams are queries on one memory, and on one cache that holds every
beam's keys, where a mask shows each only its own ancestors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nguni_jax.models.attention import MASKED, product
from nguni_jax.models.dropout import Dropout
from nguni_jax.models.layers import Compute, Dense, apply_kernel
from nguni_jax.models.t5 import T5, Attention, Layer

Heads = Float[Array, "batch heads length depth"]


class KeysAndValues(NamedTuple):
    keys: Heads
    values: Heads


Cache = list[KeysAndValues]
"""For each layer. Along the length, the beams of one position lie side by side."""


class Memory(NamedTuple):
    """The inputs, as each decoder layer sees them."""

    layers: Cache
    is_token: Bool[Array, "batch length"]


class StepDecoder:
    def __init__(self, model: T5, compute: Compute) -> None:
        self._model, self._compute = model, compute
        stacked = model.decoder.layers
        # Apart, since a scan inside the search's loop would copy out each layer's weights for every token.
        self._layers: list[Layer] = [
            jax.tree.map(lambda x, n=n: x[n], stacked) for n in range(len(jax.tree.leaves(stacked)[0]))
        ]
        self._output_kernel = model.output_kernel().astype(compute.dtype)

    def _heads(self, block: Attention, projection: Dense, x: Array) -> Heads:
        return block.heads(projection, x, self._compute).swapaxes(1, 2)

    def _keys_and_values(self, block: Attention, x: Array) -> KeysAndValues:
        return KeysAndValues(self._heads(block, block.key, x), self._heads(block, block.value, x))

    def read(self, inputs: Int[Array, "batch length"]) -> Memory:
        is_token = inputs > 0
        encoded = self._model.encoder(
            self._model.embedding[...][inputs], is_token, dropout=Dropout(), compute=self._compute
        )
        blocks = (layer.cross_attention for layer in self._layers)
        return Memory([self._keys_and_values(block, encoded) for block in blocks if block], is_token)

    def _attend(self, block: Attention, normed: Array, seen: KeysAndValues, bias: Array) -> Array:
        scores = product("bhqd,bhkd->bhqk", self._heads(block, block.query, normed), seen.keys) + bias
        attended = product("bhqk,bhkd->bhqd", jax.nn.softmax(scores), seen.values)
        return block.out(attended.swapaxes(1, 2).reshape(*normed.shape[:2], -1), self._compute)

    def step(
        self,
        tokens: Int[Array, "batch beams"],
        position: Array,
        ancestors: Int[Array, "batch beams length"],
        cache: Cache,
        memory: Memory,
    ) -> tuple[Float[Array, "batch beams vocabulary"], Cache]:
        """The logits that follow `tokens`. `ancestors` says which beam held each one's past, up to `position`."""
        batch, beams, length = ancestors.shape
        by_offset = self._model.decoder.position_bias.by_offset(length)
        by_position = jax.lax.dynamic_slice_in_dim(by_offset, length - 1 - position, length, axis=1)
        is_ancestor = ancestors[:, None, :, :, None] == jnp.arange(beams)
        own_bias = jnp.where(is_ancestor, by_position[:, None, :, None], MASKED).reshape(
            batch, -1, beams, length * beams
        )
        memory_bias = jnp.where(memory.is_token, 0, MASKED)[:, None, None]

        x, updated = self._model.embedding[...][tokens], []
        for layer, past, inputs in zip(self._layers, cache, memory.layers, strict=True):
            own, cross = layer.self_attention, layer.cross_attention
            assert cross is not None
            normed = own.norm(x)
            past = jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, position * beams, axis=2),
                past,
                self._keys_and_values(own, normed),
            )
            x += self._attend(own, normed, past, own_bias)
            x += self._attend(cross, cross.norm(x), inputs, memory_bias)
            x = layer.mlp(x, Dropout(), self._compute)
            updated.append(past)
        return apply_kernel(self._model.decoder.norm(x), self._output_kernel, self._compute), updated
