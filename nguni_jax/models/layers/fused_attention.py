"""Libraries' attention kernels, which never write the scores to the device's memory."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from nguni_jax.models.layers.compute import KEPT
from nguni_jax.models.layers.masks import Mask

_CUDNN_ALIGNMENT = 8
_TPU_LANES = 128
_TPU_BLOCKS = (512, 256, _TPU_LANES)


def _aligned(x: Array, axis: int, fill: bool = False) -> Array:
    """Lengthens one axis to a multiple that suits cuDNN."""
    extra = -x.shape[axis] % _CUDNN_ALIGNMENT
    return jnp.pad(x, [(0, extra if n == axis else 0) for n in range(x.ndim)], constant_values=fill)


@dataclasses.dataclass(frozen=True)
class Cudnn:
    """cuDNN's flash attention, for NVIDIA GPUs from Ampere onward."""

    name = "cuDNN"
    implementation: Literal["cudnn", "xla"] = "cudnn"
    """With `xla`, JAX computes the same call on any device."""

    def suits(self, query: Array, key: Array, bias: Array | None) -> bool:
        depth = query.shape[-1]
        return query.dtype == jnp.bfloat16 and depth <= 128 and depth % _CUDNN_ALIGNMENT == 0

    def attend(self, query: Array, key: Array, value: Array, bias: Array | None, mask: Mask) -> Array:
        queries, keys = query.shape[1], key.shape[1]
        visible = mask.same_segment()
        if visible is not None:
            assert mask.query_segments is not None
            visible |= mask.query_segments[:, None, :, None] == 0  # A query that saw nothing could give NaN.
        elif keys % _CUDNN_ALIGNMENT:
            visible = jnp.ones((1, 1, queries, keys), bool)
        # cuDNN refuses odd lengths. The added keys are hidden, and the added queries' results are dropped.
        query, key, value = (_aligned(x, axis=1) for x in (query, key, value))
        if visible is not None:
            visible = _aligned(_aligned(visible, axis=2, fill=True), axis=3, fill=False)
        if bias is not None:
            bias = _aligned(_aligned(bias.astype(query.dtype), axis=2), axis=3)
        attended = jax.nn.dot_product_attention(
            query, key, value, bias, visible, scale=1.0, is_causal=mask.causal, implementation=self.implementation
        )
        return attended[:, :queries]


@dataclasses.dataclass(frozen=True)
class Splash:
    """JAX's splash attention, for TPUs. It takes no bias."""

    name = "splash"
    interpret: bool = False
    """Whether to run it in Pallas's interpreter, which works on any device."""

    def suits(self, query: Array, key: Array, bias: Array | None) -> bool:
        length = query.shape[1]
        return bias is None and key.shape[1] == length and length % _TPU_LANES == 0

    def attend(self, query: Array, key: Array, value: Array, bias: Array | None, mask: Mask) -> Array:
        from jax.experimental.pallas.ops.tpu import splash_attention as splash  # Slow to import.

        _, length, heads, _ = query.shape
        block = next(size for size in _TPU_BLOCKS if length % size == 0)
        pattern = (splash.CausalMask if mask.causal else splash.FullMask)((length, length))
        one_row = splash.make_splash_mha_single_device(
            splash.MultiHeadMask([pattern] * heads),
            block_sizes=splash.BlockSizes(
                block_q=block, block_kv=block, block_q_dkv=block, block_kv_dkv=block, use_fused_bwd_kernel=True
            ),
            residual_checkpoint_name=KEPT,
            interpret=self.interpret,
        )
        segments = None
        if mask.query_segments is not None and mask.key_segments is not None:
            segments = splash.SegmentIds(mask.query_segments, mask.key_segments)
        return jax.vmap(one_row)(*(x.swapaxes(1, 2) for x in (query, key, value)), segments).swapaxes(1, 2)
