"""Reads a model's own settings for generating text, which keep Transformers' names from import to export."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nguni_jax.checkpoints.json_files import read_json
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform.errors import UserError

Generation = Mapping[str, Any]

NEUTRAL: Generation = {
    "max_length": 20,
    "max_new_tokens": None,
    "num_beams": None,
    "length_penalty": 1.0,
    "early_stopping": False,
    "min_length": 0,
    "min_new_tokens": 0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "bad_words_ids": [],
    "do_sample": False,
    "num_beam_groups": 1,
    "penalty_alpha": 0.0,
    "guidance_scale": 1.0,
    "renormalize_logits": False,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "sequence_bias": None,
    "force_words_ids": None,
    "forced_decoder_ids": None,
    "stop_strings": None,
    "watermarking_config": None,
}
"""The settings that can change a search's result, each with the value at which it says nothing."""

_IDS = ("decoder_start_token_id", "eos_token_id", "pad_token_id")
_SAMPLING = ("temperature", "top_k", "top_p", "typical_p")
_ABOUT_THE_FILE = ("_from_model_config", "transformers_version")


def token_ids(vocabulary: Vocabulary, generation: Generation) -> dict[str, Any]:
    """Gives the ids with which Transformers starts, ends and pads an output."""
    special = vocabulary.special
    usual = zip(_IDS, (special.start, special.end, special.pad), strict=True)
    return {key: generation.get(key, value) for key, value in usual}


def stop_ids(vocabulary: Vocabulary, generation: Generation) -> tuple[int, ...]:
    ids = token_ids(vocabulary, generation)["eos_token_id"]
    return tuple(ids) if isinstance(ids, list) else (ids,)


def rules_of(generation: Generation) -> Generation:
    """Picks the settings that change a search's result, other than the length and beams that every result records."""
    deciding = {*NEUTRAL, *_IDS} - {"max_length", "num_beams"}
    return {key: value for key, value in generation.items() if key in deciding}


def only_ids(generation: Generation) -> Generation:
    """Keeps the ids that start, end and pad an output, and none of the settings of a search or of sampling."""
    return {key: value for key, value in generation.items() if key in _IDS}


def read_generation(
    folder: Path, config: Mapping[str, Any], vocabulary: Vocabulary, origin: str
) -> tuple[Vocabulary, Generation]:
    """Gives the vocabulary with the decoder's start id, and those settings that say more than the vocabulary does."""
    if (path := folder / "generation_config.json").exists():
        stated = read_json(path)
    else:  # Older releases kept them in config.json, where some wrote out every default, one beam among them.
        keys = [*NEUTRAL, *(_SAMPLING if config.get("do_sample") else ())]
        stated = {key: config.get(key) for key in keys if (key, config.get(key)) != ("num_beams", 1)}
    stated = {key: config.get(key) for key in _IDS} | {key: x for key, x in stated.items() if x is not None}
    silent = {**NEUTRAL, **token_ids(vocabulary, {})}
    own = {key: x for key, x in stated.items() if key not in _ABOUT_THE_FILE and x not in (None, silent.get(key))}
    ids = token_ids(vocabulary, own)
    for number in ids["decoder_start_token_id"], *stop_ids(vocabulary, own):
        if not isinstance(number, int) or not 0 <= number < config.get("vocab_size", vocabulary.size):
            raise UserError(f"{origin} starts or ends its outputs with {number!r}, which is not one of its ids.")
    for key, least in ("max_length", 2), ("max_new_tokens", 1):
        if not isinstance(length := own.get(key, least), int) or length < least:
            raise UserError(f"The {key} of {origin} is {length!r}, and must be a whole number from {least}.")
    special = dataclasses.replace(vocabulary.special, start=ids["decoder_start_token_id"])
    return dataclasses.replace(vocabulary, special=special), own
