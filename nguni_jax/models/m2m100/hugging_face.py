"""How Transformers names and lays out an M2M100's configuration and weights."""

import dataclasses
from typing import Any

import pydantic

from nguni_jax.data.vocabularies import SpecialIds, Vocabulary
from nguni_jax.models.layers.activations import TRANSFORMERS_ACTIVATIONS, name_in_transformers
from nguni_jax.models.lazy import Tensors
from nguni_jax.models.m2m100 import tokenizer
from nguni_jax.models.m2m100.config import M2m100Config, StackShape
from nguni_jax.models.transformers_format import (
    TheirConfig,
    TokenizerClass,
    TransformersFormat,
    Unsupported,
    refuse_unknown_keys,
)

_KEYS = {
    "vocab_size": "vocab_size",
    "emb_dim": "d_model",
    "scales_embedding": "scale_embedding",
    "max_positions": "max_position_embeddings",
    "padding_id": "pad_token_id",
    "dropout_rate": "dropout",
    "attention_dropout_rate": "attention_dropout",
    "activation_dropout_rate": "activation_dropout",
}
_STACK_KEYS = {
    f"{stack}_{field.name}": (stack, field.name)
    for stack in ("encoder", "decoder")
    for field in dataclasses.fields(StackShape)
}
_OTHER_KEYS = ("activation_function", "is_encoder_decoder", "num_hidden_layers", "tie_word_embeddings")
_MODULES = {
    "self_attention": "self_attn",
    "cross_attention": "encoder_attn",
    "mlp_norm": "final_layer_norm",
    "mlp_in": "fc1",
    "mlp_out": "fc2",
}
_PARTS = {"norm": "_layer_norm", "query": ".q_proj", "key": ".k_proj", "value": ".v_proj", "out": ".out_proj"}
_EMBEDDINGS = ("model.shared", "model.encoder.embed_tokens", "model.decoder.embed_tokens", "lm_head")


class M2m100Format(TransformersFormat):
    model_types = ("m2m_100",)
    tokenizer = TokenizerClass(
        name="NllbTokenizer",
        special_tokens={"end": ("eos_token", "</s>"), "pad": ("pad_token", "<pad>"), "unknown": ("unk_token", "<unk>")},
        older_files=(tokenizer.PIECES_FILE,),
        written_options=tokenizer.options,
        convert=tokenizer.convert,
    )

    def title(self, config: M2m100Config, vocabulary: Vocabulary) -> str:
        return "M2M100" if "__en__" in getattr(vocabulary, "special_tokens", ()) else "NLLB"

    def import_model(self, theirs: TheirConfig, tensors: Tensors) -> tuple[M2m100Config, Tensors]:
        refuse_unknown_keys(theirs, [*_KEYS.values(), *_STACK_KEYS, *_OTHER_KEYS])
        if not theirs.get("tie_word_embeddings", True):
            raise Unsupported("its tie_word_embeddings is false, which is not supported")
        activation = theirs.get("activation_function", "relu")
        fields = {ours: theirs[key] for ours, key in _KEYS.items() if theirs.get(key) is not None}
        fields["activation"] = TRANSFORMERS_ACTIVATIONS.get(activation, activation)
        for key in _STACK_KEYS.keys() & theirs.keys():
            stack, name = _STACK_KEYS[key]
            fields.setdefault(stack, {})[name] = theirs[key]
        stored = [tensors[f"{name}.weight"] for name in _EMBEDDINGS if f"{name}.weight" in tensors]
        embedding = {"model.shared.weight": stored[0]} if stored else {}
        return pydantic.TypeAdapter(M2m100Config).validate_python(fields), {**tensors, **embedding}

    def export_config(self, config: M2m100Config, special: SpecialIds) -> dict[str, Any]:
        return {
            "architectures": ["M2M100ForConditionalGeneration"],
            "model_type": "m2m_100",
            **{key: getattr(config, ours) for ours, key in _KEYS.items()},
            **{key: getattr(getattr(config, stack), name) for key, (stack, name) in _STACK_KEYS.items()},
            "activation_function": name_in_transformers(config.activation),
            "is_encoder_decoder": True,
            "decoder_start_token_id": special.start,
            "eos_token_id": special.end,
        }

    def their_name(self, name: str, layer: int, config: M2m100Config) -> str:
        leaf = "bias" if name.endswith("bias") else "weight"
        match name.split("/"):
            case [stack, "norm", _]:
                return f"model.{stack}.layer_norm.{leaf}"
            case [stack, "layers", module, *part, _]:
                return f"model.{stack}.layers.{layer}.{_MODULES[module]}{_PARTS[part[0]] if part else ''}.{leaf}"
        return "model.shared.weight"
