"""The head with which any encoder tags or classifies."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dense import Dense
from nguni_jax.models.layers.dropout import Dropout

HEAD_DEVIATION = 0.02


class LabelHead(nnx.Module):
    """Projects hidden states onto the labels, after a tanh layer if it has one."""

    def __init__(self, width: int, labels: int, rngs: nnx.Rngs, *, has_tanh_layer: bool, has_bias: bool = True) -> None:
        self.dense = Dense(width, width, rngs, deviation=HEAD_DEVIATION, has_bias=True) if has_tanh_layer else None
        self.out = Dense(width, labels, rngs, deviation=HEAD_DEVIATION, has_bias=has_bias)

    def __call__(
        self, x: Float[Array, "batch picks width"], dropout: Dropout, compute: Compute
    ) -> Float[Array, "batch picks labels"]:
        if self.dense is not None:
            x = jnp.tanh(self.dense(dropout.at(0)(x), compute))
        return self.out(dropout.at(1)(x), compute, to_float32=True)
