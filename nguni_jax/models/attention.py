"""Attention over projected heads, and the masks of packed rows."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nguni_jax.models.dropout import Dropout
from nguni_jax.models.layers import contract, keep

# Finite, so that a padding query with nothing to attend to gives numbers and not NaN.
MASKED = -1e30


def same_segment(
    queries: Int[Array, "batch queries"] | None, keys: Int[Array, "batch keys"] | None
) -> Bool[Array, "batch 1 queries keys"] | None:
    """Lets a token see only its own example. Rows that one example fills need no segments and no mask."""
    if queries is None or keys is None:
        return None
    return queries[:, None, :, None] == keys[:, None, None, :]


@jax.custom_vjp
def attend(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch keys heads depth"],
    value: Float[Array, "batch keys heads depth"],
    bias: Float[Array, "heads queries keys"] | None,
    mask: Bool[Array, "batch 1 queries keys"] | None,
    dropout: Dropout,
) -> Float[Array, "batch queries heads depth"]:
    """Attention in plain XLA, with unscaled scores.

    As in FlashAttention, the backward pass rebuilds the weights from each query's largest score and total,
    so nothing of size queries x keys is stored.
    """
    return _forward(query, key, value, bias, mask, dropout)[0]


def product(subscripts: str, left: Array, right: Array) -> Array:
    """In the narrower of the two precisions."""

    def in_precision(dtype: jnp.dtype) -> Callable[[Array, Array], Array]:
        return lambda left, right: contract(subscripts, left.astype(dtype), right.astype(dtype))

    narrower = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
    # JAX 0.10 compiles some batched bfloat16 products for the CPU and then cannot run them.
    return jax.lax.platform_dependent(
        left, right, cpu=in_precision(jnp.dtype("float32")), default=in_precision(narrower)
    )


def _scores(query: Array, key: Array, bias: Array | None, mask: Array | None) -> Array:
    scores = product("bqhd,bkhd->bhqk", query, key)
    scores = scores if bias is None else scores + bias
    return scores if mask is None else scores + jnp.where(mask, 0, MASKED)


def _forward(
    query: Array, key: Array, value: Array, bias: Array | None, mask: Array | None, dropout: Dropout
) -> tuple[Array, tuple]:
    scores = _scores(query, key, bias, mask)
    largest = scores.max(axis=-1, keepdims=True)
    weights = jnp.exp(scores - largest)
    total = weights.sum(axis=-1, keepdims=True)
    attended = product("bhqk,bkhd->bhqd", dropout(weights), value) / total
    attended = keep(attended.swapaxes(1, 2).astype(value.dtype))
    return attended, (query, key, value, bias, mask, dropout, attended, keep(largest), keep(total))


def _sum_over_queries(heads: Array, weights: Array) -> Array:
    """For each key. The heads are transposed, since the weights are far larger."""
    return product("bhdq,bhqk->bhdk", heads.transpose(0, 2, 3, 1), weights).transpose(0, 3, 1, 2)


def _backward(saved: tuple, upstream: Array) -> tuple[Array | None, ...]:
    query, key, value, bias, mask, dropout, attended, largest, total = saved
    dtype = value.dtype
    weights = jnp.exp(_scores(query, key, bias, mask) - largest) * (1 / total)
    to_value = _sum_over_queries(upstream, dropout(weights))
    to_weights = dropout(product("bqhd,bkhd->bhqk", upstream, value))
    mean = jnp.sum(upstream.astype(jnp.float32) * attended, axis=-1).swapaxes(1, 2)[..., None]
    to_scores = weights * (to_weights - mean)
    to_query = product("bhqk,bkhd->bqhd", to_scores, key)
    to_key = _sum_over_queries(query, to_scores)
    to_bias = None if bias is None else to_scores.sum(axis=0)
    return to_query.astype(dtype), to_key.astype(dtype), to_value.astype(dtype), to_bias, None, None


attend.defvjp(_forward, _backward)


def attend_fused(
    query: Array, key: Array, value: Array, bias: Array, implementation: Literal["cudnn", "xla"] = "cudnn"
) -> Array:
    """The same in one cuDNN kernel, for rows with no mask and no dropout."""
    bias = bias[None].astype(query.dtype)
    return keep(jax.nn.dot_product_attention(query, key, value, bias, scale=1.0, implementation=implementation))
