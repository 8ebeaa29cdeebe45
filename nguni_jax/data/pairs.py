"""Tokenises the inputs and targets of a text-to-text model, holds them compactly, and packs them into rows."""

import hashlib
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nguni_jax.data.batches import Batch, power_of_two_within, round_up
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.packing import Segment
from nguni_jax.data.sampling import Order
from nguni_jax.data.task import Task
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform.errors import UserError

_TOKENS_IN_A_ROW = 512  # Longer rows waste less on padding, and more on attention between different examples.
_SAMPLED_STEPS = 300
_SHAPE_QUANTILES = (0.6, 0.9, 1.0)  # Each shape costs a compilation, and each padding token its arithmetic.


class Texts(NamedTuple):
    """Token sequences laid end to end."""

    tokens: np.ndarray
    lengths: np.ndarray
    ends: np.ndarray
    cut: int
    """The number of texts that were cut for being too long."""

    @classmethod
    def of(cls, sequences: Sequence[np.ndarray]) -> "Texts":
        lengths = np.array(list(map(len, sequences)))
        return cls(np.concatenate(sequences), lengths, lengths.cumsum(), 0)

    def ids(self, index: int) -> np.ndarray:
        return self.tokens[self.ends[index] - self.lengths[index] : self.ends[index]]

    def each(self) -> list[np.ndarray]:
        return [self.ids(index) for index in range(len(self.lengths))]


def _joined(parts: Sequence[Texts]) -> Texts:
    tokens, lengths = np.concatenate([x.tokens for x in parts]), np.concatenate([x.lengths for x in parts])
    return Texts(tokens, lengths, lengths.cumsum(), sum(x.cut for x in parts))


class Frame(NamedTuple):
    """What a model needs around a task's inputs and targets."""

    prefix: str = ""
    input_opening: tuple[int, ...] = ()
    target_opening: tuple[int, ...] = ()
    separator: str | None = None
    """For a decoder, the text that follows an input in place of EOS."""

    def encode_inputs(self, texts: Sequence[str], vocabulary: Vocabulary, length: int) -> Texts:
        prefixed = [self.prefix + text for text in texts]
        return _encode_texts(prefixed, vocabulary, length, self.input_opening, self.separator)

    def encode_targets(self, texts: Sequence[str], vocabulary: Vocabulary, length: int) -> Texts:
        return _encode_texts(texts, vocabulary, length, self.target_opening, None)


def _encode_texts(
    texts: Sequence[str], vocabulary: Vocabulary, length: int, opening: tuple[int, ...], separator: str | None
) -> Texts:
    """Cuts a long text to `length` tokens. It keeps its EOS, as in Transformers, or else its separator."""
    ending = [vocabulary.special.end] if separator is None else vocabulary.encode(separator).tolist()
    if length <= len(opening) + len(ending):
        raise UserError(f"TASK_FEATURE_LENGTHS of {length} leave this model no room for text. Raise them.")
    encoded: Sequence[Any] = vocabulary.encode_starts([text + (separator or "") for text in texts], length + 1)
    whole_lengths = np.array(list(map(len, encoded)), np.int64) + len(opening) + (separator is None)
    lengths, is_cut = np.minimum(whole_lengths, length), whole_lengths > length
    tokens = np.empty(int(lengths.sum()), vocabulary.storage_dtype)
    for ids, count, end, cut in zip(encoded, lengths.tolist(), lengths.cumsum().tolist(), is_cut, strict=True):
        added = ending if cut or separator is None else []
        first, last = end - count + len(opening), end - len(added)
        tokens[end - count : first], tokens[first:last], tokens[last:end] = opening, ids[: last - first], added
    return Texts(tokens, lengths, lengths.cumsum(), int(is_cut.sum()))


class Pairs:
    def __init__(self, inputs: Texts, targets: Texts, start_id: int) -> None:
        self.inputs, self.targets, self._start_id = inputs, targets, start_id
        self.lengths = np.stack([inputs.lengths, targets.lengths], axis=1)

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return cls(_joined([x.inputs for x in parts]), _joined([x.targets for x in parts]), parts[0]._start_id)

    @classmethod
    def encode(
        cls, texts: Iterable[tuple[str, str]], vocabulary: Vocabulary, inputs: int, targets: int, frame: Frame = Frame()
    ) -> "Pairs":
        parts = [
            (frame.encode_inputs(sources, vocabulary, inputs), frame.encode_targets(answers, vocabulary, targets))
            for chunk in in_chunks(texts, size=lambda pair: len(pair[0]) + len(pair[1]))
            for sources, answers in [zip(*chunk, strict=True)]
        ]
        sources, answers = map(_joined, zip(*parts, strict=True))
        return cls(sources, answers, vocabulary.special.start)

    def __len__(self) -> int:
        return len(self.lengths)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.inputs.tokens, self.targets.tokens, self.lengths:
            digest.update(array.data)
        return digest.hexdigest()[:12]

    @property
    def longest_segment(self) -> int:
        return int(self.lengths.sum(axis=1).max()) - 1

    def segments(self, index: int) -> list[Segment]:
        """Gives a pair as a decoder reads it, with an answer wanted before each token of the target."""
        prompt, target = self.inputs.ids(index).tolist(), self.targets.ids(index).tolist()
        tokens = prompt + target[:-1]
        return [Segment(tokens, list(range(len(prompt) - 1, len(tokens))), target)]

    def share_out(self, indices: Iterable[int], count: int) -> list[list[int]]:
        """Shares examples among `count` rows: the longest input first, and each into the emptiest row."""
        rows: list[list[int]] = [[] for _ in range(count)]
        emptiest = [(0, row) for row in range(count)]
        for index in sorted(indices, key=self.inputs.lengths.__getitem__, reverse=True):
            tokens, row = emptiest[0]
            rows[row].append(index)
            heapq.heapreplace(emptiest, (tokens + self.inputs.lengths[index], row))
        return rows

    def room_for(self, rows: Sequence[Sequence[int]]) -> np.ndarray:
        """Gives the input and target lengths that these rows need."""
        return np.max([self.lengths[row].sum(axis=0) for row in rows], axis=0)

    def pack(self, rows: Sequence[Sequence[int]], shape: np.ndarray) -> Batch:
        def lay_out(texts: Texts, length: int) -> np.ndarray:
            tokens, segments = both = np.zeros((2, len(rows), length), np.int32)
            for row, members in enumerate(rows):
                numbers = np.repeat(np.arange(1, len(members) + 1), texts.lengths[members])
                segments[row, : len(numbers)] = numbers
                tokens[row, : len(numbers)] = np.concatenate([texts.tokens[:0], *map(texts.ids, members)])
            return both

        inputs, input_segments = lay_out(self.inputs, shape[0])
        targets, segments = lay_out(self.targets, shape[1])
        earlier_targets, earlier_segments = (np.pad(x[:, :-1], ((0, 0), (1, 0))) for x in (targets, segments))
        return {
            "encoder_input_tokens": inputs,
            "encoder_segment_ids": input_segments,
            "decoder_input_tokens": np.where(earlier_segments == segments, earlier_targets, self._start_id),
            "decoder_target_tokens": targets,
            "decoder_segment_ids": segments,
            "decoder_loss_weights": (segments > 0).astype(np.int32),
        }

    def pack_all(self) -> Batch:
        row_length = max(_TOKENS_IN_A_ROW, self.inputs.lengths.max())
        # Rounding up leaves the slack that keeps the rows within that length.
        rows = self.share_out(range(len(self)), min(len(self), round(1.1 * len(self.inputs.tokens) / row_length) + 1))
        return self.pack(rows, round_up(self.room_for(rows), 64))


def encode_pairs(task: Task, split: str, vocabulary: Vocabulary, lengths: Mapping[Any, int], frame: Frame) -> Pairs:
    """Encodes a pair for each reference."""
    texts = ((x.text, target) for x in task.examples(split) for target in x.targets)
    return Pairs.encode(texts, vocabulary, lengths["inputs"], lengths["targets"], frame)


class PackedPairs:
    """The steps of a run: exactly `batch_size` pairs each, in a fixed number of rows and one of a few lengths."""

    def __init__(self, pairs: Pairs, order: Order) -> None:
        self._pairs, self.per_epoch = pairs, len(pairs)
        self._order, batch_size = order, order.batch_size
        # A power of two, which devices and microbatches divide.
        self.rows = power_of_two_within(min(batch_size * pairs.inputs.lengths.mean() / _TOKENS_IN_A_ROW, batch_size))
        needs = [pairs.room_for(pairs.share_out(draw, self.rows)) for draw in self._order.sample(_SAMPLED_STEPS)]
        shapes = np.quantile(needs, _SHAPE_QUANTILES, axis=0, method="higher")
        shapes[-1] = np.maximum(shapes[-1], pairs.lengths.max(axis=0))
        self._shapes = round_up(shapes, 32)

    def training_batch(self, step: int) -> Batch:
        indices, count = self._order.of_step(step), self.rows
        while True:
            rows = self._pairs.share_out(indices, count)
            fits = (self._shapes >= self._pairs.room_for(rows)).all(axis=1)
            if fits.any():
                return self._pairs.pack(rows, self._shapes[fits.argmax()])
            count *= 2  # A rare step. With a row for each pair, any fits.

    def largest_batch(self) -> Batch:
        return self._pairs.pack([[0]] * self.rows, self._shapes[-1])
