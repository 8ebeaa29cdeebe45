"""Implements span corruption. The trainer and the SeqIO tasks both call this one implementation."""

import bisect
import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Int

from nguni_jax.data.batches import NO_TOKEN, Batch, text_to_text_batch
from nguni_jax.data.sampling import Draws
from nguni_jax.data.vocabularies import ByteVocabulary
from nguni_jax.platform.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoiseScheme:
    name: str
    density: float
    mean_span: float
    first_sentinel: int
    sentinel_step: int
    sentinel_count: int
    start_id: int = ByteVocabulary.special.start  # A scheme that was stored without these two used those of bytes.
    end_id: int = ByteVocabulary.special.end

    def __str__(self) -> str:
        sentinels = ", ".join(str(self.first_sentinel + n * self.sentinel_step) for n in range(3))
        return f"{self.name} ({self.density:.0%} masked, mean span {self.mean_span:.3g}, sentinels {sentinels}, ...)"

    def _masked_and_spans(self, window: int) -> tuple[int, int]:
        masked = min(max(round(window * self.density), 1), window - 1)
        return masked, min(max(round(masked / self.mean_span), 1), masked, window - masked)

    def lengths(self, window: int) -> tuple[int, int]:
        """Gives the lengths of the inputs and targets that a window of text becomes, with their sentinels and EOS."""
        masked, spans = self._masked_and_spans(window)
        return window - masked + spans + 1, masked + spans + 1

    def window(self, limits: Mapping[str, int]) -> int:
        """Finds the length of the longest text whose inputs and targets both fit."""
        if "targets" not in limits:
            raise UserError("Span corruption needs both 'inputs' and 'targets' in TASK_FEATURE_LENGTHS.")

        def overflows(window: int) -> bool:
            inputs, targets = self.lengths(window)
            return inputs > limits["inputs"] or targets > limits["targets"]

        window = bisect.bisect(range(limits["inputs"] + limits["targets"]), False, lo=2, key=overflows) - 1
        if window < 2:
            raise UserError("Span corruption needs TASK_FEATURE_LENGTHS of at least 3.")
        spans = self._masked_and_spans(window)[1]
        if spans > self.sentinel_count:
            raise UserError(
                f"These lengths need {spans} sentinels, and the {self.name} noise scheme has {self.sentinel_count}. "
                "Shorten TASK_FEATURE_LENGTHS, or raise MEAN_NOISE_SPAN_LENGTH."
            )
        return window

    def corrupt(
        self, text: Int[np.ndarray, "rows window"], random: Draws
    ) -> tuple[Int[np.ndarray, "rows inputs"], Int[np.ndarray, "rows targets"]]:
        """Replaces random spans with sentinels, and lists each span after its sentinel in the targets."""
        rows, window = text.shape
        masked, spans = self._masked_and_spans(window)
        # Kept and masked spans alternate, starting with a kept one.
        kept_ends, masked_ends = (_random_ends(total, spans, rows, random) for total in (window - masked, masked))
        masked_starts = np.pad(masked_ends[:, :-1], ((0, 0), (1, 0)))
        edges = _marks(np.hstack([kept_ends + masked_starts, kept_ends + masked_ends]), window + 1)
        is_masked = np.logical_xor.accumulate(edges[:, :-1], axis=1)
        return self._with_sentinels(text, ~is_masked, kept_ends), self._with_sentinels(text, is_masked, masked_starts)

    def batch(self, text: Int[np.ndarray, "rows window"], random: Draws, window: int) -> Batch:
        """Corrupts each row of text. The rows are padded to the shape of `window`, if the text is shorter."""
        features = zip(self.corrupt(text, random), self.lengths(window), strict=True)
        inputs, targets = (
            np.pad(ids, ((0, 0), (0, length - ids.shape[1])), constant_values=NO_TOKEN) for ids, length in features
        )
        return text_to_text_batch(inputs, targets, self.start_id)

    def _with_sentinels(self, text: np.ndarray, chosen: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Gives the chosen tokens of each row, with a sentinel inserted at each of `places`, and EOS."""
        rows, spans = places.shape
        order = np.arange(spans)
        tokens = text[chosen]
        is_sentinel = _marks(places + order, tokens.size // rows + spans)
        result = np.full((rows, is_sentinel.shape[1] + 1), self.end_id, np.int32)
        result[:, :-1][~is_sentinel] = tokens
        result[:, :-1][is_sentinel] = np.tile(self.first_sentinel + order * self.sentinel_step, rows)
        return result


def _random_ends(total: int, parts: int, rows: int, random: Draws) -> Int[np.ndarray, "rows parts"]:
    """Splits `total` into non-empty parts, every way equally likely, and gives where each part ends."""
    cuts = np.empty((rows, 0), np.int64)
    if parts > 1:
        cuts = np.sort(random.random((rows, total - 1)).argpartition(parts - 2)[:, : parts - 1]) + 1
    return np.pad(cuts, ((0, 0), (0, 1)), constant_values=total)


def _marks(places: np.ndarray, length: int) -> Bool[np.ndarray, "rows length"]:
    marks = np.zeros((len(places), length), bool)
    np.put_along_axis(marks, places, True, axis=1)
    return marks
