"""Lays out a decoder's weights for a search, which multiplies each by a few tokens many times over."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dense import Dense
from nguni_jax.models.layers.products import apply_kernel
from nguni_jax.models.layers.stacks import unstack_layers


def _with_transposed_kernels[Layer](layer: Layer) -> Layer:
    def is_dense(part: Any) -> bool:
        return isinstance(part, Dense)

    # Transposing a bias leaves it as it is.
    return jax.tree.map(lambda x: jax.tree.map(jnp.transpose, x) if is_dense(x) else x, layer, is_leaf=is_dense)


class SteppingWeights:
    """It holds each layer apart, since a scan inside a search's loop would copy out the weights for every token."""

    def __init__(self, layers: Any, output_kernel: Float[Array, "width vocabulary"], compute: Compute) -> None:
        self.layers = [_with_transposed_kernels(layer) for layer in unstack_layers(layers)]
        self.compute = dataclasses.replace(compute, kernels_are_transposed=True)
        """What these layers must be called with."""
        self._output_kernel = output_kernel.T.astype(compute.dtype)

    def logits(self, hidden: Float[Array, "batch beams width"]) -> Float[Array, "batch beams vocabulary"]:
        return apply_kernel(hidden, self._output_kernel, self.compute, to_float32=True)
