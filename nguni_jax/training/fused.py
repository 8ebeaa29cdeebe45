"""Decides whether a run uses a fused attention kernel, by checking it against the reference on the device itself."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from nguni_jax.data.batches import Batch
from nguni_jax.models.layers.attention import attend
from nguni_jax.models.layers.compute import AttentionKernel, Compute
from nguni_jax.models.layers.fused_attention import Cudnn, Splash
from nguni_jax.models.layers.masks import Mask
from nguni_jax.platform import console, devices, hosts, sharding
from nguni_jax.platform.errors import first_line
from nguni_jax.training.step import Trainer

TOLERANCE = 0.03  # A few roundings to bfloat16. A wrong or missing gradient is off by about 1.
_KERNELS: dict[str, AttentionKernel] = {"gpu": Cudnn(), "tpu": Splash()}
_ROWS_ON_A_DEVICE = 2


class Call(NamedTuple):
    """The shape of one use of attention."""

    queries: int
    keys: int
    heads: int
    depth: int
    has_bias: bool = False
    has_segments: bool = False
    causal: bool = False


class _Recorder:
    """Stands in for a kernel while a model is traced, and notes the calls that the kernel would take."""

    name = "recorder"

    def __init__(self, kernel: AttentionKernel) -> None:
        self.suits = kernel.suits
        self.calls: list[Call] = []

    def attend(
        self, query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array | None, mask: Mask
    ) -> jax.Array:
        _, queries, heads, depth = query.shape
        has_segments = mask.query_segments is not None
        self.calls.append(Call(queries, key.shape[1], heads, depth, bias is not None, has_segments, mask.causal))
        return query


def _calls_taken(kernel: AttentionKernel, trainer: Trainer, batch: Batch) -> tuple[Call, ...]:
    recorder = _Recorder(kernel)
    trainer.computing(attention_kernel=recorder).trace_loss(batch)
    return tuple(dict.fromkeys(recorder.calls))


def _random_inputs(call: Call, mesh: Mesh, dtype: str) -> tuple:
    """Draws a query, key, value and bias, a gradient for the result, and a mask of two examples and some padding."""
    random, rows = np.random.default_rng(0), _ROWS_ON_A_DEVICE * sharding.row_shards(mesh)

    def heads(length: int) -> np.ndarray:
        return (random.standard_normal((rows, length, call.heads, call.depth)) * call.depth**-0.25).astype(dtype)

    def segments(length: int) -> np.ndarray:
        return np.tile(np.select([np.arange(length) < length * share for share in (0.3, 0.9)], [1, 2]), (rows, 1))

    mask, upstream = Mask(causal=call.causal), heads(call.queries)
    if call.has_segments:
        mask = Mask(segments(call.queries), segments(call.keys), causal=call.causal)
        upstream[mask.query_segments == 0] = 0
    by_row = heads(call.queries), heads(call.keys), heads(call.keys), upstream, mask
    bias = random.standard_normal((1, call.heads, call.queries, call.keys), np.float32) if call.has_bias else None
    return *sharding.put(by_row, sharding.by_row(mesh)), bias


@functools.cache
def attention_error(kernel: AttentionKernel, calls: tuple[Call, ...], mesh: Mesh, dtype: str) -> float:
    """Gives the kernel's worst relative error in the result and in each gradient, the bias's included."""

    def results(compute: Compute, inputs: tuple) -> list[jax.Array]:
        query, key, value, upstream, mask, bias = inputs
        result, backward = jax.vjp(
            lambda *x: attend(*x[:3], bias=x[3], mask=mask, compute=compute), query, key, value, bias
        )
        # No gradient comes back to a query of padding, whose result may be anything.
        return [x.astype(jnp.float32) for x in (result * (upstream != 0), *backward(upstream)) if x is not None]

    def worst_error(inputs_of_calls: list[tuple]) -> jax.Array:
        errors = []
        with sharding.tracing_on(mesh):
            for inputs in inputs_of_calls:
                pairs = zip(results(Compute(attention_kernel=kernel), inputs), results(Compute(), inputs), strict=True)
                errors += [jnp.linalg.norm(found - right) / (jnp.linalg.norm(right) + 1e-6) for found, right in pairs]
        return jnp.stack(errors).max()

    compiled = jax.jit(worst_error, compiler_options=devices.compiler_options(mesh))
    return float(compiled([_random_inputs(call, mesh, dtype) for call in calls]))


def choose_kernel(trainer: Trainer, batch: Batch, *, check: bool) -> AttentionKernel | None:
    """Gives the device's kernel if the model has a use for it, unless `check` finds that it fails or is wrong."""
    kernel = _KERNELS.get(sharding.platform(trainer.mesh))
    if kernel is None or devices.predates_ampere(trainer.mesh.devices.flat[0]):
        return None
    if not (calls := _calls_taken(kernel, trainer, batch)):
        return None
    if not check:
        return kernel
    try:
        error = attention_error(kernel, calls, trainer.mesh, trainer.compute.dtype)
        fault = "" if error <= TOLERANCE else f"differs from it by {error:.1%} on this device"
    except Exception as refusal:  # The kinds vary with the device, the shapes and the library's version.
        fault = f"cannot run this model here: {first_line(refusal)}"
    if fault := max(hosts.gather(fault)):
        console.say(f"Using plain attention, since {kernel.name} attention {fault}.")
        return None
    return kernel
