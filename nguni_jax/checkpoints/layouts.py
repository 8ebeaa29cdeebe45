"""Converts weights between our stacked arrays and Transformers' tensors, for any architecture."""

from types import ModuleType

import numpy as np

from nguni_jax.checkpoints import t5_layout, xlmr_layout
from nguni_jax.checkpoints.stored import NamedArrays, Tensors
from nguni_jax.errors import UserError
from nguni_jax.models.network import ModelConfig, Network, is_stacked
from nguni_jax.models.t5 import T5Config

BY_MODEL_TYPE = {kind: layout for layout in (t5_layout, xlmr_layout) for kind in layout.MODEL_TYPES}


def layout_of(config: ModelConfig) -> ModuleType:
    return t5_layout if isinstance(config, T5Config) else xlmr_layout


def _views(name: str, array: np.ndarray, config: ModelConfig) -> NamedArrays:
    """Their tensors, as views of one of our weights."""
    for layer, matrix in enumerate(array if is_stacked(name) else [array]):
        yield layout_of(config).their_name(name, layer, config), matrix.T if name.endswith("kernel") else matrix


def import_weights(config: ModelConfig, tensors: Tensors, origin: str) -> NamedArrays:
    for name, shape in Network(config).shapes.items():
        array = np.empty(shape.shape, np.float32)
        for their_name, view in _views(name, array, config):
            if their_name not in tensors:
                raise UserError(
                    f"{origin} has no weight {their_name}, so it is not the whole model of its config.json."
                )
            tensor = tensors[their_name]()
            if tensor.shape != view.shape:
                raise UserError(f"In {origin}, {their_name} is {tensor.shape} but config.json implies {view.shape}.")
            view[...] = tensor
        yield name, array


def export_weights(config: ModelConfig, weights: NamedArrays) -> dict[str, np.ndarray]:
    tensors = {
        their: np.ascontiguousarray(view) for name, array in weights for their, view in _views(name, array, config)
    }
    return dict(sorted(tensors.items()))
