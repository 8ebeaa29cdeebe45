"""Turns text into ids and back. Text is only ever text: `</s>` in it never becomes a special token."""

import dataclasses
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers

_CHARACTERS_PER_PIECE = 32  # Generous, so that the start of a long text nearly always holds enough pieces.
_EXTRA_ID = re.compile(r"▁?<extra_id_(\d+)>")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpecialIds:
    """The ids that a model sets aside. Batches mark their padding by segments, so only exports need `pad`."""

    start: int
    """The id that comes before a text that an encoder reads alone, or before a decoder's output."""
    end: int
    pad: int
    unknown: int | None = None
    mask: int | None = None


@dataclasses.dataclass(frozen=True)
class ByteVocabulary:
    """A vocabulary in which byte `b` has id `b + 3`."""

    special: SpecialIds = SpecialIds(start=0, end=1, pad=0, unknown=2)

    size = 259
    fingerprint = "bytes"
    storage_dtype = "uint8"  # No byte of UTF-8 is over 244.
    extra_ids = range(259, 384)
    between_words = (ord(" ") + 3,)
    opening = ()

    def fits(self, embeddings: int) -> bool:
        return self.size <= embeddings

    def encode(self, text: str) -> np.ndarray:
        return np.frombuffer(text.encode(), np.uint8) + np.uint8(3)

    def encode_joined(self, documents: Sequence[str]) -> np.ndarray:
        """Encodes the documents as one run of ids, with a newline after each."""
        return self.encode("\n".join([*documents, ""]))

    def encode_starts(self, texts: Sequence[str], count: int) -> list[np.ndarray]:
        """Gives at least the first `count` ids of each text, however long it is."""
        return [self.encode(text[:count]) for text in texts]

    def encode_words(self, words: Sequence[str], count: int) -> list[np.ndarray]:
        return self.encode_starts(words, count)

    def spell(self, ids: Iterable[int]) -> str:
        return self.decode(ids)

    def decode(self, ids: Iterable[int]) -> str:
        return bytes(int(i) - 3 for i in ids if 3 <= i < self.size).decode(errors="ignore")


class _Index(NamedTuple):
    ids: dict[str, int]
    size: int
    is_sentencepiece: bool
    is_byte_level: bool
    special_tokens: dict[str, int]


@dataclasses.dataclass(frozen=True)
class TokenizerFile:
    """The contents of a `tokenizer.json`, and what is built from them when it is first needed."""

    text: str = dataclasses.field(repr=False)

    @functools.cached_property
    def index(self) -> _Index:
        """Reads the ids from the JSON, since building a tokenizer of 250,000 pieces takes a second."""
        spec = json.loads(self.text)
        pieces = spec["model"]["vocab"]
        is_sentencepiece = isinstance(pieces, list)  # Only a unigram model lists its pieces, each with a score.
        ids = {piece: n for n, (piece, _) in enumerate(pieces)} if is_sentencepiece else dict(pieces)
        size = max(ids.values()) + 1
        ids |= {token["content"]: token["id"] for token in spec["added_tokens"]}
        is_byte_level = '"ByteLevel"' in json.dumps(spec.get("pre_tokenizer"))
        special = {token["content"]: token["id"] for token in spec["added_tokens"] if token["special"]}
        return _Index(ids, max(size, max(ids.values()) + 1), is_sentencepiece, is_byte_level, special)

    @functools.cached_property
    def whole(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_str(self.text)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @functools.cached_property
    def for_text(self) -> tokenizers.Tokenizer:
        """Builds a tokenizer with the same ids that never gives a special one for text that spells it."""
        spec = json.loads(self.text) | {"post_processor": None, "truncation": None, "padding": None}
        if self.index.is_sentencepiece:
            # A unigram model would still find them among its pieces. No text keeps a space until that stage.
            special = [token for token in spec["added_tokens"] if token["special"]]
            names = {token["content"] for token in special}
            for piece in spec["model"]["vocab"]:
                if piece[0] in names or ("<extra_id_" in piece[0] and _EXTRA_ID.fullmatch(piece[0])):
                    piece[0] = f" {piece[0]}"
            for token in special:
                token["content"] = f" {token['content']}"
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
        tokenizer.encode_special_tokens = True
        return tokenizer


tokenizer_file = functools.lru_cache(maxsize=1)(TokenizerFile)
"""A model and the checkpoints made from it build their tokenizer once."""


@dataclasses.dataclass(frozen=True)
class PieceVocabulary:
    """A vocabulary of subwords, as the `tokenizers` library defines it."""

    file: TokenizerFile
    special: SpecialIds
    chat_template: str | None = None

    storage_dtype = "int32"
    between_words = ()

    @property
    def size(self) -> int:
        return self.file.index.size

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.file.text.encode()).hexdigest()

    @property
    def special_tokens(self) -> Mapping[str, int]:
        return self.file.index.special_tokens

    @functools.cached_property
    def opening(self) -> tuple[int, ...]:
        """The special ids that the tokenizer itself puts before a text."""
        sample = self.file.whole.encode("a")
        return tuple(sample.ids[: sum(itertools.takewhile(bool, sample.special_tokens_mask))])

    @functools.cached_property
    def spells_spaces(self) -> bool:
        """Whether a word has other ids after a space than alone."""
        once, twice = self.encode_each(["a", "a a"])
        return self.file.index.is_byte_level or twice != once + once

    @functools.cached_property
    def line_ends(self) -> tuple[int, ...]:
        """The ids whose text holds a line break."""
        pieces = self.file.whole.decode_batch([[number] for number in range(self.size)])
        return tuple(number for number, piece in enumerate(pieces) if "\n" in piece)

    @functools.cached_property
    def extra_ids(self) -> range:
        """Finds the ids of `<extra_id_0>` onward."""
        ids: dict[int, int] = {}
        for piece, piece_id in self.file.index.ids.items():
            if match := _EXTRA_ID.fullmatch(piece):
                # Where Transformers has added second copies to a model's own, the lower id is the trained one.
                ids[int(match[1])] = min(piece_id, ids.get(int(match[1]), piece_id))
        if len(ids) < 2:
            return range(0)
        step = ids[1] - ids[0]
        return range(ids[0], ids[0] + step * len(ids), step)

    def fits(self, embeddings: int) -> bool:
        """Says whether a model has an embedding for each id in use. No text gives a special token with no role."""
        unused = set(self.special_tokens.values()).difference(dataclasses.astuple(self.special))
        return unused.issuperset(range(embeddings, self.size))

    def encode(self, text: str) -> np.ndarray:
        return np.array(self.encode_each([text])[0], np.int32)

    def encode_joined(self, documents: Sequence[str]) -> np.ndarray:
        """Encodes the documents as one run of ids. They need a separator only if white space is kept."""
        if self.file.index.is_byte_level:
            documents = [f"{document}\n" for document in documents]
        return np.array([i for ids in self.encode_each(documents) for i in ids], np.int32)

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.file.for_text.encode_batch_fast(list(texts))]

    def encode_starts(self, texts: Sequence[str], count: int) -> list[list[int]]:
        """Gives at least the first `count` ids of each text, and reads little more of a long one."""
        if self.file.index.is_sentencepiece:  # It drops spaces at the ends, which some converted files forget.
            texts = [text.strip(" ") for text in texts]
        limit = count * _CHARACTERS_PER_PIECE
        starts = self.encode_each([text[:limit] for text in texts])
        return [
            self.encode_starts([text], 4 * count)[0] if len(text) > limit and len(ids) < 2 * count else ids
            for text, ids in zip(texts, starts, strict=True)
        ]

    def encode_words(self, words: Sequence[str], count: int) -> list[list[int]]:
        """Gives at least the first `count` ids of each word, as it would be encoded after a space."""
        return self.encode_starts([f" {word}" for word in words] if self.spells_spaces else words, count)

    def spell(self, ids: Iterable[int]) -> str:
        """Decodes ids with their special tokens, to show what a model reads."""
        return self.file.whole.decode([int(i) for i in ids], skip_special_tokens=False)

    def decode(self, ids: Iterable[int]) -> str:
        return self.file.whole.decode([int(i) for i in ids if i >= 0])


class DocumentVocabulary(PieceVocabulary):
    """Encodes a corpus as a decoder is trained on it, with the end token after each document."""

    @property
    def fingerprint(self) -> str:
        return f"{super().fingerprint} ending in {self.special.end}"

    def encode_joined(self, documents: Sequence[str]) -> np.ndarray:
        framed = ((*self.opening, *ids, self.special.end) for ids in self.encode_each(documents))
        return np.fromiter(itertools.chain.from_iterable(framed), np.int32)


Vocabulary = ByteVocabulary | PieceVocabulary
