"""Reads and writes a decoder's config.json, whose keys and defaults vary with its family."""

import dataclasses
from typing import Any

import pydantic

from nguni_jax.models.layers.activations import TRANSFORMERS_ACTIVATIONS, name_in_transformers
from nguni_jax.models.llama.config import Family, LlamaConfig
from nguni_jax.models.llama.rotary import Rope
from nguni_jax.models.transformers_format import TheirConfig, Unsupported, refuse_unknown_keys

_KEYS = {
    "vocab_size": "vocab_size",
    "emb_dim": "hidden_size",
    "mlp_dim": "intermediate_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "num_key_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "max_positions": "max_position_embeddings",
    "norm_epsilon": "rms_norm_eps",
    "is_tied": "tie_word_embeddings",
    "dropout_rate": "attention_dropout",
}
_WINDOW_KEYS = ("sliding_window", "layer_types")
_QWEN_KEYS = (*_WINDOW_KEYS, "hidden_act", "use_sliding_window", "max_window_layers")
_FAMILY_KEYS: dict[Family, tuple[str, ...]] = {
    "llama": ("hidden_act", "attention_bias", "mlp_bias", "pretraining_tp", "is_llama_config"),
    "qwen2": _QWEN_KEYS,
    "qwen3": (*_QWEN_KEYS, "attention_bias"),
    "gemma3_text": (
        *_WINDOW_KEYS,
        *(
            "hidden_activation",
            "attention_bias",
            "query_pre_attn_scalar",
            "rope_local_base_freq",
            "sliding_window_pattern",
        ),
    ),
}
_SHARED_KEYS = ("rope_theta", "rope_scaling", "rope_parameters", "classifier_dropout")

_QWEN_DEFAULTS = {"max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28}
_DEFAULTS: dict[Family, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "qwen2": _QWEN_DEFAULTS,
    "qwen3": _QWEN_DEFAULTS | {"head_dim": 128},
    "gemma3_text": {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131_072,
        "tie_word_embeddings": True,
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
    },
}
"""Transformers' values for the keys that published files leave out."""
_USUAL_THETA = 1e4
_FULL, _SLIDING = "full_attention", "sliding_attention"


def _rope(theirs: TheirConfig, kind: str) -> dict[str, Any]:
    """Gathers the parameters for one kind of layer, from the keys of either version of Transformers."""
    stated = theirs.get("rope_parameters") or {}
    stated = (stated.get(kind) or {}) if _FULL in stated else stated
    if kind == _SLIDING:
        rope = {"rope_theta": theirs.get("rope_local_base_freq", _USUAL_THETA), **stated}
    else:
        rope = {"rope_theta": theirs.get("rope_theta", _USUAL_THETA), **stated, **theirs.get("rope_scaling", {})}
    rope.setdefault("rope_type", rope.pop("type", "default"))
    if rope["rope_type"] == "yarn":
        rope.setdefault("original_max_position_embeddings", theirs["max_position_embeddings"])
    if rope.get("partial_rotary_factor") == 1:
        del rope["partial_rotary_factor"]
    return rope


def _windowed_layers(theirs: TheirConfig, family: Family) -> list[int]:
    layers = range(theirs.get("num_hidden_layers", 0))
    if kinds := theirs.get("layer_types"):
        if len(kinds) != len(layers) or not set(kinds) <= {_FULL, _SLIDING}:
            raise Unsupported(f"its layer_types must be {_FULL} or {_SLIDING}, one for each layer")
        return [n for n in layers if kinds[n] == _SLIDING]
    if family == "gemma3_text":
        return [n for n in layers if (n + 1) % theirs["sliding_window_pattern"]]
    return list(layers[theirs["max_window_layers"] :]) if theirs.get("use_sliding_window") else []


def import_config(stated: TheirConfig) -> LlamaConfig:
    """Gives the shape of the language model, and refuses any key that it would not honour."""
    if stated["model_type"] == "gemma3":  # The rest of the file describes the part that reads images.
        stated = {**stated.get("text_config", {}), "model_type": "gemma3_text"}
    family = stated["model_type"]
    theirs = _DEFAULTS[family] | {key: value for key, value in stated.items() if value is not None}
    if theirs.get("partial_rotary_factor") == 1:
        del theirs["partial_rotary_factor"]
    refuse_unknown_keys(theirs, [*_KEYS.values(), *_SHARED_KEYS, *_FAMILY_KEYS[family]])
    heads, windowed = theirs.get("num_attention_heads", 0), _windowed_layers(theirs, family)
    activation = theirs.get("hidden_activation", theirs.get("hidden_act", "silu"))
    fields = {
        "num_key_heads": heads,
        "head_dim": heads and theirs.get("hidden_size", 0) // heads,
        **{ours: theirs[key] for ours, key in _KEYS.items() if key in theirs},
        "family": family,
        "activation": TRANSFORMERS_ACTIVATIONS.get(activation, activation),
        "has_attention_bias": family == "qwen2" or theirs.get("attention_bias", False),
        "has_mlp_bias": theirs.get("mlp_bias", False),
        "query_scalar": theirs.get("query_pre_attn_scalar"),
        "head_dropout_rate": theirs.get("classifier_dropout") or None,
        "rope": _rope(theirs, _FULL),
        "window": stated.get("sliding_window", theirs["sliding_window"]) if windowed else None,
        "windowed_layers": windowed,
        "window_rope": _rope(theirs, _SLIDING) if family == "gemma3_text" else None,
    }
    config = pydantic.TypeAdapter(LlamaConfig).validate_python(fields)
    if config.window_rope and config.window_rope.rope_type != "default":
        raise Unsupported("it scales the positions of its sliding layers, which is not supported")
    return config


def _scaling(rope: Rope) -> dict[str, Any] | None:
    fields = {name: x for name, x in dataclasses.asdict(rope).items() if x is not None and name != "rope_theta"}
    return None if rope.rope_type == "default" else fields


def export_config(config: LlamaConfig) -> dict[str, Any]:
    """Writes the keys of Transformers 4, which version 5 reads too."""
    activation = name_in_transformers(config.activation)
    by_family = {
        "hidden_act": activation,
        "hidden_activation": activation,
        "attention_bias": config.has_attention_bias,
        "mlp_bias": config.has_mlp_bias,
        "query_pre_attn_scalar": round(config.query_scalar or config.head_dim),
        "rope_local_base_freq": (config.window_rope or config.rope).rope_theta,
        "use_sliding_window": config.window is not None,
        "sliding_window": config.window or (config.max_positions if config.is_gemma else None),
        "layer_types": [_SLIDING if n in config.windowed_layers else _FULL for n in range(config.num_layers)],
    }
    return {
        "model_type": config.family,
        **{key: getattr(config, ours) for ours, key in _KEYS.items()},
        **{key: value for key, value in by_family.items() if key in _FAMILY_KEYS[config.family]},
        "rope_theta": config.rope.rope_theta,
        "rope_scaling": _scaling(config.rope),
        **({"classifier_dropout": config.head_dropout_rate or 0.0} if config.labels else {}),
    }
