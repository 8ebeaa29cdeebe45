"""Cuts a pretrained encoder down to its first layers."""

import dataclasses

import numpy as np

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.models.interfaces import EncoderConfig
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Network, is_stacked
from nguni_jax.platform.errors import UserError


def with_first_layers(model: StoredModel, count: int) -> StoredModel:
    """Drops the layers above the first `count`."""
    if not isinstance(model.config, EncoderConfig):
        return model  # The method refuses it, and says why.
    if count > (layers := model.config.encoder_layers):
        raise UserError(f"KEEP_LAYERS is {count}, and {model.name} has only {layers}. Set it to None to keep all.")
    config = model.config.with_encoder_layers(count)
    shapes = Network(config).shapes

    def open_weights() -> NamedArrays:
        for name, weight in model.open_weights():
            yield name, np.asarray(weight)[: shapes[name].shape[0]] if is_stacked(name) else weight

    return dataclasses.replace(model, config=config, open_weights=open_weights, read_adafactor=None)
