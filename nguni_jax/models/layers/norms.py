"""Normalises hidden states, in float32."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from nguni_jax.models.layers.compute import Compute, keep


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def normalise(x: Float[Array, "*batch width"], scale: Array, epsilon: float, dtype: str) -> Array:
    """Divides `x` by its root mean square and multiplies it by `scale`, in float32.

    The backward pass reads only the normalised values, saved as `dtype`, and never the float32 residual stream.
    """
    return _normalise_forward(x, scale, epsilon, dtype)[0]


def _normalise_forward(x: Array, scale: Array, epsilon: float, dtype: str) -> tuple[Array, tuple]:
    factor = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
    unit = x * factor
    return unit * scale, (keep(unit.astype(dtype)), keep(factor), scale)


def _normalise_backward(epsilon: float, dtype: str, saved: tuple, upstream: Array) -> tuple[Array, Array]:
    unit, factor, scale = saved
    to_unit = upstream * scale
    to_x = factor * (to_unit - unit * jnp.mean(to_unit * unit, axis=-1, keepdims=True))
    return to_x, jnp.sum(upstream * unit, axis=range(unit.ndim - 1))


normalise.defvjp(_normalise_forward, _normalise_backward)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float, *, stores_less_one: bool = False) -> None:
        self.scale = nnx.Param(jnp.zeros(width) if stores_less_one else jnp.ones(width))
        self.epsilon, self.stores_less_one = epsilon, stores_less_one

    def in_float32(self, x: Float[Array, "*batch width"], compute: Compute) -> Float[Array, "*batch width"]:
        scale = self.scale[...] + 1 if self.stores_less_one else self.scale[...]
        return normalise(x.astype(jnp.float32), scale, self.epsilon, compute.dtype)

    def __call__(self, x: Float[Array, "*batch width"], compute: Compute) -> Float[Array, "*batch width"]:
        """Gives a result of the compute type, since only projections read it."""
        return self.in_float32(x, compute).astype(compute.dtype)


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch width"], compute: Compute) -> Float[Array, "*batch width"]:
        centred = x - x.mean(axis=-1, keepdims=True)
        return normalise(centred, self.scale[...], self.epsilon, compute.dtype) + self.bias[...]
