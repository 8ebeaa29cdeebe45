"""Cuts a model's vocabulary down to the pieces that a corpus and its characters need."""

import dataclasses
import json
import string
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.raw_text import WORD
from nguni_jax.data.vocabularies import PieceVocabulary, SpecialIds, tokenizer_file
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Network
from nguni_jax.platform.errors import UserError

_LONGEST_WORD = 1000  # In pieces.


def _needed_ids(vocabulary: PieceVocabulary, spec: Mapping[str, Any], texts: Iterable[str]) -> set[int]:
    """Finds the pieces of the texts, running and word by word, and those that spell any word in their characters."""
    ids, characters = set[int](), set(string.printable)
    for chunk in in_chunks(texts):
        words = list({word for text in chunk for word in (*text.split(), *WORD.findall(text))})
        ids.update(*vocabulary.encode_each(chunk), *vocabulary.encode_words(words, _LONGEST_WORD))
        characters.update(*chunk)
    characters |= {character.swapcase() for character in characters}
    normalizer, prefix = vocabulary.file.whole.normalizer, spec["model"].get("continuing_subword_prefix") or "▁"
    characters.update(*(normalizer.normalize_str(x) for x in list(characters) if normalizer), "▁")

    def spells_a_character(piece: str) -> bool:
        if vocabulary.file.index.is_byte_level:
            return len(piece) == 1
        return piece in characters or piece.removeprefix(prefix) in characters or piece.startswith("<0x")

    ids.update(number for piece, number in vocabulary.file.index.ids.items() if spells_a_character(piece))
    ids.update(token["id"] for token in spec["added_tokens"])
    return ids.union(vocabulary.extra_ids, (x for x in dataclasses.astuple(vocabulary.special) if x is not None))


def _merges(spec: Mapping[str, Any]) -> list[list[str]]:
    return [x.split(" ") if isinstance(x, str) else x for x in spec["model"].get("merges", [])]


def _with_parts(ids: set[int], spec: Mapping[str, Any]) -> set[int]:
    """Adds the pieces through which BPE's merges reach those in `ids`."""
    numbers, parts = spec["model"]["vocab"], dict[int, list[int]]()
    for first, second in _merges(spec):
        parts.setdefault(numbers[first + second], []).extend((numbers[first], numbers[second]))
    waiting = list(ids)
    while waiting:
        new = set(parts.get(waiting.pop(), ())) - ids
        ids |= new
        waiting += new
    return ids


def _renumbered(value: Any, new: Mapping[int, int]) -> Any:
    """Replaces every whole number in a JSON value with its new id."""
    if isinstance(value, list | tuple):
        return [_renumbered(x, new) for x in value]
    return new[value] if type(value) is int else value


def _renumber_processor(processor: Any, new: Mapping[int, int]) -> None:
    for inner in processor.get("processors", []):
        _renumber_processor(inner, new)
    for token in processor.get("special_tokens", {}).values():
        token["ids"] = _renumbered(token["ids"], new)
    processor |= {key: _renumbered(processor[key], new) for key in ("cls", "sep") if key in processor}


def _trimmed_tokenizer(spec: dict[str, Any], new: Mapping[int, int]) -> str:
    model = spec["model"]
    if isinstance(model["vocab"], list):
        model["vocab"] = [piece for number, piece in enumerate(model["vocab"]) if number in new]
        model["unk_id"] = _renumbered(model["unk_id"], new)
    else:
        kept = model["vocab"] = {piece: new[number] for piece, number in model["vocab"].items() if number in new}
        if "merges" in model:
            model["merges"] = [x for x in _merges(spec) if all(piece in kept for piece in (*x, "".join(x)))]
    spec["added_tokens"] = [token | {"id": new[token["id"]]} for token in spec["added_tokens"] if token["id"] in new]
    _renumber_processor(spec.get("post_processor") or {}, new)
    return json.dumps(spec | {"padding": None}, ensure_ascii=False)


def _ids_in(value: Any) -> Collection[int]:
    return [n for x in value for n in _ids_in(x)] if isinstance(value, list) else [value] * (type(value) is int)


def trimmed(model: StoredModel, texts: Iterable[str]) -> StoredModel:
    """Keeps the pieces in their order. Text in the corpus gets the same ones as before, and so the same states."""
    vocabulary = model.vocabulary
    if not isinstance(vocabulary, PieceVocabulary):
        raise UserError(f"{model.name} reads bytes, so it has no vocabulary to trim.")
    spec = json.loads(vocabulary.file.text)
    if "merges" in spec["model"] and (
        spec["model"].get("continuing_subword_prefix") or spec["model"].get("end_of_word_suffix")
    ):
        raise UserError(f"The tokenizer of {model.name} marks its merges with affixes, and cannot be trimmed.")
    with_ids = {key: x for key, x in model.generation.items() if key.endswith(("_id", "_ids", "suppress_tokens"))}
    own_texts = [
        vocabulary.chat_template or "",
        *([*model.task.prefixes, model.task.separator or ""] if model.task else []),
    ]
    needed = _needed_ids(vocabulary, spec, texts) | _needed_ids(vocabulary, spec, own_texts)
    needed = _with_parts(needed.union(_ids_in(list(with_ids.values()))), spec)
    kept = sorted(number for number in needed if number < model.config.vocab_size)
    new = {old: number for number, old in enumerate(kept)}

    config = dataclasses.replace(model.config, vocab_size=len(kept))
    shapes = Network(config).shapes

    def open_weights() -> NamedArrays:
        for name, weight in model.open_weights():
            axes = np.flatnonzero(np.not_equal(weight.shape, shapes[name].shape))
            yield name, np.asarray(weight).take(kept, axes[0]) if len(axes) else weight

    special = SpecialIds(**{role: _renumbered(x, new) for role, x in dataclasses.asdict(vocabulary.special).items()})
    noise = model.noise and dataclasses.replace(
        model.noise, first_sentinel=new[model.noise.first_sentinel], start_id=special.start, end_id=special.end
    )
    return dataclasses.replace(
        model,
        config=config,
        vocabulary=dataclasses.replace(vocabulary, file=tokenizer_file(_trimmed_tokenizer(spec, new)), special=special),
        generation={**model.generation, **{key: _renumbered(x, new) for key, x in with_ids.items()}},
        noise=noise,
        open_weights=open_weights,
    )
