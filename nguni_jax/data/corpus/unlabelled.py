"""Draws windows of text from a corpus, and adds their noise."""

import itertools
from collections.abc import Mapping

import numpy as np

from nguni_jax.data.batches import Batch, among_empty_rows
from nguni_jax.data.corpus.continuation import Continuation
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.sampling import DrawsForRows, Windows, cut_into_windows, examples_drawn, sampling_shares
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform.errors import UserError

Noise = NoiseScheme | Masking | Continuation


class UnlabelledExamples:
    """A corpus's examples. All are of one length, so a share of the examples is that share of the tokens."""

    def __init__(
        self,
        corpus: Corpus,
        vocabulary: Vocabulary,
        noise: Noise,
        *,
        lengths: Mapping[str, int],
        batch_size: int,
        seed: int,
        validation_examples: int,
    ) -> None:
        self.corpus = corpus
        self.noise = noise
        self.window = noise.window(lengths)
        self.streams = corpus.prepare(vocabulary)
        for language, streams in self.streams.items():
            if len(streams.train) < self.window:
                raise UserError(
                    f"The corpus for {language} ({corpus.sources[language].title}) has {len(streams.train):,} tokens "
                    f"to train on, and one example takes {self.window:,}. Add text, or shorten TASK_FEATURE_LENGTHS."
                )
        self.shares = sampling_shares([len(streams.train) for streams in self.streams.values()], corpus.alpha)
        self._windows = [Windows(streams.train, self.window, seed, name) for name, streams in self.streams.items()]
        self._batch_size = batch_size
        self._seed = seed
        self._validation_examples = validation_examples

    @property
    def per_epoch(self) -> int:
        return sum(windows.per_epoch for windows in self._windows)

    def _drawn(self, first_step: int, last_step: int) -> list[tuple[int, int]]:
        """Gives the range of each language's windows that these steps take."""
        before, after = (examples_drawn(step * self._batch_size, self.shares) for step in (first_step, last_step))
        return list(zip(before, after, strict=True))

    def tokens_trained(self, first_step: int, last_step: int) -> dict[str, int]:
        drawn = zip(self.streams, self._drawn(first_step, last_step), strict=True)
        return {language: (stop - first) * self.window for language, (first, stop) in drawn}

    def training_batch(self, step: int, rows: np.ndarray | None = None) -> Batch:
        """Builds a step's batch. Given `rows`, it reads and corrupts only those, and leaves the others empty."""
        if rows is None or not len(rows):
            rows = np.arange(self._batch_size)
        drawn = zip(self._windows, self._drawn(step, step + 1), strict=True)
        places = [(windows, number) for windows, (first, stop) in drawn for number in range(first, stop)]
        by_language = itertools.groupby((places[row] for row in rows), key=lambda place: place[0])
        text = np.concatenate([windows.take([number for _, number in group]) for windows, group in by_language])
        # The dropout keys come from (seed, step), so the noise takes a stream of its own.
        random = np.random.default_rng(np.random.SeedSequence([self._seed, step], spawn_key=[1]))
        if len(rows) == self._batch_size:
            return self.noise.batch(text, random, self.window)
        built = self.noise.batch(text, DrawsForRows(random, rows, self._batch_size), self.window)
        return among_empty_rows(built, rows, self._batch_size)

    def largest_batch(self) -> Batch:
        return self.training_batch(0)

    def validation_sets(self) -> dict[str, Batch]:
        """Gives windows spread evenly over the held-out text, with the same noise in every run."""
        sets = {}
        for language, streams in self.streams.items():
            text = cut_into_windows(streams.validation, self.window)
            count = min(len(text), self._validation_examples)
            if count:
                spread = text[np.arange(count) * len(text) // count]
                sets[self.corpus.task_name(language)] = self.noise.batch(spread, np.random.default_rng(0), self.window)
        return sets
