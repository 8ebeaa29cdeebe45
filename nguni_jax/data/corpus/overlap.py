"""Finds test text in unlabelled documents, and takes it out.

A document overlaps a test text if they share 10 words in a row, or if it holds the whole of a test text or
sentence with 5 to 9 words. Letter case, Unicode's normal form, digits and punctuation are ignored.
"""

import dataclasses
import functools
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nguni_jax.data.corpus.sources import FilteredText
from nguni_jax.data.files.readers import in_chunks, tidy_documents
from nguni_jax.data.task import Task
from nguni_jax.platform.errors import UserError

SHORTEST, LONGEST = 5, 10

_WORD = re.compile(r"[^\W\d_]+")
# A passage is a sentence or a line, or 400 characters of a longer one. It ends in white space, so no word is cut.
_PASSAGE = re.compile(r""".{0,400}?(?:[.!?]["'\u201d\u2019)]{0,3}\s|\n|\Z)|.{0,400}\s|\S+\s?""", re.DOTALL)
_SENTENCE_END = re.compile(r"""[.!?]["'\u201d\u2019)]{0,3}\s+(?=\S)|\n""")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS = 26


def normal_form(text: str) -> str:
    """Gives the spelling in which texts are compared, so that a letter and its accent equal the accented letter."""
    return unicodedata.normalize("NFC", text)


def _words(text: str, normalises: bool = True) -> list[str]:
    return _WORD.findall(normal_form(text.lower()) if normalises else text.lower())


def _short_sentences(text: str) -> list[str]:
    sentences = _SENTENCE_END.split(text)
    return [x for x in sentences if SHORTEST <= len(_words(x)) < LONGEST] if len(sentences) > 1 else []


class _Words:
    """Holds texts as one array of word hashes."""

    def __init__(self, texts: Sequence[str], normalises: bool) -> None:
        words = [_words(text, normalises) for text in texts]
        self.lengths = np.fromiter(map(len, words), np.int64, len(words))
        self.owner = np.repeat(np.arange(len(texts)), self.lengths)
        self.remaining = self.lengths.cumsum()[self.owner] - np.arange(len(self.owner))
        self._hashes = np.fromiter(map(hash, itertools.chain.from_iterable(words)), np.int64).view(np.uint64)

    def runs(self, starts: np.ndarray, length: int) -> np.ndarray:
        """Hashes the `length` words from each start."""
        total = np.zeros(len(starts), np.uint64)
        for offset in range(length):
            total = (total + self._hashes[starts + offset]) * _MULTIPLIER
        return total

    def slots(self, starts: np.ndarray) -> np.ndarray:
        return self.runs(starts, SHORTEST) >> np.uint64(64 - _FILTER_BITS)


class Found(NamedTuple):
    """What a search of some documents found."""

    overlaps: np.ndarray
    """For each document, whether it holds test text."""
    shared: np.ndarray
    """The hashes of the runs of words that the documents share with the test sets."""
    is_test_text: list[np.ndarray]
    """For each document that overlaps, whether each of its words is in such a run."""


class TestSets:
    """An index of the tasks' test examples: their inputs, and their references."""

    __test__ = False

    def __init__(self, tasks: Sequence[Task], *, by_document: bool = False) -> None:
        """Indexes the tasks. A run that began by dropping whole documents, compared as spelt, needs `by_document`."""
        self._by_document = by_document
        self.names = [task.name for task in tasks]
        self._texts: list[str] = []
        self._example_of_text: list[int] = []
        self._examples: dict[str, range] = {}
        count = 0
        for task in tasks:
            first = count
            for example in task.examples("test"):
                texts = [example.text, *(example.targets if task.kind == "text_to_text" else ())]
                if not by_document:  # A corpus may have a line for each sentence, too short for a run of ten words.
                    texts += [sentence for text in texts for sentence in _short_sentences(text)]
                self._texts += texts
                self._example_of_text += [count] * len(texts)
                count += 1
            self._examples[task.name] = range(first, count)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("\0".join([str(self._by_document), *sorted(self._texts)]).encode()).hexdigest()

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The runs' hashes in order, each one's example, and a table that rules out most starts at a glance."""
        words = _Words(self._texts, normalises=not self._by_document)
        run_length = np.minimum(words.lengths, LONGEST)[words.owner]
        starts = [np.flatnonzero((run_length == n) & (words.remaining >= n)) for n in range(SHORTEST, LONGEST + 1)]
        hashes = np.concatenate([words.runs(some, n) for n, some in enumerate(starts, SHORTEST)])
        possible = np.zeros(1 << _FILTER_BITS, bool)
        possible[words.slots(np.concatenate(starts))] = True
        order = hashes.argsort()
        return hashes[order], np.array(self._example_of_text)[words.owner[np.concatenate(starts)]][order], possible

    def search(self, documents: Sequence[str]) -> Found:
        hashes, _, possible = self._index
        words = _Words(documents, normalises=not self._by_document)
        starts = np.flatnonzero(words.remaining >= SHORTEST)
        starts = starts[possible[words.slots(starts)]]
        is_test_text, shared = np.zeros(len(words.owner), bool), []
        for length in range(SHORTEST, LONGEST + 1):
            starts = starts[words.remaining[starts] >= length]
            runs = words.runs(starts, length)
            is_shared = hashes.searchsorted(runs, "right") > hashes.searchsorted(runs)
            is_test_text[starts[is_shared, None] + np.arange(length)] = True
            shared.append(runs[is_shared])
        overlaps = np.bincount(words.owner[is_test_text], minlength=len(documents)) > 0
        spans = zip(words.lengths.cumsum()[overlaps], words.lengths[overlaps], strict=True)
        return Found(overlaps, np.unique(np.concatenate(shared)), [is_test_text[end - n : end] for end, n in spans])

    def remainder(self, documents: Sequence[str], found: Found) -> Iterator[str]:
        """Yields the documents without the test text that `search` found in them."""
        marks = iter(found.is_test_text)
        for document, overlaps in zip(documents, found.overlaps, strict=True):
            if not overlaps:
                yield document
            elif not self._by_document:
                yield from tidy_documents(_clean_stretches(document, next(marks)))

    def examples_touched(self, shared: np.ndarray) -> dict[str, tuple[int, int]]:
        """Counts, for each task, the test examples that hold one of these runs, and all its test examples."""
        hashes, examples, _ = self._index
        touched = set(examples[np.isin(hashes, shared)].tolist())
        return {name: (len(touched.intersection(span)), len(span)) for name, span in self._examples.items()}


def _clean_stretches(document: str, is_test_text: np.ndarray) -> Iterator[str]:
    """Yields the text between the passages that hold test text. Joining it up could spell a test text anew."""
    passages = _PASSAGE.findall(document)
    passage_of_word = np.repeat(np.arange(len(passages)), [len(_words(passage)) for passage in passages])
    dropped = [-1, *np.unique(passage_of_word[is_test_text]), len(passages)]
    return ("".join(passages[before + 1 : after]) for before, after in itertools.pairwise(dropped))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithoutOverlap(FilteredText):
    """A source less every passage that overlaps a test set."""

    test_sets: TestSets

    def fingerprint(self) -> object:
        return self.source.fingerprint(), self.test_sets.fingerprint

    def documents(self) -> Iterator[str]:
        had_text = has_text = False
        for chunk in in_chunks(self.source.documents()):
            left = list(self.test_sets.remainder(chunk, self.test_sets.search(chunk)))
            had_text, has_text = True, has_text or bool(left)
            yield from left
        if had_text and not has_text:
            raise UserError(f"All of {self.title} is test text, which is not trained on. Point CORPUS at other text.")
