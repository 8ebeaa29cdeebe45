"""The one attention function, which every model calls in training and in decoding."""

from jaxtyping import Array, Float

from nguni_jax.models.layers import plain_attention
from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.masks import Mask
from nguni_jax.platform import sharding


def attend(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch keys heads depth"],
    value: Float[Array, "batch keys heads depth"],
    *,
    bias: Float[Array, "#batch heads queries keys"] | None = None,
    mask: Mask = Mask(),
    dropout: Dropout = Dropout(),
    compute: Compute = Compute(),
) -> Float[Array, "batch queries heads depth"]:
    """Averages the values for each query, weighted by the softmax of its unscaled scores plus `bias`.

    It runs in `compute.attention_kernel` where that suits the call, and otherwise in plain XLA.
    """
    if dropout.shares_attention_masks:
        # Dropping a key's weight for all of a head's queries equals dropping its value, which needs no kernel's help.
        value, dropout = dropout(value, shared_by_last_axis=True), Dropout()
    query, key, value = keep(query), keep(key), keep(value)
    kernel = compute.attention_kernel
    if kernel and not dropout.rate and kernel.suits(query, key, bias):
        return sharding.by_row_and_head(kernel.attend, query, key, value, bias, mask)
    return plain_attention.attend(query, key, value, bias, mask, dropout)
