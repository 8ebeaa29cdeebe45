"""Runs an encoder on packed rows, in training and in prediction alike."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, Float

from nguni_jax.models.interfaces import Encoder
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.products import contract


def picked_logits(
    model: Encoder, rows: Mapping[str, Array], compute: Compute, dropout: Dropout = Dropout()
) -> Float[Array, "batch picks classes"]:
    """Gives the logits at each pick, or if the rows have `widths` their mean over that many tokens from it."""
    tokens = rows["tokens"], rows["positions"], rows.get("segments")
    if "widths" not in rows:
        return model(*tokens, rows["picks"], dropout=dropout, compute=compute)
    everywhere = jnp.broadcast_to(jnp.arange(rows["tokens"].shape[1]), rows["tokens"].shape)
    offsets, widths = everywhere[:, None] - rows["picks"][..., None], rows["widths"][..., None]
    shares = ((offsets >= 0) & (offsets < widths)) / jnp.maximum(widths, 1)
    return contract("bpl,blc->bpc", shares, model(*tokens, everywhere, dropout=dropout, compute=compute))
