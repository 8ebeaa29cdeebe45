"""Runs the decoder of any encoder-decoder in a search. Its layers attend to their own past and then to the inputs."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nguni_jax.models.layers.attention import View
from nguni_jax.models.layers.beam_cache import Cache, CacheSlot, KeysAndValues, Memory
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.masks import Mask
from nguni_jax.models.layers.stepping import SteppingWeights


def encoded_memory(weights: SteppingWeights, encoded: Array, is_token: Bool[Array, "batch length"]) -> Memory:
    """Projects the encoder's output once for each layer's `cross_attention`."""
    projected = (layer.cross_attention.keys_and_values(encoded, weights.compute) for layer in weights.layers)
    return Memory([KeysAndValues.of(keys, values) for keys, values in projected], is_token)


def step_through(
    weights: SteppingWeights,
    x: Float[Array, "batch beams width"],
    position: Array,
    bias: Array,
    cache: Cache,
    memory: Memory,
) -> tuple[Float[Array, "batch beams width"], Cache]:
    """Passes one token of each beam through the layers, and adds it to the cache."""
    slots, memory_mask = (
        [CacheSlot(past, position) for past in cache],
        Mask(jnp.ones(x.shape[:2], bool), memory.is_token),
    )
    for layer, slot, inputs in zip(weights.layers, slots, memory.layers, strict=True):
        x = layer(x, View(Mask(), bias, slot=slot), View(memory_mask, memory=inputs), Dropout(), weights.compute)
    return x, [slot.contents for slot in slots]
