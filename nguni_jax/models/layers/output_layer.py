"""Applies an output layer a few positions at a time, so that the logits of a large vocabulary are never whole."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from nguni_jax.data.batches import round_up
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.products import apply_kernel
from nguni_jax.platform import sharding

_LOGITS_AT_ONCE = 1 << 27  # On each device. With fewer, adding up the kernel's gradient would take much of the time.

Loss = Callable[[Array, Array, Array], Array]
"""Sums the loss of some logits, given their labels and weights."""


def _in_chunks(arrays: tuple[Array, ...], classes: int, fewest: int = 1) -> tuple[Array, ...]:
    """Splits the positions of [row, position, ...] into [chunk, row, position, ...], so rows stay on their devices."""
    rows, length = arrays[0].shape[:2]
    count = min(length, max(fewest, math.ceil(rows / sharding.open_row_shards() * length * classes / _LOGITS_AT_ONCE)))

    def split(x: Array) -> Array:
        padded = jnp.pad(x, [(0, 0), (0, round_up(length, count) - length), *[(0, 0)] * (x.ndim - 2)])
        return padded.reshape(rows, count, -1, *x.shape[2:]).swapaxes(0, 1)

    return tuple(map(split, arrays))


def _joined(chunks: Array, length: int) -> Array:
    return chunks.swapaxes(0, 1).reshape(chunks.shape[1], -1, *chunks.shape[3:])[:, :length]


def log_probabilities(
    hidden: Float[Array, "batch length width"],
    kernel: Float[Array, "width vocabulary"],
    places: Int[Array, "batch labels"],
    labels: Int[Array, "batch labels"],
    compute: Compute,
) -> Float[Array, "batch labels"]:
    """Gives the log-probability of each label at its place. Labels at one place share its logits."""

    def normalisers(chunk: tuple[Array, ...]) -> Array:
        return jax.nn.logsumexp(apply_kernel(chunk[0], kernel, compute, to_float32=True), axis=-1)

    by_place = _joined(jax.lax.map(normalisers, _in_chunks((hidden,), kernel.shape[1])), hidden.shape[1])
    factors = jnp.take_along_axis(hidden, places[..., None], axis=1), kernel.T[labels]
    states, columns = (x.astype(compute.dtype).astype(jnp.float32) for x in factors)
    return jnp.sum(states * columns, axis=-1) - jnp.take_along_axis(by_place, places, axis=1)


def _chunk_loss(loss: Loss, compute: Compute, hidden: Array, kernel: Array, labels: Array, weights: Array) -> Array:
    return loss(apply_kernel(hidden, kernel, compute, to_float32=True), labels, weights)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def summed_loss(
    loss: Loss,
    compute: Compute,
    fewest_chunks: int,
    hidden: Float[Array, "batch length width"],
    kernel: Float[Array, "width vocabulary"],
    labels: Int[Array, "batch length"],
    weights: Int[Array, "batch length"],
) -> Array:
    """Gives the `loss` of `hidden @ kernel`. Training passes over any chunk in which nothing has weight.

    Each chunk's gradients are taken while its logits are at hand, so those are neither stored nor computed twice.
    """
    chunks = _in_chunks((hidden, labels, weights), kernel.shape[1], fewest_chunks)
    return jax.lax.map(lambda x: _chunk_loss(loss, compute, x[0], kernel, *x[1:]), chunks).sum()


def _forward(loss: Loss, compute: Compute, fewest_chunks: int, *arguments: Any) -> tuple[Array, tuple]:
    hidden, kernel, labels, weights = (argument.value for argument in arguments)
    is_trained = arguments[1].perturbed
    differentiate = jax.value_and_grad(functools.partial(_chunk_loss, loss, compute), (0, 1) if is_trained else (0,))

    def add(sums: tuple, chunk: tuple[Array, ...]) -> tuple[tuple, Array]:
        value, (to_hidden, *to_kernel) = differentiate(chunk[0], kernel, *chunk[1:])
        return jax.tree.map(jnp.add, sums, (value, to_kernel)), to_hidden

    def add_unless_empty(sums: tuple, chunk: tuple[Array, ...]) -> tuple[tuple, Array]:
        return jax.lax.cond(chunk[2].any(), add, lambda sums, chunk: (sums, jnp.zeros_like(chunk[0])), sums, chunk)

    zeros = jnp.zeros(()), [jnp.zeros_like(kernel)] if is_trained else []
    chunks = _in_chunks((hidden, labels, weights), kernel.shape[1], fewest_chunks)
    (value, to_kernel), to_hidden = jax.lax.scan(add_unless_empty if fewest_chunks > 1 else add, zeros, chunks)
    return value, (_joined(to_hidden, hidden.shape[1]), to_kernel[0] if is_trained else None)


def _backward(loss: Loss, compute: Compute, fewest_chunks: int, gradients: tuple, upstream: Array) -> tuple:
    return *jax.tree.map(lambda x: (x * upstream).astype(x.dtype), gradients), None, None


summed_loss.defvjp(_forward, _backward, symbolic_zeros=True)
