"""How Transformers names a decoder's classes and weights."""

import re
from typing import Any

from nguni_jax.data.vocabularies import SpecialIds, Vocabulary
from nguni_jax.models.interfaces import Head
from nguni_jax.models.lazy import Tensors
from nguni_jax.models.llama import their_config
from nguni_jax.models.llama.config import Family, LlamaConfig
from nguni_jax.models.transformers_format import (
    CLASS_ENDINGS,
    INPUT_LENGTH_KEY,
    TheirConfig,
    TokenizerClass,
    TransformersFormat,
    export_head,
    import_labels,
)

_TITLES: dict[Family, str] = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3", "gemma3_text": "Gemma3"}
_HEADS: tuple[Head, ...] = "causal_lm", "tagging", "classification", "none"
_MODULES = {
    "attention/norm": "input_layernorm",
    "attention/query": "self_attn.q_proj",
    "attention/key": "self_attn.k_proj",
    "attention/value": "self_attn.v_proj",
    "attention/query_norm": "self_attn.q_norm",
    "attention/key_norm": "self_attn.k_norm",
    "attention/out": "self_attn.o_proj",
    "attention/out_norm": "post_attention_layernorm",
    "mlp/norm": "post_attention_layernorm",
    "mlp/gate": "mlp.gate_proj",
    "mlp/up": "mlp.up_proj",
    "mlp/out": "mlp.down_proj",
    "mlp/out_norm": "post_feedforward_layernorm",
}
_GEMMA_MODULES = _MODULES | {"mlp/norm": "pre_feedforward_layernorm"}
_OUTER_MODULES = {"embedding": "model.embed_tokens", "norm": "model.norm", "output": "lm_head", "head": "score"}
_GEMMA_TAGGER = """from transformers import Gemma3PreTrainedModel, Gemma3TextConfig
from transformers.modeling_layers import GenericForTokenClassification

class Gemma3TextForTokenClassification(GenericForTokenClassification, Gemma3PreTrainedModel):
    config_class = Gemma3TextConfig
"""


def _usual_name(name: str) -> str:
    """Names a tensor as a text model with a head does, whether it is from one without or from one that reads images."""
    name = re.sub(r"^language_model\.|(?<=^model\.)language_model\.", "", name)
    return f"model.{name}" if name.startswith(("embed_tokens.", "layers.", "norm.")) else name


def _class_name(config: LlamaConfig) -> str:
    title = "Gemma3Text" if config.is_gemma and config.head != "causal_lm" else _TITLES[config.family]
    return title + CLASS_ENDINGS[config.head]


class LlamaFormat(TransformersFormat):
    model_types = (*_TITLES, "gemma3")
    # Transformers' own classes for these families would replace parts of a tokenizer.json.
    tokenizer = TokenizerClass(
        name="PreTrainedTokenizerFast",
        special_tokens={
            "end": ("eos_token", "</s>"),
            "start": ("bos_token", None),
            "pad": ("pad_token", None),
            "unknown": ("unk_token", None),
        },
        older_files=("tokenizer.model",),
        written_options=lambda spec: {"model_input_names": ["input_ids", "attention_mask"]},
    )

    def title(self, config: LlamaConfig, vocabulary: Vocabulary) -> str:
        return _TITLES[config.family]

    def import_model(self, theirs: TheirConfig, tensors: Tensors) -> tuple[LlamaConfig, Tensors]:
        config, tensors = their_config.import_config(theirs), {_usual_name(name): x for name, x in tensors.items()}
        kind = str((theirs.get("architectures") or [""])[0])
        head: Head = next((head for head in _HEADS if kind.endswith(CLASS_ENDINGS[head])), "causal_lm")
        if head == "causal_lm":
            if config.is_tied and "lm_head.weight" in tensors:  # It may be stored under either name.
                tensors = {"model.embed_tokens.weight": tensors["lm_head.weight"], **tensors}
            return config, tensors
        if (out := tensors.get("score.weight")) and (labels := import_labels(theirs, out.shape[0])):
            return config.with_head(head, labels, theirs.get(INPUT_LENGTH_KEY)), tensors
        return config.with_head("none"), tensors

    def export_config(self, config: LlamaConfig, special: SpecialIds) -> dict[str, Any]:
        ids = {"bos_token_id": special.start, "eos_token_id": special.end, "pad_token_id": special.pad}
        return {
            "architectures": [_class_name(config)],
            **their_config.export_config(config),
            **ids,
            **export_head(config),
        }

    def their_name(self, name: str, layer: int, config: LlamaConfig) -> str:
        first, *rest = name.split("/")
        leaf = "bias" if name.endswith("bias") else "weight"
        if first != "layers":
            return f"{_OUTER_MODULES[first]}.{leaf}"
        return f"model.layers.{layer}.{(_GEMMA_MODULES if config.is_gemma else _MODULES)['/'.join(rest[:2])]}.{leaf}"

    def missing_class(self, config: LlamaConfig) -> tuple[str, str] | None:
        return (_class_name(config), _GEMMA_TAGGER) if config.is_gemma and config.head == "tagging" else None
