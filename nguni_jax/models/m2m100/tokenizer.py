"""Gives M2M100 a tokenizer.json like NLLB's. Transformers reads its SentencePiece files only in Python."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from nguni_jax.models.transformers_format import Unsupported

PIECES_FILE = "sentencepiece.bpe.model"


def convert(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Builds the tokenizer of an M2M100, and gives None for an NLLB, which needs no help."""
    if settings.get("legacy_behaviour"):
        raise Unsupported("its legacy_behaviour puts the language's token last, which is not supported")
    if (folder / "tokenizer.json").exists() or not (folder / "vocab.json").exists():
        return None
    from transformers import M2M100Tokenizer
    from transformers.convert_slow_tokenizer import import_protobuf
    from transformers.tokenization_utils_base import generate_merges

    theirs = M2M100Tokenizer.from_pretrained(folder)
    model = import_protobuf().ModelProto.FromString((folder / PIECES_FILE).read_bytes())
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == piece.NORMAL}
    # The published vocab.json lacks a few pieces. Transformers loses those to <unk>, and here they are spelt out.
    scores = {piece: score for piece, score in scores.items() if piece in theirs.encoder}
    if model.trainer_spec.model_type != model.trainer_spec.BPE:
        raise Unsupported(f"its {PIECES_FILE} is not a BPE model")
    ids = theirs.encoder | theirs.lang_token_to_id
    merges = generate_merges({piece: ids[piece] for piece in scores}, scores)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token=theirs.unk_token, fuse_unk=True))
    character_map, normalizers = model.normalizer_spec.precompiled_charsmap, tokenizers.normalizers
    tokenizer.normalizer = normalizers.Sequence(
        [
            *([normalizers.Precompiled(character_map)] if character_map else []),
            normalizers.Replace(tokenizers.Regex(" {2,}"), " "),
            normalizers.Strip(),
        ]
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens([*theirs.all_special_tokens, *theirs.lang_token_to_id])
    if extra := theirs.get_added_vocab().keys() - ids.keys():
        raise Unsupported(f"it has added tokens, such as {min(extra)!r}, which is not supported")
    return json.loads(tokenizer.to_str())


def options(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Lists the languages' tokens, since NLLB's class would otherwise add all of its own."""
    special = [token["content"] for token in spec["added_tokens"] if token["special"]]
    languages = [token for token in special if "_" in token]
    mask = {} if "<mask>" in special else {"mask_token": None}
    return {"additional_special_tokens": languages, "src_lang": _first_language(languages), **mask}


def _first_language(languages: list[str]) -> str | None:
    return next((token for token in ("eng_Latn", "__en__", *languages) if token in languages), None)
