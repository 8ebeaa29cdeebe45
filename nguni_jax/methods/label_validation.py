"""Scores a tagger or a classifier during training, and notices if it collapses to one answer."""

import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from nguni_jax.catalogue import paper
from nguni_jax.config import registry
from nguni_jax.config.settings import Settings
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.packing import Encoded, EncodedExamples
from nguni_jax.data.task import Task
from nguni_jax.inference.labelling import shared_labeller
from nguni_jax.methods.method import Validator, selecting_metric
from nguni_jax.metrics.labels import UNKNOWN, collapsed_label, flag_collapse
from nguni_jax.metrics.scoring import compute_scores
from nguni_jax.models.network import Weights
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.ngrams.partnership import Partner
from nguni_jax.platform import console
from nguni_jax.training.step import Trainer

_COLLAPSE_SAMPLE = 200
_EXAMPLES_AT_ONCE = 10_000


class _Answers(NamedTuple):
    loss: float
    gold: list[list[str]]
    predicted: list[list[str]]
    merit: float = 0


class _Outputs(NamedTuple):
    """For each example, the network's logits and the numbers of the right labels."""

    logits: list[np.ndarray]
    truth: list[list[int]]


def _outputs(trainer: Trainer, weights: Weights, examples: EncodedExamples, indices: range) -> _Outputs:
    network, found = trainer.network, _Outputs([], [])
    labeller = shared_labeller(network.config, trainer.mesh, trainer.compute.dtype, network.lora)
    for part in in_chunks(indices, size=lambda _: 1, limit=_EXAMPLES_AT_ONCE):
        encoded = [Encoded(examples.segments(index), is_cut=False) for index in part]
        found.logits.extend(labeller.logits(weights, encoded))
        found.truth.extend([label for segment in x.segments for label in segment.labels] for x in encoded)
    return found


def _answers(decoded: Iterable[tuple[Any, np.ndarray]], truth: list[list[int]], labels: Sequence[str]) -> _Answers:
    """Judges each example's best labels, which come with the log-probabilities of all."""
    best, chances = zip(*decoded, strict=True)
    of_truth = np.take_along_axis(np.concatenate(chances), np.concatenate(truth)[:, None], axis=1)
    gold, predicted = ([[labels[label] for label in example] for example in x] for x in (truth, best))
    return _Answers(float(-of_truth.mean()), gold, predicted)


def _of_network(outputs: _Outputs, labels: Sequence[str]) -> _Answers:
    decoded = ((x.argmax(axis=-1), scipy.special.log_softmax(x, axis=-1)) for x in outputs.logits)
    return _answers(decoded, outputs.truth, labels)


def _scores(task: Task, answers: _Answers) -> dict[str, float]:
    predicted = [[task.find_label(label) or UNKNOWN for label in row] for row in answers.predicted]
    return {name: x.value for name, x in compute_scores(task, answers.gold, predicted).items() if x.value is not None}


def _pooled(each: Collection[_Answers]) -> _Answers:
    """Joins several tasks' answers. Their losses count equally, as in early stopping."""
    gold, predicted = [row for x in each for row in x.gold], [row for x in each for row in x.predicted]
    return _Answers(statistics.fmean(x.loss for x in each), gold, predicted, statistics.fmean(x.merit for x in each))


class LabelValidator(Validator):
    def __init__(
        self,
        settings: Settings,
        tasks: Sequence[Task],
        train: EncodedExamples,
        validation: Mapping[str, EncodedExamples],
        partner: Partner | None,
    ) -> None:
        self.tasks = list(validation)
        self.metric = selecting_metric(settings, tasks)
        self._settings, self._train, self._validation = settings, train, validation
        self._by_name = {task.name: task for task in tasks}
        self._partner = partner
        self._weighed: NgramModel | None = None
        self._outputs: dict[str, _Outputs] = {}
        self._weights_run: Weights | None = None
        self._so_far: dict[str, _Answers] = {}
        self._latest: tuple[Weights, _Answers] | None = None
        self._best: _Answers | None = None

    def prepare(self) -> None:
        if self._partner:
            console.say(f"The n-gram model has {len(self._partner.model.features):,} features.")

    def _run_network(self, trainer: Trainer, weights: Weights) -> None:
        """Covers all tasks at once, since one weighing of the n-grams must serve them all."""
        self._weights_run = weights
        self._outputs = {name: _outputs(trainer, weights, x, range(len(x))) for name, x in self._validation.items()}
        if self._partner:
            logits = {name: x.logits for name, x in self._outputs.items()}
            self._weighed = self._partner.weighed(logits, {name: x.truth for name, x in self._outputs.items()})

    def _judge(self, task: Task, labels: Sequence[str]) -> tuple[_Answers, dict[str, float]]:
        """Gives the model's answers and scores. With n-grams, those include each part's own score and weight."""
        outputs = self._outputs[task.name]
        network = _of_network(outputs, labels)
        if not (self._partner and self._weighed):
            return network, _scores(task, network)
        own_scores, metric = self._partner.validation_scores[task.name], registry.main_metric(task)
        ngrams = _answers(map(self._weighed.decode, own_scores), outputs.truth, labels)
        both = _answers(map(self._weighed.decode, own_scores, outputs.logits), outputs.truth, labels)
        parts = {f"network_{metric}": network, f"ngrams_{metric}": ngrams}
        weighing = {"network_weight": self._weighed.network_weight, "ngram_weight": self._weighed.ngram_weight}
        return both, _scores(task, both) | {name: _scores(task, x)[metric] for name, x in parts.items()} | weighing

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        if weights is not self._weights_run:
            self._run_network(trainer, weights)
        answers, scores = self._judge(self._by_name[task], trainer.network.config.labels)
        self._so_far[task] = answers._replace(merit=scores[self.metric] if self.metric else -answers.loss)
        if task == self.tasks[-1]:
            pooled = _pooled(self._so_far.values())
            self._latest = weights, pooled
            # These weights may prove the best, and their checkpoint is written before that is known.
            if self._settings.keeps_best:
                self.collapsed = collapsed_label(pooled.gold, pooled.predicted) is not None
                self._best = pooled if self._best is None or pooled.merit > self._best.merit else self._best
        return {"loss": answers.loss} | scores

    def ngrams_for(self, weights: Weights) -> NgramModel | None:
        """Weighs them as the validation of these very weights did, and without one as usual."""
        if self._partner is None:
            return None
        return self._weighed if weights is self._weights_run else self._partner.model

    def check_result(self, trainer: Trainer, weights: Weights) -> None:
        """Looks for a collapse in the last validation, or without one in a sample of the training set."""

        def on_sample() -> _Answers:
            sample = range(0, len(self._train), max(1, len(self._train) // _COLLAPSE_SAMPLE))
            return _of_network(_outputs(trainer, weights, self._train, sample), trainer.network.config.labels)

        last = self._latest[1] if self._latest and self._latest[0] is weights else None
        if self._partner:
            network = on_sample()
            if label := collapsed_label(network.gold, network.predicted):
                console.warn(f"The network alone answers {label} for everything, so only the n-grams are of use.")
            if last is None:  # The n-grams know the training set by heart, so it can show no collapse of the two.
                return
        last = last or on_sample()
        self.collapsed = collapsed_label(last.gold, last.predicted) is not None
        larger = paper.BATCH_AFTER_COLLAPSE
        advice = (
            f" The paper repeated such runs with BATCH_SIZE = {larger}." if self._settings.batch_size < larger else ""
        )
        used = self._best or last
        flag_collapse(self._settings.mixture_or_task_name, used.gold, used.predicted, advice)
