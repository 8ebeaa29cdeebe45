"""Scores a tagger or a classifier during training, and notices if it collapses to one answer."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from nguni_jax.catalogue import paper
from nguni_jax.config.settings import Settings
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.packing import Encoded, EncodedExamples
from nguni_jax.data.task import Task
from nguni_jax.inference.labelling import best_labels, shared_labeller
from nguni_jax.methods.method import Validator, selecting_metric
from nguni_jax.metrics.labels import UNKNOWN, collapsed_label, flag_collapse
from nguni_jax.metrics.scoring import compute_scores
from nguni_jax.models.network import Weights
from nguni_jax.training.step import Trainer

_COLLAPSE_SAMPLE = 200
_EXAMPLES_AT_ONCE = 10_000


class _Answers(NamedTuple):
    loss: float
    gold: list[list[str]]
    predicted: list[list[str]]
    merit: float = 0


def _answers(trainer: Trainer, weights: Weights, examples: EncodedExamples, indices: range) -> _Answers:
    network = trainer.network
    labeller = shared_labeller(network.config, trainer.mesh, trainer.compute.dtype, network.lora)
    losses, gold, predicted = [], [], []
    for part in in_chunks(indices, size=lambda _: 1, limit=_EXAMPLES_AT_ONCE):
        encoded = [Encoded(examples.segments(index), is_cut=False) for index in part]
        logits = labeller.logits(weights, encoded)
        truth = [[label for segment in example.segments for label in segment.labels] for example in encoded]
        chances = scipy.special.log_softmax(np.concatenate(logits), axis=-1)
        losses.append(-chances[np.arange(len(chances)), np.concatenate(truth)])
        gold += [[network.config.labels[label] for label in labels] for labels in truth]
        predicted += best_labels(logits, network.config.labels)
    return _Answers(float(np.concatenate(losses).mean()), gold, predicted)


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
    ) -> None:
        self.tasks = list(validation)
        self.metric = selecting_metric(settings, tasks)
        self._settings, self._train, self._validation = settings, train, validation
        self._by_name = {task.name: task for task in tasks}
        self._so_far: dict[str, _Answers] = {}
        self._latest: tuple[Weights, _Answers] | None = None
        self._best: _Answers | None = None

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        examples = self._validation[task]
        answers, scored = _answers(trainer, weights, examples, range(len(examples))), self._by_name[task]
        predicted = [[scored.find_label(label) or UNKNOWN for label in row] for row in answers.predicted]
        scores = {
            name: x.value for name, x in compute_scores(scored, answers.gold, predicted).items() if x.value is not None
        }
        self._so_far[task] = answers._replace(merit=scores[self.metric] if self.metric else -answers.loss)
        if task == self.tasks[-1]:
            pooled = _pooled(self._so_far.values())
            self._latest = weights, pooled
            # These weights may prove the best, and their checkpoint is written before that is known.
            if self._settings.keeps_best:
                self.collapsed = collapsed_label(pooled.gold, pooled.predicted) is not None
                self._best = pooled if self._best is None or pooled.merit > self._best.merit else self._best
        return {"loss": answers.loss} | scores

    def check_result(self, trainer: Trainer, weights: Weights) -> None:
        """Looks for a collapse in the last validation, or without one in a sample of the training set."""
        if self._latest and self._latest[0] is weights:
            last = self._latest[1]
        else:
            sample = range(0, len(self._train), max(1, len(self._train) // _COLLAPSE_SAMPLE))
            last = _answers(trainer, weights, self._train, sample)
        self.collapsed = collapsed_label(last.gold, last.predicted) is not None
        larger = paper.BATCH_AFTER_COLLAPSE
        advice = (
            f" The paper repeated such runs with BATCH_SIZE = {larger}." if self._settings.batch_size < larger else ""
        )
        used = self._best or last
        flag_collapse(self._settings.mixture_or_task_name, used.gold, used.predicted, advice)
