"""Maps a T5's weights and Adafactor state to T5X's names. T5X keeps each layer apart, where we stack them."""

from collections.abc import Mapping

import numpy as np

from nguni_jax.checkpoints.stored import MOMENTS, AdafactorState
from nguni_jax.models import lazy
from nguni_jax.models.lazy import LoadedArrays, NamedArrays, Tensors
from nguni_jax.models.network import Network, is_stacked
from nguni_jax.models.t5.config import T5Config
from nguni_jax.platform.errors import UserError


def their_name(name: str, layer: int, config: T5Config) -> str:
    match name.split("/"):
        case ["embedding"]:
            return "token_embedder/embedding"
        case ["output", "kernel"]:
            return "decoder/logits_dense/kernel"
        case [stack, "norm", "scale"]:
            return f"{stack}/{stack}_norm/scale"
        case [stack, "position_bias", "embedding"]:
            return f"{stack}/relpos_bias/rel_embedding"
    stack, _, block, part, _ = name.split("/")
    block = "attention" if (stack, block) == ("encoder", "self_attention") else block
    if part == "norm":
        return f"{stack}/layers_{layer}/pre_{block}_layer_norm/scale"
    if block == "mlp":
        part = {"activated": "wi_0" if config.gated else "wi", "linear": "wi_1", "out": "wo"}[part]
    return f"{stack}/layers_{layer}/{block.replace('cross', 'encoder_decoder')}/{part}/kernel"


def _is_turned(name: str) -> bool:
    """Tells whether T5X stores a weight transposed. Its position bias has the heads first."""
    return "position_bias" in name


def infer_config(shapes: Mapping[str, tuple[int, ...]]) -> T5Config:
    """Works out the configuration from the weights' shapes. What they leave open is as in all of Google's models."""
    gated = "encoder/layers_0/mlp/wi_0/kernel" in shapes
    heads, buckets = shapes["encoder/relpos_bias/rel_embedding"]
    layers = [
        len({x.split("/")[1] for x in shapes if x.startswith(f"{stack}/layers_")}) for stack in ("encoder", "decoder")
    ]
    return T5Config(
        vocab_size=shapes["token_embedder/embedding"][0],
        emb_dim=shapes["token_embedder/embedding"][1],
        mlp_dim=shapes["encoder/layers_0/mlp/wo/kernel"][0],
        num_heads=heads,
        head_dim=shapes["encoder/layers_0/attention/query/kernel"][1] // heads,
        num_encoder_layers=layers[0],
        num_decoder_layers=layers[1],
        num_buckets=buckets,
        gated=gated,
        activation="gelu" if gated else "relu",
        logits_via_embedding="decoder/logits_dense/kernel" not in shapes,
    )


def _stacked(config: T5Config, tensors: Tensors, template: str) -> NamedArrays:
    for name, shape in Network(config).shapes.items():
        keys = [template.format(their_name(name, n, config)) for n in range(shape.shape[0] if is_stacked(name) else 1)]
        for key in keys:
            if key not in tensors:
                raise UserError(f"The checkpoint has no {key}, so it is not one of T5X's standard T5 models.")
        layers = [tensors[key].transposed() if _is_turned(name) else tensors[key] for key in keys]
        if len({layer.shape for layer in layers}) > 1:
            raise UserError(f"The checkpoint's layers differ in the shape of {keys[0]}, so it is not a standard T5.")
        yield name, lazy.stack(layers) if is_stacked(name) else layers[0]


def import_weights(config: T5Config, tensors: Tensors) -> NamedArrays:
    return _stacked(config, tensors, "target/{}")


def import_adafactor(config: T5Config, tensors: Tensors) -> AdafactorState:
    """Reads Adafactor's moments. T5X and Optax factor them along the same axes."""
    return {
        moment: {name: np.asarray(x) for name, x in _stacked(config, tensors, f"state/param_states/{{}}/{moment}")}
        for moment in MOMENTS
    }


def _unstacked(config: T5Config, name: str, array: np.ndarray) -> LoadedArrays:
    for layer, matrix in enumerate(array if is_stacked(name) else [array]):
        yield their_name(name, layer, config), np.ascontiguousarray(matrix.T if _is_turned(name) else matrix)


def export_arrays(config: T5Config, weights: LoadedArrays, state: AdafactorState) -> LoadedArrays:
    for name, array in weights:
        for key, matrix in _unstacked(config, name, array):
            yield f"target/{key}", matrix
            yield f"state/param_states/{key}/m", np.zeros(1, np.float32)  # There is no momentum.
        for moment in MOMENTS:
            yield from (
                (f"state/param_states/{key}/{moment}", x) for key, x in _unstacked(config, name, state[moment][name])
            )
