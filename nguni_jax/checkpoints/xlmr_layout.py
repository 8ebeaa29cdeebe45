"""How Transformers names an XLM-R's configuration and weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic

from nguni_jax.checkpoints.stored import Tensors
from nguni_jax.errors import UserError
from nguni_jax.models.xlmr import FIRST_POSITION, XlmrConfig

MODEL_TYPES = ("xlm-roberta",)

_LENGTH_KEY = "nguni_jax_input_length"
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
}
_FIXED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False, "pad_token_id": 1}
# Each head's class, and a weight that only it has.
_HEADS = {
    "classification": ("XLMRobertaForSequenceClassification", "classifier.out_proj.weight"),
    "tagging": ("XLMRobertaForTokenClassification", "classifier.weight"),
    "masked_lm": ("XLMRobertaForMaskedLM", "lm_head.dense.weight"),
    "none": ("XLMRobertaModel", ""),
}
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


def import_model(theirs: Mapping[str, Any], tensors: Tensors) -> tuple[XlmrConfig, Tensors]:
    """The head is whichever the tensors hold. A pooler is dropped, since no head reads it."""
    for key, value in _FIXED.items():
        if theirs.get(key, value) != value:
            raise UserError(f"This XLM-R has {key} = {theirs[key]!r}, and only {value!r} is supported.")
    tensors = {f"roberta.{x}" if x.startswith(("embeddings.", "encoder.")) else x: read for x, read in tensors.items()}
    head = next((name for name, (_, weight) in _HEADS.items() if weight in tensors), "none")
    labels = []
    if head in ("tagging", "classification"):
        names = theirs.get("id2label", {})
        labels = [str(names.get(str(i), f"LABEL_{i}")) for i in range(len(tensors[_HEADS[head][1]]()))]
        if len(labels) < 2 or theirs.get("problem_type") in ("regression", "multi_label_classification"):
            head, labels = "none", []  # Its answer is not the best of its labels, but its encoder can be fine-tuned.
    if head == "masked_lm":
        decoder, embedding = (
            tensors.get(x) for x in ("lm_head.decoder.weight", "roberta.embeddings.word_embeddings.weight")
        )
        if (
            not theirs.get("tie_word_embeddings", True)
            and decoder
            and embedding
            and not np.array_equal(decoder(), embedding())
        ):
            raise UserError("This XLM-R's output layer is not tied to its embedding, which is not supported.")
        if "lm_head.decoder.bias" in tensors:
            tensors.setdefault("lm_head.bias", tensors["lm_head.decoder.bias"])
    # Where a key is absent, Transformers' default applies, and that is BERT's.
    sizes = {"max_positions": 512, "type_vocab_size": 2, "norm_epsilon": 1e-12}
    sizes |= {ours: theirs[key] for ours, key in _CONFIG_KEYS.items() if key in theirs}
    length = theirs.get(_LENGTH_KEY, sizes["max_positions"] - FIRST_POSITION)
    fields = {**sizes, "head": head, "labels": labels, "input_length": length}
    return pydantic.TypeAdapter(XlmrConfig).validate_python(fields), tensors


def export_config(config: XlmrConfig) -> dict[str, Any]:
    labels = {"id2label": dict(enumerate(config.labels)), "label2id": {x: i for i, x in enumerate(config.labels)}}
    return {
        "architectures": [_HEADS[config.head][0]],
        "model_type": "xlm-roberta",
        **{key: getattr(config, ours) for ours, key in _CONFIG_KEYS.items()},
        **_FIXED,
        "bos_token_id": 0,
        "eos_token_id": 2,
        **(labels if config.labels else {}),
        _LENGTH_KEY: config.input_length,
    }


def their_name(name: str, layer: int, config: XlmrConfig) -> str:
    group, *rest = name.split("/")
    leaf = "bias" if name.endswith("bias") else "weight"
    if group == "layers":
        return f"roberta.encoder.layer.{layer}.{_LAYER_PARTS[rest[0]]}.{leaf}"
    if group != "head":
        return f"roberta.embeddings.{_EMBEDDINGS[group]}.{leaf}"
    module = {
        "masked_lm": {"dense": "lm_head.dense", "norm": "lm_head.layer_norm", "bias": "lm_head"},
        "tagging": {"out": "classifier"},
        "classification": {"dense": "classifier.dense", "out": "classifier.out_proj"},
    }[config.head][rest[0]]
    return f"{module}.{leaf}"
