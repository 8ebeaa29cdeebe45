"""Holds a model's layers as one module with stacked weights, and runs them in a loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from nguni_jax.models.layers.compute import KEPT, Compute
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.platform import sharding


def _is_kept(primitive: Any, *_: Any, **parameters: Any) -> bool:
    # JAX gives no name to the softmax statistics that cuDNN's backward pass reads, so its whole result is saved.
    is_cudnn = primitive.name.startswith("dot_product_attention_fwd")
    return is_cudnn or (primitive.name == "name" and parameters["name"] == KEPT)


def stack_layers[Layer](make_layer: Callable[[nnx.Rngs], Layer], count: int, rngs: nnx.Rngs) -> Layer:
    """One module whose every weight has a leading axis of `count` layers."""
    return jax.vmap(lambda key: make_layer(nnx.Rngs(key)))(jax.random.split(rngs.params(), count))


def scan_layers[Layer](
    apply: Callable[[Layer, Array, Dropout], Array], layers: Layer, x: Array, dropout: Dropout, compute: Compute
) -> Array:
    """Passes `x` through stacked layers in one compiled loop."""

    def one_layer(x: Array, numbered_layer: tuple[Array, Layer]) -> tuple[Array, None]:
        number, layer = numbered_layer
        return sharding.keep_by_row(apply(layer, x, dropout.at(number))), None

    body = one_layer
    if compute.remat != "none":
        body = jax.checkpoint(
            one_layer, prevent_cse=compute.unrolled, policy=_is_kept if compute.remat == "minimal" else None
        )
    count = len(jax.tree.leaves(layers)[0])
    return jax.lax.scan(body, x, (jnp.arange(count), layers), unroll=compute.unrolled)[0]


def unstack_layers[Layer](layers: Layer) -> list[Layer]:
    """Gives each layer's part of some stacked arrays."""
    return [jax.tree.map(lambda x, n=n: x[n], layers) for n in range(len(jax.tree.leaves(layers)[0]))]
