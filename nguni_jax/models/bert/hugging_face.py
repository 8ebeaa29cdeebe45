"""How Transformers names the configuration and weights of BERT and its relatives."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic

from nguni_jax.data.vocabularies import SpecialIds, Vocabulary
from nguni_jax.models.bert.config import BertConfig
from nguni_jax.models.interfaces import Head
from nguni_jax.models.lazy import Tensors
from nguni_jax.models.transformers_format import (
    CLASS_ENDINGS,
    INPUT_LENGTH_KEY,
    TheirConfig,
    TokenizerClass,
    TransformersFormat,
    export_head,
    import_labels,
)
from nguni_jax.platform.errors import UserError

_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "emb_dim": "hidden_size",
    "mlp_dim": "intermediate_size",
    "num_heads": "num_attention_heads",
    "num_layers": "num_hidden_layers",
    "max_positions": "max_position_embeddings",
    "type_vocab_size": "type_vocab_size",
    "norm_epsilon": "layer_norm_eps",
    "dropout_rate": "hidden_dropout_prob",
    "attention_dropout_rate": "attention_probs_dropout_prob",
    "head_dropout_rate": "classifier_dropout",
}
_FIXED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_EMBEDDINGS = {
    "embedding": "word_embeddings",
    "position_embedding": "position_embeddings",
    "type_embedding": "token_type_embeddings",
    "embedding_norm": "LayerNorm",
}
_LAYER_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertFormat(TransformersFormat):
    family: str
    config: type[BertConfig]
    model_types: tuple[str, ...]
    tokenizer: TokenizerClass
    class_prefix: str
    body: str
    """The module that holds the embeddings and the layers."""
    head_modules: Mapping[Head, Mapping[str, str]]
    """For each head, their module for each of its parts."""
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Further keys of config.json that are supported with only one value."""

    def title(self, config: BertConfig, vocabulary: Vocabulary) -> str:
        return self.family

    def import_model(self, theirs: TheirConfig, tensors: Tensors) -> tuple[BertConfig, Tensors]:
        for key, value in {**_FIXED, **self.fixed}.items():
            if theirs.get(key, value) != value:
                raise UserError(f"This {self.family} has {key} = {theirs[key]!r}, and only {value!r} is supported.")
        tensors = {self._usual_name(name): tensor for name, tensor in tensors.items()}
        head, labels = self._head(theirs, tensors), []
        if head == "masked_lm":
            tensors = self._with_tied_output(theirs, tensors)
        elif head != "none":
            labels = import_labels(theirs, tensors[f"{self.head_modules[head]['out']}.weight"].shape[0])
            head = head if labels else "none"
        # Where a key is absent, Transformers' default applies, and that is BERT's.
        fields = {name: getattr(BertConfig, name) for name in ("max_positions", "type_vocab_size", "norm_epsilon")}
        fields |= {ours: theirs[key] for ours, key in _CONFIG_KEYS.items() if key in theirs}
        length = theirs.get(INPUT_LENGTH_KEY, fields["max_positions"] - self.config.first_position)
        fields |= {"head": head, "labels": labels, "input_length": length}
        if self.config.classifies_through_pooler and head != "tagging":
            fields["has_pooler"] = head == "classification" or f"{self.body}.pooler.dense.weight" in tensors or None
        return pydantic.TypeAdapter(self.config).validate_python(fields), tensors

    def _usual_name(self, name: str) -> str:
        """Gives a bare model's tensors their prefix, and replaces the names that the oldest files give to a norm's."""
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        return f"{self.body}.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name

    def _head(self, theirs: TheirConfig, tensors: Tensors) -> Head:
        """Finds the head that the tensors hold. BERT's tagger and classifier differ only in their class."""
        held = [
            head
            for head, modules in self.head_modules.items()
            if f"{modules.get('out') or modules['dense']}.weight" in tensors
        ]
        if {"tagging", "classification"} <= set(held):
            held = [head for head in held if theirs.get("architectures") == [self._class(head)]]
        return held[0] if held else "none"

    def _with_tied_output(self, theirs: TheirConfig, tensors: Tensors) -> Tensors:
        module = self.head_modules["masked_lm"]["bias"]
        output = tensors.get(f"{module}.decoder.weight")
        embedding = tensors.get(f"{self.body}.embeddings.word_embeddings.weight")
        may_differ = not theirs.get("tie_word_embeddings", True)
        if may_differ and output and embedding and not np.array_equal(output[()], embedding[()]):
            raise UserError(f"This {self.family}'s output layer is not tied to its embedding, which is not supported.")
        bias = tensors.get(f"{module}.decoder.bias")
        return {f"{module}.bias": bias, **tensors} if bias else tensors

    def _class(self, head: Head) -> str:
        return self.class_prefix + CLASS_ENDINGS[head]

    def foreseen_fault(self, theirs: TheirConfig) -> str | None:
        if theirs.get("architectures") == [self._class("masked_lm")] and not theirs.get("tie_word_embeddings", True):
            return "its output layer is not tied to its embedding"
        return None

    def export_config(self, config: BertConfig, special: SpecialIds) -> dict[str, Any]:
        return {
            "architectures": [self._class(config.head)],
            "model_type": self.model_types[0],
            **{key: getattr(config, ours) for ours, key in _CONFIG_KEYS.items()},
            "bos_token_id": special.start,
            "eos_token_id": special.end,
            "pad_token_id": special.pad,
            **_FIXED,
            **self.fixed,
            **export_head(config),
        }

    def their_name(self, name: str, layer: int, config: BertConfig) -> str:
        group, *rest = name.split("/")
        leaf = "bias" if name.endswith("bias") else "weight"
        match group:
            case "layers":
                return f"{self.body}.encoder.layer.{layer}.{_LAYER_PARTS[rest[0]]}.{leaf}"
            case "pooler":
                return f"{self.body}.pooler.dense.{leaf}"
            case "head":
                return f"{self.head_modules[config.head][rest[0]]}.{leaf}"
        return f"{self.body}.embeddings.{_EMBEDDINGS[group]}.{leaf}"
