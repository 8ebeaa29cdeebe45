"""Tests whether two systems differ by more than the luck of their seeds and of the test set."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special

from nguni_jax.data.task import Unit
from nguni_jax.metrics.labels import UNKNOWN, Labels, in_seqevals_terms
from nguni_jax.metrics.signed_score import library
from nguni_jax.platform import console

RESAMPLES = 1000
LEVEL = 0.05
FEWEST_EXAMPLES = 20  # Resampling fewer says too little of how they vary.
FEWEST_SEEDS = 2
_SEED = 12345  # sacreBLEU's.
_SMALLEST_P = 1e-12


class Comparison(NamedTuple):
    baseline: float
    system: float
    p_value: float
    settings: str
    sacrebleu_p_value: float | None
    """The p-value of sacreBLEU's own test, which is given only for one run of text against another."""
    covers_seeds: bool
    """Whether both sides have several runs. A single run's luck in training cannot be measured."""


class _Resampled(NamedTuple):
    """One run's score on the test set, followed by its score on each resample."""

    scores: np.ndarray
    settings: str


def compare(unit: Unit, gold: Labels, baseline: Sequence[Labels], system: Sequence[Labels]) -> dict[str, Comparison]:
    """Compares two systems' means on each metric. Each side is a list of runs, one for each seed."""
    covers_seeds = min(len(baseline), len(system)) >= FEWEST_SEEDS
    if not covers_seeds:
        console.warn(
            "With one run of a system, p measures test-set sampling only: another seed of the same system may differ "
            "as much. To compare systems, give each side a pattern that matches one file for each seed."
        )
    runs = _resample(unit, gold, [*baseline, *system])
    method = f"test:welch-cochran-cox|runs:{len(baseline)},{len(system)}|bs:{RESAMPLES}|seed:{_SEED}"
    comparisons = {}
    for name, first in runs[0].items():
        theirs, ours = np.split(np.array([run[name].scores for run in runs]), [len(baseline)])
        comparisons[name] = Comparison(
            baseline=float(theirs[:, 0].mean()),
            system=float(ours[:, 0].mean()),
            p_value=p_value(theirs, ours, len(gold)),
            settings=f"{method}|{first.settings}",
            sacrebleu_p_value=_sacrebleu_p_value(theirs[0], ours[0]) if unit == "text" and len(runs) == 2 else None,
            covers_seeds=covers_seeds,
        )
    return comparisons


def intervals(unit: Unit, gold: Labels, predicted: Labels) -> dict[str, list[float]]:
    """Gives the range that holds each score on all but `LEVEL` of the resampled test sets."""
    (run,) = _resample(unit, gold, [predicted])
    return {name: np.quantile(x.scores[1:], [LEVEL / 2, 1 - LEVEL / 2]).tolist() for name, x in run.items()}


def p_value(baseline: np.ndarray, system: np.ndarray, examples: int) -> float:
    """Gives the two-sided p of Welch's t, on the variance of each side's seeds plus that of the examples.

    Each side has a row for each run: its score on the test set, and then on each of the shared resamples.
    """
    differences = system.mean(axis=0) - baseline.mean(axis=0)
    if (gap := abs(differences[0])) < 1e-9:
        return 1.0
    seeded = [side[:, 0] for side in (baseline, system) if len(side) > 1]
    variances = np.array([differences[1:].var(ddof=1), *(scores.var(ddof=1) / len(scores) for scores in seeded)])
    freedoms = np.array([max(examples - 1, 1), *(len(scores) - 1 for scores in seeded)])

    # Cochran and Cox's critical value is the mean of each part's own, weighted by its variance. Satterthwaite's
    # degrees of freedom would call up to 12% of equal systems different when a side has two seeds.
    def margin(log_p: float) -> float:
        critical_values = -scipy.special.stdtrit(freedoms, np.exp(log_p) / 2)
        return gap - variances @ critical_values / np.sqrt(variances.sum())

    if not variances.any() or margin(np.log(_SMALLEST_P)) >= 0:
        return _SMALLEST_P
    return float(np.exp(scipy.optimize.brentq(margin, np.log(_SMALLEST_P), 0)))


def _sacrebleu_p_value(baseline: np.ndarray, system: np.ndarray) -> float:
    """Gives the p-value of sacreBLEU's paired bootstrap.

    sacreBLEU centres the absolute differences, and so finds about one pair of equal systems in eight to differ.
    """
    sizes = np.abs(system - baseline)
    return (int((sizes[1:] - sizes[1:].mean() > sizes[0]).sum()) + 1) / len(sizes)


def _resample(unit: Unit, gold: Labels, runs: Sequence[Labels]) -> list[dict[str, _Resampled]]:
    return _resample_texts(gold, runs) if unit == "text" else _resample_labels(unit, gold, runs)


def _resample_texts(references: Labels, runs: Sequence[Labels]) -> list[dict[str, _Resampled]]:
    """Scores each run from sacreBLEU's statistics, on the resamples that its `--paired-bs` draws."""
    from nguni_jax.metrics.text_scores import sacrebleu_metrics

    streams, count = list(itertools.zip_longest(*references)), len(references)
    resamples = [np.arange(count), *np.random.default_rng(_SEED).choice(count, (RESAMPLES, count))]
    resampled: list[dict[str, _Resampled]] = [{} for _ in runs]
    for name, metric in sacrebleu_metrics().items():
        for run, by_metric in zip(runs, resampled, strict=True):
            counts = np.array(metric._extract_corpus_statistics([text for (text,) in run], streams))
            scores = [metric._compute_score_from_stats(counts[rows].sum(axis=0).tolist()).score for rows in resamples]
            by_metric[name] = _Resampled(np.array(scores), f"sacrebleu|{metric.get_signature()}")
    return resampled


def _findings(unit: Unit, gold: Labels, predicted: Labels) -> list[list[set[tuple]]]:
    """Lists, for the gold and the predictions of each example, the things to be found: a class and where it is."""
    if unit == "label":
        return [[{(label, n) for n, label in enumerate(x)} for x in side] for side in (gold, predicted)]
    from seqeval.metrics.sequence_labeling import get_entities

    return [[set(get_entities(tags)) for tags in side] for side in in_seqevals_terms(gold, predicted)]


def _resampled_scores(unit: Unit, gold: Labels, predicted: Labels, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Scores the test sets that hold each example as often as a row of `draws` says."""
    truth, guesses = _findings(unit, gold, predicted)
    classes = {
        name: n for n, name in enumerate(sorted({x[0] for some in (*truth, *guesses) for x in some} - {UNKNOWN}))
    }

    def totals(units: Sequence[set[tuple]]) -> np.ndarray:
        counts = collections.Counter(
            (classes[x[0]], n) for n, some in enumerate(units) for x in some if x[0] in classes
        )
        places = np.array(list(counts), int).reshape(-1, 2).T
        return (scipy.sparse.csr_array((list(counts.values()), places), (len(classes), len(gold))) @ draws.T).T

    def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return part / np.maximum(whole, 1)

    wanted, given, right = totals(truth), totals(guesses), totals(list(map(set.intersection, truth, guesses)))
    f1 = 100 * ratio(2 * right, wanted + given)
    hits = [sum(map(str.__eq__, *pair)) for pair in zip(gold, predicted, strict=True)]
    scores = {
        "accuracy": 100 * ratio(draws @ hits, draws @ list(map(len, gold))),
        "f1_weighted": ratio((f1 * wanted).sum(axis=1), wanted.sum(axis=1)),
    }
    if unit == "span":
        return scores | {"f1_micro": 100 * ratio(2 * right.sum(axis=1), (wanted + given).sum(axis=1))}
    return scores | {"f1_macro": ratio(f1.sum(axis=1), (wanted + given > 0).sum(axis=1))}


def _resample_labels(unit: Unit, gold: Labels, runs: Sequence[Labels]) -> list[dict[str, _Resampled]]:
    """Scores each run on the same resamples of the examples."""
    count, settings = len(gold), library("numpy")
    resamples = np.random.default_rng(_SEED).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    draws = np.vstack([np.ones(count, int), resamples])
    return [
        {name: _Resampled(scores, settings) for name, scores in _resampled_scores(unit, gold, run, draws).items()}
        for run in runs
    ]
