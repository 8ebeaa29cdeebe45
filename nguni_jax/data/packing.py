"""Turns sentences and texts into the segments that a model answers on, and packs those into rows."""

import array
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nguni_jax.data.batches import Batch, round_up
from nguni_jax.data.vocabularies import Vocabulary

Reading = Literal["enclosed", "ended", "causal"]
"""How a model reads a text: between its start and end tokens, before its end token, or from left to right."""


class Segment(NamedTuple):
    """What the model reads at once: an example, or one window of a long sentence."""

    tokens: list[int]
    picks: list[int]
    """Where it answers: at the first token of each word or of the text, or if it reads causally at the last."""
    labels: Sequence[int] = ()
    widths: Sequence[int] = ()
    """If it averages its answers over each word, how many tokens from each pick on are that word's."""


class Encoded(NamedTuple):
    segments: list[Segment]
    is_cut: bool

    def labelled(self, labels: Sequence[int]) -> "Encoded":
        remaining = iter(labels)
        segments = [x._replace(labels=list(itertools.islice(remaining, len(x.picks)))) for x in self.segments]
        return self._replace(segments=segments)


class _Ragged:
    """Lists of integers, laid end to end."""

    def __init__(self, typecode: str) -> None:
        self.values, self._ends = array.array(typecode), array.array("q", [0])

    def append(self, values: Sequence[int]) -> None:
        self.values.extend(values)
        self._ends.append(len(self.values))

    def __getitem__(self, index: int) -> list[int]:
        return self.values[self._ends[index] : self._ends[index + 1]].tolist()


class EncodedExamples:
    """Labelled examples in a few bytes for each token, where lists of them would take some hundred."""

    def __init__(self, examples: Iterable[Encoded] = ()) -> None:
        self._tokens, self._picks, self._labels, self._widths = (_Ragged("i") for _ in Segment._fields)
        self._segment_ends = array.array("q", [0])
        self.cut = self.longest_segment = 0
        self.extend(examples)

    def extend(self, examples: Iterable[Encoded]) -> None:
        for example in examples:
            for tokens, picks, labels, widths in example.segments:
                self._tokens.append(tokens)
                self._picks.append(picks)
                self._labels.append(labels)
                self._widths.append(widths)
                self.longest_segment = max(self.longest_segment, len(tokens))
            self._segment_ends.append(self._segment_ends[-1] + len(example.segments))
            self.cut += example.is_cut

    def __len__(self) -> int:
        return len(self._segment_ends) - 1

    def segments(self, index: int) -> list[Segment]:
        numbers = range(self._segment_ends[index], self._segment_ends[index + 1])
        return [Segment(self._tokens[n], self._picks[n], self._labels[n], self._widths[n]) for n in numbers]

    @property
    def tokens(self) -> np.ndarray:
        """All the tokens, as a view through which they can be renumbered."""
        return np.frombuffer(self._tokens.values, np.intc)


def enclosure(vocabulary: Vocabulary, reading: Reading) -> tuple[list[int], list[int]]:
    """Gives the tokens that stand before a text, and those after it."""
    if reading == "causal":
        return list(vocabulary.opening), []
    return [vocabulary.special.start] if reading == "enclosed" else [], [vocabulary.special.end]


def encode(
    inputs: Sequence[Sequence[str]],
    vocabulary: Vocabulary,
    length: int,
    *,
    tagging: bool,
    reading: Reading,
    averages: bool = False,
) -> list[Encoded]:
    """Encodes the words to tag, or one text, of each input. A long sentence is windowed, so every word gets a pick."""
    special, gap, is_causal = vocabulary.special, vocabulary.between_words, reading == "causal"
    start, end = enclosure(vocabulary, reading)
    room = length - len(start) - len(end)

    def ids_of(texts: Iterable[str], encode_each: Callable[[list[str], int], Sequence[Any]]) -> dict[str, list[int]]:
        distinct = list(dict.fromkeys(texts))
        found = zip(distinct, encode_each(distinct, room + 1), strict=True)
        return {text: ids if isinstance(ids, list) else ids.tolist() for text, ids in found}

    def windows(words: Sequence[str]) -> Iterator[Segment]:
        tokens, picks, widths = list(start), list[int](), list[int]()
        for number, word in enumerate(words):
            ids = (pieces if number else first_pieces)[word][:room] or [special.unknown or 0]
            if picks and len(tokens) - len(start) + len(gap) + len(ids) > room:
                yield Segment(tokens + end, picks, widths=widths)
                tokens, picks, widths = list(start), [], []
            if picks:
                tokens += gap
            picks.append(len(tokens) + (len(ids) - 1 if is_causal and not averages else 0))
            if averages:
                widths.append(len(ids))
            tokens += ids
        if picks:
            yield Segment(tokens + end, picks, widths=widths)

    def whole(ids: list[int]) -> Encoded:
        tokens = [*start, *ids[:room], *end] or [special.start]
        pick = len(tokens) - 1 if is_causal else 0
        return Encoded([Segment(tokens, [pick])], is_cut=len(ids) > room)

    every_text = itertools.chain.from_iterable(inputs)
    first_pieces = pieces = ids_of(every_text, vocabulary.encode_words if tagging else vocabulary.encode_starts)
    if not tagging:
        return [whole(pieces[text]) for (text,) in inputs]
    if is_causal:  # Its tokenizer is given running text, which begins with no space.
        first_pieces = ids_of((words[0] for words in inputs if words), vocabulary.encode_starts)
    return [Encoded(list(windows(words)), is_cut=False) for words in inputs]


def assign_rows(lengths: Sequence[int], row_length: int) -> list[list[int]]:
    """Assigns segments to rows: the longest first, and each to the fullest row that still has room."""
    rows: list[list[int]] = []
    by_room: list[list[list[int]]] = [[] for _ in range(row_length + 1)]
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        room = next((room for room in range(lengths[index], row_length) if by_room[room]), row_length)
        if room == row_length:
            rows.append([])
        row = by_room[room].pop() if room < row_length else rows[-1]
        row.append(index)
        by_room[room - lengths[index]].append(row)
    return rows


def pack(segments: Sequence[Segment], row_length: int) -> tuple[Batch, np.ndarray]:
    """Packs segments into rows. It also gives each pick's place in turn, as an index into the rows laid end to end."""
    rows = assign_rows([len(segment.tokens) for segment in segments], row_length)
    names = ["tokens", "positions", "segments", "picks", "labels", "weights"]
    if any(segment.widths for segment in segments):
        names.append("widths")
    batch = {name: np.zeros((len(rows), row_length), np.int32) for name in names}
    places: list[Sequence[int]] = [()] * len(segments)
    for row, members in enumerate(rows):
        first_token = first_pick = 0
        for number, index in enumerate(members, 1):
            tokens, picks, labels, widths = segments[index]
            at_tokens, at_picks = (
                (row, slice(first_token, first_token + len(tokens))),
                (row, slice(first_pick, first_pick + len(picks))),
            )
            batch["tokens"][at_tokens] = tokens
            batch["positions"][at_tokens] = np.arange(len(tokens))
            batch["segments"][at_tokens] = number
            batch["picks"][at_picks] = np.add(picks, first_token)
            batch["labels"][at_picks] = labels or 0
            batch["weights"][at_picks] = 1
            if widths:
                batch["widths"][at_picks] = widths
            places[index] = range(row * row_length + first_pick, row * row_length + first_pick + len(picks))
            first_token, first_pick = first_token + len(tokens), first_pick + len(picks)
    return batch, np.fromiter(itertools.chain.from_iterable(places), np.int64)


def row_length_for(longest_segment: int) -> int:
    """Gives room for the longest segment, rounded up so that tasks share shapes. Short rows would pack poorly."""
    return max(128, round_up(longest_segment, 32))
