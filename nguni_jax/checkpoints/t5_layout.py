"""How Transformers names and lays out a T5's configuration and weights."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic

from nguni_jax.checkpoints.stored import Tensors
from nguni_jax.models.t5 import T5Config

MODEL_TYPES = ("t5", "mt5")

_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "emb_dim": "d_model",
    "mlp_dim": "d_ff",
    "num_heads": "num_heads",
    "head_dim": "d_kv",
    "num_encoder_layers": "num_layers",
    "num_decoder_layers": "num_decoder_layers",
    "num_buckets": "relative_attention_num_buckets",
    "max_distance": "relative_attention_max_distance",
    "norm_epsilon": "layer_norm_epsilon",
    "dropout_rate": "dropout_rate",
}
_ACTIVATIONS = {"gelu_new": "gelu", "gelu": "exact_gelu", "relu": "relu", "silu": "silu"}
_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")


def _scales_output(theirs: Mapping[str, Any]) -> bool:
    """Version 4 reads this from `tie_word_embeddings`. Version 5 always saves that as true, and adds a key."""
    return theirs["model_type"] == "t5" and theirs.get("scale_decoder_outputs", theirs.get("tie_word_embeddings", True))


def import_model(theirs: Mapping[str, Any], tensors: Tensors) -> tuple[T5Config, Tensors]:
    return _settle_tying(_import_config(theirs), theirs, tensors)


def _import_config(theirs: Mapping[str, Any]) -> T5Config:
    """The architecture, supposing that a scaled output layer is also tied. `_settle_tying` checks that."""
    projection = theirs.get("feed_forward_proj", "relu" if theirs["model_type"] == "t5" else "gated-gelu")
    activation = theirs.get("dense_act_fn", "gelu_new" if projection == "gated-gelu" else projection.split("-")[-1])
    sizes = {ours: theirs[key] for ours, key in _CONFIG_KEYS.items() if theirs.get(key) is not None}
    return pydantic.TypeAdapter(T5Config).validate_python(
        {
            "num_decoder_layers": theirs.get("num_layers"),
            **sizes,
            "activation": _ACTIVATIONS.get(activation, activation),
            "gated": projection.startswith("gated-"),
            "logits_via_embedding": _scales_output(theirs),
        }
    )


def _settle_tying(config: T5Config, theirs: Mapping[str, Any], tensors: Tensors) -> tuple[T5Config, Tensors]:
    """Decides from the tensors whether the output layer is the embedding, and stores each where we look for it."""
    stored = [name for name in _EMBEDDINGS if name in tensors]
    if not stored:
        return config, tensors
    embedding = tensors[stored[0]]
    tensors = {**tensors, "shared.weight": embedding}
    if "lm_head.weight" not in tensors and theirs.get("tie_word_embeddings", True):
        return config, {**tensors, "lm_head.weight": embedding}
    head = tensors.get("lm_head.weight")
    if head and config.logits_via_embedding and not np.array_equal(head(), embedding()):
        scaled = {"lm_head.weight": lambda: head() * np.float32(config.emb_dim**-0.5)}
        return dataclasses.replace(config, logits_via_embedding=False), {**tensors, **scaled}
    return config, tensors


def export_config(config: T5Config) -> dict[str, Any]:
    """Keys that Transformers 4 and 5 read alike."""
    activation = next(theirs for theirs, ours in _ACTIVATIONS.items() if ours == config.activation)
    projection = f"gated-{activation}" if config.gated else activation
    return {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        **{key: getattr(config, ours) for ours, key in _CONFIG_KEYS.items()},
        "feed_forward_proj": projection.replace("gated-gelu_new", "gated-gelu"),
        "dense_act_fn": activation,
        "is_gated_act": config.gated,
        "is_encoder_decoder": True,
        "tie_word_embeddings": config.logits_via_embedding,
    }


def their_name(name: str, layer: int, config: T5Config) -> str:
    match name.split("/"):
        case ["embedding"]:
            return "shared.weight"
        case ["output", "kernel"]:
            return "lm_head.weight"
        case [stack, "norm", "scale"]:
            return f"{stack}.final_layer_norm.weight"
        case [stack, "position_bias", "embedding"]:
            return f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    stack, _, block, part, _ = name.split("/")
    index, module = {
        "self_attention": (0, "SelfAttention"),
        "cross_attention": (1, "EncDecAttention"),
        "mlp": (2 if stack == "decoder" else 1, "DenseReluDense"),
    }[block]
    mlp_parts = {"activated": "wi_0" if config.gated else "wi", "linear": "wi_1", "out": "wo"}
    weight = "layer_norm" if part == "norm" else f"{module}.{mlp_parts[part] if block == 'mlp' else part[0]}"
    return f"{stack}.block.{layer}.layer.{index}.{weight}.weight"
