"""Says what an architecture must tell of how Transformers stores it."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nguni_jax.data.vocabularies import PieceVocabulary, SpecialIds, Vocabulary, tokenizer_file
from nguni_jax.models.interfaces import Head, ModelConfig
from nguni_jax.models.lazy import Tensors
from nguni_jax.platform.errors import UserError, first_line

TheirConfig = Mapping[str, Any]
"""The contents of a config.json."""

INPUT_LENGTH_KEY = "nguni_jax_input_length"
AVERAGING_KEY = "nguni_jax_averages_pieces"
CLASS_ENDINGS: dict[Head, str] = {
    "none": "Model",
    "masked_lm": "ForMaskedLM",
    "tagging": "ForTokenClassification",
    "classification": "ForSequenceClassification",
    "generation": "ForConditionalGeneration",
    "causal_lm": "ForCausalLM",
}

_KEYS_OF_ANY_MODEL = {
    *("architectures", "model_type", "dtype", "torch_dtype", "use_cache", "cache_implementation", "return_dict"),
    *("id2label", "label2id", "problem_type", "finetuning_task", "tokenizer_class", "quantization_config"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "initializer_range", "init_std"),
    *("gradient_checkpointing", "output_attentions", "output_hidden_states", "max_length", "min_length", "num_beams"),
    *("early_stopping", "length_penalty", "repetition_penalty", "do_sample", "temperature", "top_k", "top_p"),
    *("typical_p", "num_beam_groups", "num_return_sequences", "forced_bos_token_id", "no_repeat_ngram_size"),
}
"""These are read elsewhere, or say nothing of what the network computes."""
_PREFIXES_OF_NOTES = ("_", "transformers", "unsloth", "nguni_jax_")


class Unsupported(Exception):
    """A model's files ask for something that its architecture does not do. The message has no capital or full stop."""


def refuse_unknown_keys(theirs: TheirConfig, honoured: Collection[str]) -> None:
    """Refuses a config.json that sets a key which is neither honoured nor known to be harmless."""
    for key, value in theirs.items():
        if value and key not in (*honoured, *_KEYS_OF_ANY_MODEL) and not key.startswith(_PREFIXES_OF_NOTES):
            raise Unsupported(
                f"it sets {key} to {str(value)[:60]}, which is not supported. If the model computes the same without "
                "that, remove it from a copy of the folder"
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenizerClass:
    """One of Transformers' tokenizer classes."""

    name: str
    special_tokens: Mapping[str, tuple[str, str | None]]
    """For each field of `SpecialIds`, the key that names its token in tokenizer_config.json, and the usual token.

    One that has no usual token may be absent. Padding is then the end token, and so is the start.
    """
    older_files: tuple[str, ...]
    """The files from which Transformers builds it where there is no tokenizer.json."""
    name_for_bytes: str | None = None
    """The class of those of the architecture's models that read bytes."""
    options: Callable[[Mapping[str, Any], Head], dict[str, Any]] = lambda spec, head: {}
    """Gives the settings without which Transformers would alter a tokenizer.json, or not suit it to a head."""
    written_options: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda spec: {}
    """Gives further settings for an export. Other values of these would not change how we read a text."""
    convert: Callable[[Path, Mapping[str, Any]], dict[str, Any] | None] = lambda folder, settings: None
    """Builds the tokenizer.json of a folder for which Transformers cannot. It may raise `Unsupported`."""

    def vocabulary(self, tokenizer_json: str, origin: str, named: Mapping[str, Any] = {}) -> PieceVocabulary:
        """Looks up the special tokens, which are the usual ones unless the tokenizer's settings have `named` others."""
        file, ids = tokenizer_file(tokenizer_json), {}
        try:
            known = file.index.ids
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"The tokenizer.json of {origin} is damaged ({first_line(error)}).") from error
        for role, (key, usual) in self.special_tokens.items():
            if not (stated := named.get(key) or usual):
                continue
            token = token_text(stated)
            if token not in known:
                raise UserError(f"The tokenizer of {origin} has no {token}. Name its {key} in tokenizer_config.json.")
            ids[role] = known[token]
        start = ids["end" if "start" in self.special_tokens else "pad"]
        special = SpecialIds(**{"start": start, "pad": ids["end"], **ids})
        if special.unknown in (special.start, special.end):  # Then it is only a name, and no text is ever lost to it.
            special = dataclasses.replace(special, unknown=None)
        return PieceVocabulary(file, special)


def token_text(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


class TransformersFormat(abc.ABC):
    """Converts one architecture's configuration and weights to and from a Transformers folder."""

    model_types: tuple[str, ...]
    tokenizer: TokenizerClass

    @abc.abstractmethod
    def title(self, config: Any, vocabulary: Vocabulary) -> str:
        """Names the family, for a model card."""

    @abc.abstractmethod
    def import_model(self, theirs: TheirConfig, tensors: Tensors) -> tuple[ModelConfig, Tensors]:
        """Gives our configuration, and the tensors under the names of `their_name`. It may be given no tensors."""

    def foreseen_fault(self, theirs: TheirConfig) -> str | None:
        """Says why the weights will not do, if the configuration already shows it."""
        return None

    @abc.abstractmethod
    def export_config(self, config: Any, special: SpecialIds) -> dict[str, Any]:
        """Gives a config.json that Transformers 4 and 5 read alike."""

    @abc.abstractmethod
    def their_name(self, name: str, layer: int, config: Any) -> str:
        """Names the tensor that holds one of our weights, or one layer of a stacked one."""

    def constant_tensors(self, config: Any) -> dict[str, np.ndarray]:
        """Gives any tensors that Transformers' class needs besides our weights."""
        return {}

    def missing_class(self, config: Any) -> tuple[str, str] | None:
        """If Transformers has no class for this model, names one and gives the code that defines it."""
        return None


def import_labels(theirs: TheirConfig, count: int) -> list[str]:
    """Gives a head's labels, or none if its answer is not simply the best of them."""
    if count < 2 or theirs.get("problem_type") in ("regression", "multi_label_classification"):
        return []
    names = theirs.get("id2label", {})
    return [str(names.get(str(number), f"LABEL_{number}")) for number in range(count)]


def export_head(config: ModelConfig) -> dict[str, Any]:
    """Gives the keys of config.json that hold the labels and the input length."""
    labels = {"id2label": dict(enumerate(config.labels)), "label2id": {x: n for n, x in enumerate(config.labels)}}
    ours = {INPUT_LENGTH_KEY: config.input_length, AVERAGING_KEY: config.averages_pieces}
    return (labels if config.labels else {}) | {key: value for key, value in ours.items() if value}
