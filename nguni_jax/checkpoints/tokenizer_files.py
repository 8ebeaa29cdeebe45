"""Reads and writes a Transformers folder's tokenizer, with the special tokens that it names."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nguni_jax.checkpoints.json_files import read_json, read_json_if_any, write_json
from nguni_jax.data.vocabularies import ByteVocabulary, PieceVocabulary, Vocabulary
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.transformers_format import TokenizerClass, Unsupported, token_text
from nguni_jax.platform.errors import UserError, first_line

_TEMPLATE_FILE = "chat_template.jinja"
_BYTE_TOKENS = {"<pad>", "</s>", "<unk>", *(f"<extra_id_{n}>" for n in range(len(ByteVocabulary.extra_ids)))}


def _added_tokens(folder: Path, settings: Mapping[str, Any]) -> set[str]:
    """Collects the tokens that are listed outside tokenizer.json, wherever a release of Transformers put them."""
    listed = [*settings.get("added_tokens_decoder", {}).values(), *read_json_if_any(folder / "added_tokens.json")]
    for key in "additional_special_tokens", "extra_special_tokens":
        tokens = settings.get(key) or []
        listed += tokens.values() if isinstance(tokens, dict) else tokens
    return set(map(token_text, listed))


def _converted(folder: Path, origin: str) -> dict[str, Any]:
    """Has Transformers build the tokenizer.json that the folder's other files describe."""
    import transformers

    try:
        return json.loads(transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())
    except Exception as error:  # Each of its converters fails in its own way.
        raise UserError(f"The tokenizer of {origin} cannot be read ({first_line(error)}).") from error


def read_vocabulary(folder: Path, config: Mapping[str, Any], usual: TokenizerClass, origin: str) -> Vocabulary:
    settings = read_json_if_any(folder / "special_tokens_map.json") | read_json_if_any(folder / "tokenizer_config.json")
    try:
        added = _added_tokens(folder, settings)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The tokenizer_config.json of {origin} is damaged ({first_line(error)}).") from error
    has_pieces = any((folder / name).exists() for name in ("tokenizer.json", *usual.older_files))
    names_bytes = settings.get("tokenizer_class", config.get("tokenizer_class")) == usual.name_for_bytes
    has_room_for_bytes = config.get("vocab_size") == ByteVocabulary.extra_ids.stop
    if usual.name_for_bytes and (names_bytes or (has_room_for_bytes and not has_pieces)):
        if others := sorted(added - _BYTE_TOKENS):
            raise UserError(
                f"{origin} has tokens added to its bytes, such as {others[0]!r}, and that is not supported."
            )
        return ByteVocabulary()
    if not has_pieces:
        raise UserError(f"{origin} has no tokenizer. Save the model's tokenizer into the same folder.")
    return dataclasses.replace(
        _read_pieces(folder, usual, settings, added, origin), chat_template=_chat_template(folder, settings)
    )


def _chat_template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    if (folder / _TEMPLATE_FILE).exists():
        return (folder / _TEMPLATE_FILE).read_text(encoding="utf-8")
    stated = settings.get("chat_template") or read_json_if_any(folder / "chat_template.json").get("chat_template")
    if isinstance(stated, list):
        return next((each["template"] for each in stated if each["name"] == "default"), None)
    return stated


def _read_pieces(
    folder: Path, usual: TokenizerClass, settings: Mapping[str, Any], added: set[str], origin: str
) -> PieceVocabulary:
    try:
        if converted := usual.convert(folder, settings):
            return usual.vocabulary(json.dumps(converted, ensure_ascii=False), origin, settings)
    except Unsupported as error:
        raise UserError(f"The tokenizer of {origin} cannot be used, because {error}.") from error
    if (folder / "tokenizer.json").exists():
        spec = read_json(folder / "tokenizer.json")
        vocabulary = usual.vocabulary(json.dumps(spec, ensure_ascii=False), origin, settings)
        is_overridden = any(settings.get(key, value) != value for key, value in usual.options(spec, "none").items())
        if added <= vocabulary.file.index.ids.keys() and not is_overridden:
            return vocabulary
    return usual.vocabulary(json.dumps(_converted(folder, origin), ensure_ascii=False), origin, settings)


def write_vocabulary(vocabulary: Vocabulary, config: ModelConfig, max_length: int | None, folder: Path) -> None:
    """Writes the files by hand, because Transformers 4 cannot read the tokenizer_config.json that version 5 saves."""
    usual = architectures.of(config).transformers.tokenizer
    settings: dict[str, Any]
    if isinstance(vocabulary, ByteVocabulary):
        settings = {"tokenizer_class": usual.name_for_bytes, "extra_ids": len(vocabulary.extra_ids)}
    else:
        (folder / "tokenizer.json").write_text(vocabulary.file.text, encoding="utf-8")
        tokens = {number: token for token, number in vocabulary.file.index.ids.items()}
        ids = {key: getattr(vocabulary.special, role) for role, (key, _) in usual.special_tokens.items()}
        settings = {key: tokens.get(number) for key, number in ids.items()}
        spec = json.loads(vocabulary.file.text)
        settings |= usual.options(spec, config.head) | usual.written_options(spec) | {"tokenizer_class": usual.name}
        if vocabulary.chat_template:
            (folder / _TEMPLATE_FILE).write_text(vocabulary.chat_template, encoding="utf-8")
    write_json(settings | ({"model_max_length": max_length} if max_length else {}), folder / "tokenizer_config.json")
