"""Implements masked-LM noise. The trainer and the SeqIO tasks both call this one implementation."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
from jaxtyping import Int

from nguni_jax.data.batches import Batch
from nguni_jax.data.sampling import Draws
from nguni_jax.data.vocabularies import SpecialIds, Vocabulary
from nguni_jax.platform.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Masking:
    """Picks the same number of tokens in every row. 80% become <mask>, 10% a random piece, and 10% stay."""

    density: float
    special: SpecialIds
    size: int

    @classmethod
    def for_vocabulary(cls, vocabulary: Vocabulary, density: float | None = None) -> Self:
        if vocabulary.special.mask is None:
            raise UserError("Masked LM needs a tokenizer with a mask token.")
        return cls(density=density or 0.15, special=vocabulary.special, size=vocabulary.size)

    def __str__(self) -> str:
        return f"{self.density:.0%} of tokens predicted, of which 80% are masked, 10% replaced and 10% kept"

    def lengths(self, window: int) -> tuple[int, int]:
        """Gives the length of a row with its <s> and </s>, and that of its targets."""
        return window + 2, max(round(window * self.density), 1)

    def window(self, limits: Mapping[str, int]) -> int:
        if limits["inputs"] < 4:
            raise UserError("Masked LM needs TASK_FEATURE_LENGTHS of at least 4.")
        return limits["inputs"] - 2

    def batch(self, text: Int[np.ndarray, "rows window"], random: Draws, window: int) -> Batch:
        """Masks each row of text. The rows are padded to the shape of `window`, if the text is shorter."""
        rows = len(text)
        length, count = self.lengths(text.shape[1])
        ends = self.special.start, self.special.end
        tokens = np.pad(text.astype(np.int32), ((0, 0), (1, 1)), constant_values=((0, 0), ends))
        picks = np.sort(random.random(text.shape).argpartition(count - 1)[:, :count]) + 1
        labels = np.take_along_axis(tokens, picks, axis=1)
        special = sorted({x for x in dataclasses.astuple(self.special) if x is not None})
        fate, others = random.random(picks.shape), random.integers(0, self.size - len(special), picks.shape)
        for skipped in special:
            others += others >= skipped
        masks = np.full_like(labels, self.special.mask)
        np.put_along_axis(tokens, picks, np.select([fate < 0.8, fate < 0.9], [masks, others], labels), axis=1)

        by_token: Batch = {"tokens": tokens, "positions": np.tile(np.arange(length), (rows, 1))}
        if text.shape[1] < window:
            by_token["segments"] = np.ones_like(tokens)
        by_pick: Batch = {"picks": picks, "labels": labels, "weights": np.ones_like(labels)}
        return {
            name: np.pad(x, ((0, 0), (0, width - x.shape[1]))).astype(np.int32)
            for features, width in zip((by_token, by_pick), self.lengths(window), strict=True)
            for name, x in features.items()
        }
