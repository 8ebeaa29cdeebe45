"""Multiplies matrices in the precision and layout that suit the device."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

from nguni_jax.models.layers.compute import Compute
from nguni_jax.platform import sharding

_FEW_TOKENS = 64


def contract(subscripts: str, left: Array, right: Array, dtype: Any = jnp.float32) -> Array:
    """Multiplies matrices, accumulating in float32, and gives the result as `dtype`."""
    precision = "highest" if left.dtype == jnp.float32 else None  # Accelerators would otherwise round float32.

    def multiply(result: Any, left: Array, right: Array) -> Array:
        return jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=result).astype(dtype)

    if dtype == jnp.float32:
        return multiply(dtype, left, right)
    # An accelerator rounds as it writes, in half the bytes. The CPU's fast kernels write only float32.
    return jax.lax.platform_dependent(
        left, right, cpu=functools.partial(multiply, jnp.float32), default=functools.partial(multiply, dtype)
    )


def _by_rows(matrix: Array) -> Array:
    """Makes a matrix lie in memory row by row, where XLA would otherwise fold a transposition into its neighbour."""
    return with_layout_constraint(matrix, Layout((0, 1)))


def _kernel_gradient(x: Array, upstream: Array) -> Array:
    return contract("ti,to->io", x, upstream)


def _kernel_gradient_on_cpu(x: Array, upstream: Array) -> Array:
    """XLA's bfloat16 kernel needs its left operand transposed in memory, so that is the narrower of the two."""
    if x.dtype == jnp.float32 or sharding.is_split():  # XLA gathers whole whatever is given a layout.
        return _kernel_gradient(x, upstream)
    if x.shape[1] > upstream.shape[1]:
        return _kernel_gradient_on_cpu(upstream, x).T
    return _by_rows(contract("it,to->io", _by_rows(x.T), upstream))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def project(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs outputs"], dtype: Any = jnp.float32
) -> Float[Array, "tokens outputs"]:
    """Computes `x @ kernel` in the precision of `x`, with a result of `dtype` and a float32 gradient for the kernel.

    The gradient is written out because JAX's own transposes the largest array, a sixth of a step on a CPU.
    """
    return contract("ti,io->to", x, kernel.astype(x.dtype), dtype)


def _project_backward(dtype: Any, saved: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    x, kernel = saved
    upstream = upstream.astype(x.dtype)
    to_x = contract("to,io->ti", upstream, kernel.astype(x.dtype), x.dtype)
    return to_x, jax.lax.platform_dependent(x, upstream, cpu=_kernel_gradient_on_cpu, default=_kernel_gradient)


project.defvjp(lambda x, kernel, dtype: (project(x, kernel, dtype), (x, kernel)), _project_backward)


def _project_by_transposed(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "outputs inputs"], dtype: Any
) -> Float[Array, "tokens outputs"]:
    def as_usual(x: Array, kernel: Array) -> Array:
        return contract("ti,oi->to", x, kernel, dtype)

    def kernel_first(x: Array, kernel: Array) -> Array:
        # XLA's CPU backend repacks its right operand at every call, which for few tokens is half of the time.
        return _by_rows(contract("oi,it->ot", kernel, _by_rows(x.T), dtype)).T

    on_cpu = kernel_first if x.dtype == jnp.float32 and len(x) <= _FEW_TOKENS else as_usual
    return jax.lax.platform_dependent(x, kernel.astype(x.dtype), cpu=on_cpu, default=as_usual)


def apply_kernel(x: Array, kernel: Array, compute: Compute, *, to_float32: bool = False) -> Array:
    """Projects the last axis of `x`. The result has the compute type, unless it is wanted in float32."""
    dtype = jnp.dtype("float32" if to_float32 else compute.dtype)
    multiply = _project_by_transposed if compute.kernels_are_transposed else project
    projected = multiply(x.astype(compute.dtype).reshape(-1, x.shape[-1]), kernel, dtype)
    return sharding.keep_by_row(projected.reshape(*x.shape[:-1], -1))
