"""What Transformers calls things in each of BERT, RoBERTa and XLM-R."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from nguni_jax.models.bert.config import BertConfig, RobertaConfig, XlmrConfig
from nguni_jax.models.bert.hugging_face import BertFormat
from nguni_jax.models.interfaces import Head
from nguni_jax.models.transformers_format import TokenizerClass


def _special_tokens(start: str, end: str, pad: str, unknown: str, mask: str) -> dict[str, tuple[str, str]]:
    return {
        "start": ("cls_token", start),
        "end": ("sep_token", end),
        "pad": ("pad_token", pad),
        "unknown": ("unk_token", unknown),
        "mask": ("mask_token", mask),
    }


def _wordpiece_options(spec: Mapping[str, Any], head: Head) -> dict[str, Any]:
    """Restates the normaliser, since Transformers otherwise lower-cases even a cased model's text."""
    normaliser = spec.get("normalizer") or {}
    return {
        "do_lower_case": normaliser.get("lowercase", False),
        "strip_accents": normaliser.get("strip_accents"),
        "tokenize_chinese_chars": normaliser.get("handle_chinese_chars", False),
    }


def _byte_level_options(spec: Mapping[str, Any], head: Head) -> dict[str, Any]:
    """Has a tagger's words each start with a space, as they did in training."""
    return {"add_prefix_space": head == "tagging" or (spec.get("pre_tokenizer") or {}).get("add_prefix_space", False)}


BERT = BertFormat(
    family="BERT",
    config=BertConfig,
    model_types=("bert",),
    class_prefix="Bert",
    body="bert",
    head_modules={
        "classification": {"out": "classifier"},
        "tagging": {"out": "classifier"},
        "masked_lm": {
            "dense": "cls.predictions.transform.dense",
            "norm": "cls.predictions.transform.LayerNorm",
            "bias": "cls.predictions",
        },
    },
    tokenizer=TokenizerClass(
        name="BertTokenizer",
        special_tokens=_special_tokens("[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]"),
        older_files=("vocab.txt",),
        options=_wordpiece_options,
    ),
)

ROBERTA = BertFormat(
    family="RoBERTa",
    config=RobertaConfig,
    model_types=("roberta",),
    class_prefix="Roberta",
    body="roberta",
    head_modules={
        "classification": {"dense": "classifier.dense", "out": "classifier.out_proj"},
        "tagging": {"out": "classifier"},
        "masked_lm": {"dense": "lm_head.dense", "norm": "lm_head.layer_norm", "bias": "lm_head"},
    },
    fixed={"pad_token_id": 1},  # Its positions count on from this id.
    tokenizer=TokenizerClass(
        name="RobertaTokenizer",
        special_tokens=_special_tokens("<s>", "</s>", "<pad>", "<unk>", "<mask>"),
        older_files=("vocab.json", "merges.txt"),
        options=_byte_level_options,
    ),
)

XLMR = dataclasses.replace(
    ROBERTA,
    family="XLM-R",
    config=XlmrConfig,
    model_types=("xlm-roberta",),
    class_prefix="XLMRoberta",
    tokenizer=TokenizerClass(
        name="XLMRobertaTokenizer",
        special_tokens=ROBERTA.tokenizer.special_tokens,
        older_files=("sentencepiece.bpe.model",),
    ),
)
