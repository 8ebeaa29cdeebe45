"""Says how a forward pass is carried out, and what its backward pass keeps."""

import dataclasses
from collections.abc import Hashable
from typing import Literal, Protocol

from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array

from nguni_jax.models.layers.masks import Mask

Remat = Literal["none", "minimal", "full"]

KEPT = "kept"


class AttentionKernel(Hashable, Protocol):
    """A library's fused attention, with unscaled scores and no dropout."""

    @property
    def name(self) -> str: ...

    def suits(self, query: Array, key: Array, bias: Array | None) -> bool: ...

    def attend(self, query: Array, key: Array, value: Array, bias: Array | None, mask: Mask) -> Array: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compute:
    """How a forward pass is carried out. Up to rounding, none of this changes its result."""

    dtype: str = "float32"
    """Of matrix products. Weights, the residual stream, norms and softmax stay in float32."""
    remat: Remat = "none"
    """What the backward pass computes again: nothing, all but the projections, or whole layers."""
    unrolled: bool = False
    """Whether each layer is compiled apart. That takes longer, but a loop would copy every activation it saves."""
    attention_kernel: AttentionKernel | None = None
    kernels_are_transposed: bool = False
    """Whether each kernel is given as [outputs, inputs], as a search holds them."""


def keep(x: Array) -> Array:
    """Marks a value as too dear to compute twice: `minimal` rematerialisation saves it."""
    return checkpoint_name(x, KEPT)
