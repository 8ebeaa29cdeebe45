"""How Transformers names and lays out a T5's configuration and weights."""

import dataclasses
from typing import Any

import numpy as np
import pydantic

from nguni_jax.data.vocabularies import ByteVocabulary, SpecialIds, Vocabulary
from nguni_jax.models.interfaces import Head
from nguni_jax.models.lazy import LazyWeight, Tensors
from nguni_jax.models.t5.config import T5Config
from nguni_jax.models.t5.pooling_decoder import pooling_layers, pooling_weights
from nguni_jax.models.transformers_format import (
    INPUT_LENGTH_KEY,
    TheirConfig,
    TokenizerClass,
    TransformersFormat,
    export_head,
    import_labels,
)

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
_CLASSES: dict[Head, str] = {
    "generation": "T5ForConditionalGeneration",
    "tagging": "T5ForTokenClassification",
    "classification": "T5ForSequenceClassification",
    "none": "T5EncoderModel",
}
_HEAD_MODULES = {
    "tagging": {"out": "classifier"},
    "classification": {"dense": "classification_head.dense", "out": "classification_head.out_proj"},
}
_ACTIVATIONS = {"gelu_new": "gelu", "gelu": "exact_gelu", "relu": "relu", "silu": "silu"}
_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")


def _scales_output(theirs: TheirConfig) -> bool:
    """Says whether the decoder's output is scaled. Version 4 reads this from `tie_word_embeddings`.

    Version 5 always saves that as true, and adds a key.
    """
    return theirs["model_type"] == "t5" and theirs.get("scale_decoder_outputs", theirs.get("tie_word_embeddings", True))


def _import_config(theirs: TheirConfig) -> T5Config:
    """Gives the shape, supposing that a scaled output layer is also tied. `_settle_tying` checks that."""
    projection = theirs.get("feed_forward_proj", "relu" if theirs["model_type"] == "t5" else "gated-gelu")
    activation = theirs.get("dense_act_fn", "gelu_new" if projection == "gated-gelu" else projection.split("-")[-1])
    sizes = {ours: theirs[key] for ours, key in _CONFIG_KEYS.items() if theirs.get(key) is not None}
    return pydantic.TypeAdapter(T5Config).validate_python(
        {
            "num_decoder_layers": theirs.get("num_layers"),
            **sizes,
            "activation": _ACTIVATIONS.get(activation, activation),
            "head_dropout_rate": theirs.get("classifier_dropout") or None,
            "gated": projection.startswith("gated-"),
            "logits_via_embedding": _scales_output(theirs),
        }
    )


def _with_embedding(tensors: Tensors, prefix: str = "") -> Tensors:
    """Puts the embedding under its usual name, whichever of its tied names it was saved under."""
    stored = [tensors[prefix + name] for name in _EMBEDDINGS if prefix + name in tensors]
    return {**tensors, f"{prefix}shared.weight": stored[0]} if stored else tensors


def _settle_tying(config: T5Config, theirs: TheirConfig, tensors: Tensors) -> tuple[T5Config, Tensors]:
    """Decides from the tensors whether the output layer is the embedding, and stores each where we look for it."""
    tensors = _with_embedding(tensors)
    if not (embedding := tensors.get("shared.weight")):
        return config, tensors
    if "lm_head.weight" not in tensors and theirs.get("tie_word_embeddings", True):
        return config, {**tensors, "lm_head.weight": embedding}
    head = tensors.get("lm_head.weight")
    if head and config.logits_via_embedding and not np.array_equal(head[()], embedding[()]):
        scale = np.float32(config.emb_dim**-0.5)
        scaled = {"lm_head.weight": LazyWeight(head.shape, lambda part: head[part] * scale)}
        return dataclasses.replace(config, logits_via_embedding=False), {**tensors, **scaled}
    return config, tensors


def _name_in_generator(name: str, layer: int, config: T5Config) -> str:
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


class T5Format(TransformersFormat):
    model_types = ("t5", "mt5")
    tokenizer = TokenizerClass(
        name="T5Tokenizer",
        special_tokens={"end": ("eos_token", "</s>"), "pad": ("pad_token", "<pad>"), "unknown": ("unk_token", "<unk>")},
        older_files=("spiece.model",),
        name_for_bytes="ByT5Tokenizer",
        written_options=lambda spec: {
            "extra_ids": sum(x["content"].startswith("<extra_id_") for x in spec["added_tokens"])
        },
    )

    def title(self, config: T5Config, vocabulary: Vocabulary) -> str:
        return "ByT5" if isinstance(vocabulary, ByteVocabulary) else "T5"

    def import_model(self, theirs: TheirConfig, tensors: Tensors) -> tuple[T5Config, Tensors]:
        config, kind = _import_config(theirs), str((theirs.get("architectures") or [""])[0]).removeprefix("M")
        head: Head = next((head for head, name in _CLASSES.items() if name == kind), "generation")
        if head == "generation":
            return _settle_tying(config, theirs, tensors)
        bare = config.with_head("none")
        if head != "none" and (out := tensors.get(f"{_HEAD_MODULES[head]['out']}.weight")):
            labels = import_labels(theirs, out.shape[0])
            config = config.with_head(head, labels, theirs.get(INPUT_LENGTH_KEY))
            # A classifier whose decoder has been trained is not one of ours, but its encoder can be fine-tuned.
            constants = self.constant_tensors(config).items()
            if labels and all(name in tensors and np.array_equal(tensors[name], x) for name, x in constants):
                return config, _with_embedding(tensors, "transformer.")
        return bare, _with_embedding({name.removeprefix("transformer."): x for name, x in tensors.items()})

    def export_config(self, config: T5Config, special: SpecialIds) -> dict[str, Any]:
        activation = next(theirs for theirs, ours in _ACTIVATIONS.items() if ours == config.activation)
        projection = f"gated-{activation}" if config.gated else activation
        return {
            "architectures": [_CLASSES[config.head]],
            "model_type": "t5",
            **{key: getattr(config, ours) for ours, key in _CONFIG_KEYS.items()},
            **({"num_decoder_layers": pooling_layers(config)} if config.head == "classification" else {}),
            "classifier_dropout": config.head_dropout_rate or 0.0,
            "feed_forward_proj": projection.replace("gated-gelu_new", "gated-gelu"),
            "dense_act_fn": activation,
            "is_gated_act": config.gated,
            "is_encoder_decoder": True,
            # Without an output layer, this ties only the stacks' embeddings, which are stored once.
            "tie_word_embeddings": config.logits_via_embedding or config.head != "generation",
            "decoder_start_token_id": special.start,
            "eos_token_id": special.end,
            "pad_token_id": special.pad,
            **export_head(config),
        }

    def their_name(self, name: str, layer: int, config: T5Config) -> str:
        if name.startswith("head/"):
            _, part, leaf = name.split("/")
            return f"{_HEAD_MODULES[config.head][part]}.{leaf.replace('kernel', 'weight')}"
        return ("transformer." if config.labels else "") + _name_in_generator(name, layer, config)

    def constant_tensors(self, config: T5Config) -> dict[str, np.ndarray]:
        if config.head != "classification":
            return {}
        return {
            self.their_name(name, layer, config): np.ascontiguousarray(x.T) if name.endswith("kernel") else x
            for name, layer, x in pooling_weights(config)
        }
