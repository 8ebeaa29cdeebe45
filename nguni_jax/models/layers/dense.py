"""The projection that every architecture is built from, and so the one place where LoRA attaches."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.products import apply_kernel

Split = Literal["inputs", "outputs"]


class LowRank(nnx.Module):
    """LoRA's addition to a kernel, which is `scale * down @ up`."""

    def __init__(self, kernel_shape: tuple[int, ...], rank: int, scale: float) -> None:
        *layers, inputs, outputs = kernel_shape
        self.down = nnx.Param(jnp.zeros((*layers, inputs, rank)))
        self.up = nnx.Param(jnp.zeros((*layers, rank, outputs)))
        self.scale = scale

    def __call__(self, x: Float[Array, "*batch inputs"], compute: Compute) -> Float[Array, "*batch outputs"]:
        return apply_kernel(keep(apply_kernel(x, self.down[...], compute)), self.scale * self.up[...], compute)


class Dense(nnx.Module):
    """Projects the last axis of its input.

    `split` is the side that tensor parallelism divides. If a block's first projections split their outputs and its
    last its inputs, the block needs one sum and no gather.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rngs: nnx.Rngs,
        *,
        deviation: float | None = None,
        has_bias: bool = False,
        split: Split | None = None,
    ) -> None:
        kernel = jax.random.normal(rngs.params(), (inputs, outputs)) * (deviation or inputs**-0.5)
        self.kernel = nnx.Param(kernel, tensor_axis={"inputs": -2, "outputs": -1, None: None}[split])
        self.bias = nnx.Param(jnp.zeros(outputs)) if has_bias else None
        self.lora: LowRank | None = nnx.data(None)

    def __call__(
        self, x: Float[Array, "*batch inputs"], compute: Compute, *, to_float32: bool = False
    ) -> Float[Array, "*batch outputs"]:
        projected = apply_kernel(x, self.kernel[...], compute, to_float32=to_float32)
        if self.lora is not None:
            projected += self.lora(x, compute)
        return projected if self.bias is None else (projected + self.bias[...]).astype(projected.dtype)


def look_up(embedding: nnx.Param, ids: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
    """Gives rows of an embedding in float32, which a frozen one is not stored in."""
    return embedding[...][ids].astype(jnp.float32)
