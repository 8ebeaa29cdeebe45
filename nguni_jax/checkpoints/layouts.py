"""Converts weights between our stacked arrays and Transformers' tensors, for any architecture."""

import numpy as np

from nguni_jax.models import architectures, lazy
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import LoadedArrays, NamedArrays, Tensors
from nguni_jax.models.network import Network, is_stacked
from nguni_jax.models.transformers_format import TransformersFormat
from nguni_jax.platform.errors import UserError


def format_of(config: ModelConfig) -> TransformersFormat:
    return architectures.of(config).transformers


def _views(name: str, array: np.ndarray, config: ModelConfig) -> LoadedArrays:
    """Gives their tensors, as views of one of our weights."""
    for layer, matrix in enumerate(array if is_stacked(name) else [array]):
        yield format_of(config).their_name(name, layer, config), matrix.T if name.endswith("kernel") else matrix


def import_weights(config: ModelConfig, tensors: Tensors, origin: str) -> NamedArrays:
    """Arranges their tensors as our weights, without reading any."""

    def layer(name: str, number: int, shape: tuple[int, ...]) -> lazy.LazyWeight:
        their_name, is_kernel = format_of(config).their_name(name, number, config), name.endswith("kernel")
        if their_name not in tensors:
            raise UserError(f"{origin} has no weight {their_name}, so it is not the whole model of its config.json.")
        tensor, implied = tensors[their_name], shape[::-1] if is_kernel else shape
        if tensor.shape != implied:
            raise UserError(f"In {origin}, {their_name} is {tensor.shape} but config.json implies {implied}.")
        return tensor.transposed() if is_kernel else tensor

    for name, array in Network(config).shapes.items():
        if is_stacked(name):
            yield name, lazy.stack([layer(name, n, array.shape[1:]) for n in range(array.shape[0])])
        else:
            yield name, layer(name, 0, array.shape)


def export_weights(config: ModelConfig, weights: LoadedArrays) -> dict[str, np.ndarray]:
    tensors = {
        their: np.ascontiguousarray(view) for name, array in weights for their, view in _views(name, array, config)
    }
    return dict(sorted(tensors.items()))
