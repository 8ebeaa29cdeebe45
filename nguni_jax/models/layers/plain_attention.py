"""Attention in plain XLA: the reference for every fused kernel, and what runs where there is none."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from nguni_jax.models.layers.compute import keep
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.masks import Mask
from nguni_jax.models.layers.products import contract


@jax.custom_vjp
def attend(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch keys heads depth"],
    value: Float[Array, "batch keys heads depth"],
    bias: Float[Array, "#batch heads queries keys"] | None,
    mask: Mask,
    dropout: Dropout,
) -> Float[Array, "batch queries heads depth"]:
    """Attends with unscaled scores, and applies `dropout` to each weight.

    As in FlashAttention, the backward pass rebuilds the weights from each query's largest score and total,
    so nothing of size queries x keys is stored.
    """
    return _forward(query, key, value, bias, mask, dropout)[0]


def _product(subscripts: str, left: Array, right: Array) -> Array:
    """Multiplies in the narrower of the two precisions."""

    def in_precision(dtype: jnp.dtype) -> Callable[[Array, Array], Array]:
        return lambda left, right: contract(subscripts, left.astype(dtype), right.astype(dtype))

    narrower = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
    # JAX 0.10 compiles some batched bfloat16 products for the CPU and then cannot run them.
    return jax.lax.platform_dependent(
        left, right, cpu=in_precision(jnp.dtype("float32")), default=in_precision(narrower)
    )


def _scores(query: Array, key: Array, bias: Array | None, mask: Mask) -> Array:
    scores = _product("bqhd,bkhd->bhqk", query, key)
    return mask.hide(scores if bias is None else scores + bias)


def _forward(
    query: Array, key: Array, value: Array, bias: Array | None, mask: Mask, dropout: Dropout
) -> tuple[Array, tuple]:
    scores = _scores(query, key, bias, mask)
    largest = scores.max(axis=-1, keepdims=True)
    weights = jnp.exp(scores - largest)
    total = weights.sum(axis=-1, keepdims=True)
    attended = _product("bhqk,bkhd->bhqd", dropout(weights), value) / total
    attended = keep(attended.swapaxes(1, 2).astype(value.dtype))
    return attended, (query, key, value, bias, mask, dropout, attended, keep(largest), keep(total))


def _sum_over_queries(heads: Array, weights: Array) -> Array:
    """Sums the weighted queries for each key. The heads are transposed, since the weights are far larger."""
    return _product("bhdq,bhqk->bhdk", heads.transpose(0, 2, 3, 1), weights).transpose(0, 3, 1, 2)


def _backward(saved: tuple, upstream: Array) -> tuple[Array | None, ...]:
    query, key, value, bias, mask, dropout, attended, largest, total = saved
    dtype = value.dtype
    weights = jnp.exp(_scores(query, key, bias, mask) - largest) * (1 / total)
    to_value = _sum_over_queries(upstream, dropout(weights))
    to_weights = dropout(_product("bqhd,bkhd->bhqk", upstream, value))
    mean = jnp.sum(upstream.astype(jnp.float32) * attended, axis=-1).swapaxes(1, 2)[..., None]
    to_scores = weights * (to_weights - mean)
    to_query = _product("bhqk,bkhd->bqhd", to_scores, key)
    to_key = _sum_over_queries(query, to_scores)
    to_bias = None if bias is None else to_scores.reshape(-1, *bias.shape).sum(axis=0)
    return to_query.astype(dtype), to_key.astype(dtype), to_value.astype(dtype), to_bias, None, None


attend.defvjp(_forward, _backward)
