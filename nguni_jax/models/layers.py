"""The building blocks that every architecture shares."""

import dataclasses
from collections.abc import Callable
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

from nguni_jax.models.dropout import Dropout

Layer = TypeVar("Layer", bound=nnx.Module)
Remat = Literal["none", "minimal", "full"]


def _unchanged(x: Array) -> Array:
    return x


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compute:
    """How a forward pass is carried out. Up to rounding, none of this changes its result."""

    dtype: str = "float32"
    """Of matrix products. Weights, the residual stream, norms and softmax stay in float32."""
    remat: Remat = "none"
    """What the backward pass computes again: nothing, all but the projections, or whole layers."""
    fused_attention: bool = False
    place: Callable[[Array], Array] = _unchanged
    """Applied to activations, so that the caller can keep them sharded."""


def keep(x: Array) -> Array:
    """Marks a value as too dear to compute twice: `minimal` rematerialisation saves it."""
    return checkpoint_name(x, "kept")


def contract(subscripts: str, left: Array, right: Array) -> Array:
    """A matrix product that accumulates in float32. Accelerators would round float32 operands unless told not to."""
    precision = "highest" if left.dtype == jnp.float32 else None
    return jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=jnp.float32)


def _kernel_gradient(x: Array, upstream: Array) -> Array:
    return contract("ti,to->io", x, upstream)


def _kernel_gradient_on_cpu(x: Array, upstream: Array) -> Array:
    """XLA's bfloat16 kernel needs its left operand transposed in memory, so that is the narrower of the two."""
    if x.dtype == jnp.float32:
        return _kernel_gradient(x, upstream)
    if x.shape[1] > upstream.shape[1]:
        return _kernel_gradient_on_cpu(upstream, x).T
    by_rows = Layout((0, 1))
    return with_layout_constraint(contract("it,to->io", with_layout_constraint(x.T, by_rows), upstream), by_rows)


@jax.custom_vjp
def project(x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs outputs"]) -> Float[Array, "tokens outputs"]:
    """`x @ kernel` in the precision of `x`, with a float32 result and a float32 gradient for the kernel.

    The gradient is written out because JAX's own transposes the largest array, a sixth of a step on a CPU.
    """
    return contract("ti,io->to", x, kernel.astype(x.dtype))


def _project_backward(saved: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    x, kernel = saved
    upstream = upstream.astype(x.dtype)
    to_x = contract("to,io->ti", upstream, kernel.astype(x.dtype)).astype(x.dtype)
    return to_x, jax.lax.platform_dependent(x, upstream, cpu=_kernel_gradient_on_cpu, default=_kernel_gradient)


project.defvjp(lambda x, kernel: (project(x, kernel), (x, kernel)), _project_backward)


def apply_kernel(x: Array, kernel: Array, compute: Compute) -> Array:
    """Projects the last axis of `x`, giving float32."""
    projected = project(x.astype(compute.dtype).reshape(-1, x.shape[-1]), kernel)
    return compute.place(projected.reshape(*x.shape[:-1], -1))


class Dense(nnx.Module):
    """A projection without a bias."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, gain: float = 1.0) -> None:
        self.kernel = nnx.Param(jax.random.normal(rngs.params(), (inputs, outputs)) * gain * inputs**-0.5)

    def __call__(self, x: Float[Array, "*batch inputs"], compute: Compute) -> Float[Array, "*batch outputs"]:
        return keep(apply_kernel(x, self.kernel[...], compute).astype(compute.dtype))


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + self.epsilon) * self.scale[...]


def stack_layers(make_layer: Callable[[nnx.Rngs], Layer], count: int, rngs: nnx.Rngs) -> Layer:
    """One module whose every weight has a leading axis of `count` layers."""
    return jax.vmap(lambda key: make_layer(nnx.Rngs(key)))(jax.random.split(rngs.params(), count))


def scan_layers(
    apply: Callable[[Layer, Array, Dropout], Array], layers: Layer, x: Array, dropout: Dropout, compute: Compute
) -> Array:
    """Passes `x` through stacked layers in one compiled loop."""

    def one_layer(x: Array, numbered_layer: tuple[Array, Layer]) -> tuple[Array, None]:
        number, layer = numbered_layer
        return compute.place(apply(layer, x, dropout.at(number))), None

    body = one_layer
    if compute.remat != "none":
        kept = jax.checkpoint_policies.save_only_these_names("kept")
        body = jax.checkpoint(one_layer, prevent_cse=False, policy=kept if compute.remat == "minimal" else None)
    count = len(jax.tree.leaves(layers)[0])
    return jax.lax.scan(body, x, (jnp.arange(count), layers))[0]
