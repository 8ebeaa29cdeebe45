"""Counts the text that a tokenizer has no pieces for, which a model can neither read nor write."""

from typing import NamedTuple, Self

import numpy as np

from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform.errors import UserError

_FEWEST_TO_REFUSE = 10  # One odd character is a large share of one short input.
_TOKENS_SAMPLED = 1_000_000


class UnknownShare(NamedTuple):
    unknown: int = 0
    tokens: int = 0

    @classmethod
    def of(cls, ids: np.ndarray, vocabulary: Vocabulary) -> Self:
        return cls(int(np.count_nonzero(ids == vocabulary.special.unknown)), ids.size)

    @classmethod
    def sampled_from(cls, stream: np.ndarray, vocabulary: Vocabulary) -> Self:
        """Reads a hundred evenly spaced stretches of a long stream, which may be on a slow disk."""
        stretches = (part[: _TOKENS_SAMPLED // 100] for part in np.array_split(stream, 100))
        return cls.of(np.concatenate(list(stretches)), vocabulary)

    def plus(self, other: "UnknownShare") -> "UnknownShare":
        return UnknownShare(self.unknown + other.unknown, self.tokens + other.tokens)

    @property
    def share(self) -> float:
        return self.unknown / max(self.tokens, 1)

    def describe(self, text: str) -> str:
        return f"{100 * self.share:.2g}% of the tokens of {text} are unknown to the model's tokenizer"

    def require_within(self, limit: float, text: str) -> None:
        if self.share > limit and self.unknown >= _FEWEST_TO_REFUSE:
            raise UserError(
                f"{self.describe(text)}, so their characters would be lost. Use a model whose tokenizer covers this "
                "text, such as one that reads bytes. To go on regardless, raise MAX_UNKNOWN_SHARE "
                f"(--max_unknown_share for `t5x predict`) from {limit:g}."
            )
