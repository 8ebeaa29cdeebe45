"""The one attention function, which every model calls in training and in decoding."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from nguni_jax.models.layers import plain_attention
from nguni_jax.models.layers.beam_cache import KeysAndValues, Slot
from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.masks import Mask
from nguni_jax.platform import sharding

_LONG_ROW = 512


def attend(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch keys key_heads depth"],
    value: Float[Array, "batch keys key_heads depth"],
    *,
    bias: Float[Array, "#batch #heads queries keys"] | None = None,
    mask: Mask = Mask(),
    dropout: Dropout = Dropout(),
    compute: Compute = Compute(),
) -> Float[Array, "batch queries heads depth"]:
    """Averages the values for each query, weighted by the softmax of its unscaled scores plus `bias`.

    Neighbouring heads may share one head of keys and values. It runs in `compute.attention_kernel` where that suits
    the call, and otherwise in plain XLA.
    """
    if dropout.shares_attention_masks:
        # Dropping a key's weight for all of a head's queries equals dropping its value, which needs no kernel's help.
        value, dropout = dropout(value, shared_by_last_axis=True), Dropout()
    query, key, value = keep(query), keep(key), keep(value)
    if (group := query.shape[2] // key.shape[2]) > 1:
        if bias is not None and bias.shape[1] == 1 and mask.query_segments is None and not mask.causal:
            return _attend_by_group(query, key, value, bias, dropout)
        key, value = jnp.repeat(key, group, axis=2), jnp.repeat(value, group, axis=2)
    kernel = compute.attention_kernel
    if kernel and not dropout.rate and mask.window is None and kernel.suits(query, key, bias):
        return sharding.by_row_and_head(kernel.attend, query, key, value, bias, mask)
    if mask.causal and bias is None and not dropout.rate and key.shape[1] == query.shape[1] >= _LONG_ROW:
        return _attend_in_parts(query, key, value, mask)
    return plain_attention.attend(query, key, value, bias, mask, dropout)


def _attend_in_parts(query: Array, key: Array, value: Array, mask: Mask) -> Array:
    """Gives each quarter of a causal row only the keys up to its own end, which saves three eighths of the scores."""
    parts = []
    for start, end in itertools.pairwise(query.shape[1] * quarter // 4 for quarter in range(5)):
        seen = key[:, :end], value[:, :end]
        parts.append(plain_attention.attend(query[:, start:end], *seen, None, mask.up_to(start, end), Dropout()))
    return jnp.concatenate(parts, axis=1)


def _attend_by_group(query: Array, key: Array, value: Array, bias: Array, dropout: Dropout) -> Array:
    """Treats the heads that share their keys as further queries of one head, so that a cache is never copied."""
    (batch, queries, heads, depth), key_heads = query.shape, key.shape[2]
    folded = query.reshape(batch, queries, key_heads, -1, depth).swapaxes(2, 3).reshape(batch, -1, key_heads, depth)
    attended = plain_attention.attend(folded, key, value, jnp.repeat(bias, heads // key_heads, axis=2), Mask(), dropout)
    return attended.reshape(batch, queries, -1, key_heads, depth).swapaxes(2, 3).reshape(query.shape)


class View(NamedTuple):
    """What an attention block looks at. With it, the same block runs a whole sequence or one token of a search."""

    mask: Mask
    bias: Array | None = None
    memory: Array | KeysAndValues | None = None
    """The encoder's output, or in a search its keys and values. Without it the block attends to its own input."""
    slot: Slot | None = None

    def attend(
        self,
        query: Float[Array, "batch length heads depth"],
        own_input: Float[Array, "batch length width"],
        keys_and_values: Callable[[Array, Compute], tuple[Array, Array]],
        dropout: Dropout,
        compute: Compute,
    ) -> Float[Array, "batch length heads*depth"]:
        """Attends to whatever is in view. `keys_and_values` projects hidden states that are not already so."""
        if isinstance(self.memory, KeysAndValues):
            key, value = self.memory.by_position()
        else:
            key, value = keys_and_values(own_input if self.memory is None else self.memory, compute)
        if self.slot:
            key, value = self.slot.fill(key, value)
        attended = attend(query, key, value, bias=self.bias, mask=self.mask, dropout=dropout, compute=compute)
        return attended.reshape(*query.shape[:2], -1)
