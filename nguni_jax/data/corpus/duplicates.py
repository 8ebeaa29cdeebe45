"""Finds the documents that repeat an earlier one, exactly or nearly.

Near duplicates are found by MinHash on runs of three words, in any letter case and with any punctuation. Two documents
that share 90% of their runs are caught 99 times in 100, and two that share half of them 3 times in 100.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from nguni_jax.data.corpus.overlap import normal_form
from nguni_jax.data.corpus.sources import FilteredText
from nguni_jax.data.files.readers import in_chunks

_RUN, _BANDS, _HASHES_IN_A_BAND = 3, 8, 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _Seen:
    """A set of hashes in 8 bytes each: a few sorted arrays, which merge as they come to be of like size."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, hashes: np.ndarray) -> np.ndarray:
        """Adds the hashes in order, and says of each whether it had come before."""
        distinct, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        is_old = np.zeros(len(distinct), bool)
        for run in self._runs:
            is_old |= run.take(run.searchsorted(distinct), mode="clip") == distinct
        new = distinct[~is_old]
        while self._runs and len(self._runs[-1]) <= 2 * len(new):
            new = np.sort(np.concatenate([self._runs.pop(), new]), kind="stable")
        if len(new):
            self._runs.append(new)
        return is_old[inverse] | (first[inverse] != np.arange(len(hashes)))


def _hashes(texts: Sequence[str]) -> np.ndarray:
    return np.fromiter((xxh3_64_intdigest(text.encode()) for text in texts), np.uint64, len(texts))


def _mixed(x: np.ndarray) -> np.ndarray:
    x = x * _MULTIPLIER
    return x ^ (x >> np.uint64(32))


def _bands(documents: Sequence[str]) -> np.ndarray:
    """Gives each document's hash in each band. One that is shorter than a run counts as a single run."""
    words = [re.findall(r"\w+", normal_form(text.lower())) or [text] for text in documents]
    words = [some + [""] * (_RUN - len(some)) for some in words]
    hashes, lengths = _hashes(list(itertools.chain.from_iterable(words))), np.array(list(map(len, words)))
    starts = np.flatnonzero(np.repeat(lengths.cumsum(), lengths) - np.arange(len(hashes)) >= _RUN)
    runs = np.zeros(len(starts), np.uint64)
    for offset in range(_RUN):
        runs = _mixed(runs + hashes[starts + offset])
    firsts = np.cumsum([0, *(lengths[:-1] - _RUN + 1)])
    bands = np.tile(np.arange(_BANDS, dtype=np.uint64), (len(documents), 1))
    for band in bands.T:
        for _ in range(_HASHES_IN_A_BAND):
            runs = _mixed(runs)  # It is a new hash of the same runs.
            band[:] = _mixed(band + np.minimum.reduceat(runs, firsts))
    return bands


class Repeats(NamedTuple):
    """Says of each of some documents whether it repeats an earlier one."""

    exactly: np.ndarray
    nearly: np.ndarray
    """It is False for those that repeat one exactly."""


class RepeatFinder:
    """Compares each document that it is given with all before it, in under 100 bytes for each."""

    def __init__(self, finds_near: bool = True) -> None:
        self._whole, self._bands = _Seen(), _Seen() if finds_near else None

    def add(self, documents: Sequence[str]) -> Repeats:
        exactly = self._whole.add(_hashes(documents))
        if self._bands is None:
            return Repeats(exactly, np.zeros_like(exactly))
        return Repeats(exactly, self._bands.add(_bands(documents).ravel()).reshape(-1, _BANDS).any(axis=1) & ~exactly)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithoutDuplicates(FilteredText):
    """A source with only the first of each set of duplicates."""

    drops_near: bool

    def fingerprint(self) -> object:
        return self.source.fingerprint(), "near" if self.drops_near else "exact"

    def documents(self) -> Iterator[str]:
        finder = RepeatFinder(self.drops_near)
        for chunk in in_chunks(self.source.documents()):
            yield from itertools.compress(chunk, ~np.logical_or(*finder.add(chunk)))
