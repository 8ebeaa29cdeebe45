"""Computes every score of generated text. An example may have any number of references."""

import itertools
import unicodedata
from collections.abc import Callable, Sequence

from sacrebleu.metrics import BLEU, CHRF

from nguni_jax.metrics.coco import coco_scores
from nguni_jax.metrics.nist import nist
from nguni_jax.metrics.signed_score import Score


def _composed(text: str) -> str:
    """Gives a text in NFC, so that a letter such as ḓ is the same however it was typed."""
    return unicodedata.normalize("NFC", text)


# The significance tests take statistics straight from these two, so they compose the text themselves.
class _Bleu(BLEU):
    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(_composed(sent))


class _Chrf(CHRF):
    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(_composed(sent))


def sacrebleu_metrics() -> dict[str, BLEU | CHRF]:
    return {
        "bleu": _Bleu(force=True),
        "bleu_lowercase": _Bleu(lowercase=True, force=True),
        "chrf": _Chrf(),
        "chrf++": _Chrf(word_order=2),
    }


def _scored(
    references: Sequence[Sequence[str]], predictions: Sequence[str], scorer: Callable[..., dict[str, Score]]
) -> dict[str, Score]:
    scores = scorer([list(map(_composed, texts)) for texts in references], list(map(_composed, predictions)))
    return {name: x if x.value is None else Score(x.value, f"{x.settings}|unicode:nfc") for name, x in scores.items()}


def _in_python(references: Sequence[Sequence[str]], predictions: Sequence[str]) -> dict[str, Score]:
    # Absent references are None. An empty string would count as a very short one.
    streams = list(itertools.zip_longest(*references))
    scores = {
        name: Score(metric.corpus_score(predictions, streams).score, f"sacrebleu|{metric.get_signature()}")
        for name, metric in sacrebleu_metrics().items()
    }
    return scores | {"nist": Score(nist(references, predictions), "mteval:13a|order:5|case:lc")}


def portable_scores(references: Sequence[Sequence[str]], predictions: Sequence[str]) -> dict[str, Score]:
    """Gives the scores that need no Java."""
    return _scored(references, predictions, _in_python)


def generation_scores(references: Sequence[Sequence[str]], predictions: Sequence[str]) -> dict[str, Score]:
    return portable_scores(references, predictions) | _scored(references, predictions, coco_scores)
