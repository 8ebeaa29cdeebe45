"""Joins a model of n-grams to the network that a run trains, with weights for the two that suit the validation."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.optimize
import scipy.special

from nguni_jax.data.task import Task
from nguni_jax.ngrams.ngram_model import USUAL_WEIGHT, NgramModel, log_probabilities
from nguni_jax.ngrams.ngram_training import fit_ngrams, training_examples
from nguni_jax.platform import console

_PRIOR_EXAMPLES = 5  # How firmly a small validation split is held to the usual weights, and so never to certainty.


def likeliest_weights(chances: np.ndarray, truth: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Finds the weighted sum of some models' log-probabilities, [model, answer, label], that best predicts `truth`."""
    of_truth = chances[:, np.arange(len(truth)), truth].sum(axis=1)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = np.tensordot(weights, chances, 1), _PRIOR_EXAMPLES * (weights - usual)
        loss = scipy.special.logsumexp(logits, axis=1).sum() - weights @ of_truth + pull @ (weights - usual)
        return loss, np.tensordot(chances, scipy.special.softmax(logits, axis=1), 2) - of_truth + 2 * pull

    found = scipy.optimize.minimize(loss_and_gradient, usual, jac=True, bounds=[(0, None)] * len(usual)).x
    return found.round(2)


class Partner:
    """A run's model of n-grams. It is fitted when it is first needed, which a plan never does."""

    def __init__(self, tasks: Sequence[Task], labels: Sequence[str], saved: NgramModel | None) -> None:
        """Takes as `saved` the one in the checkpoint that the run resumes from."""
        self._tasks, self._labels, self._saved = tasks, labels, saved
        self._examples = [] if saved else training_examples(tasks)

    @functools.cached_property
    def model(self) -> NgramModel:
        """The model with the usual weights."""
        if self._saved:
            return dataclasses.replace(self._saved, network_weight=USUAL_WEIGHT, ngram_weight=USUAL_WEIGHT)
        console.say("Fitting the n-gram model")
        return fit_ngrams(self._examples, self._tasks[0].kind, self._labels)

    @functools.cached_property
    def validation_scores(self) -> dict[str, list[np.ndarray]]:
        """By task, its scores for each example of the validation split."""
        tasks = (task for task in self._tasks if "validation" in task.splits)
        return {task.name: [self.model.scores(x.inputs) for x in task.examples("validation")] for task in tasks}

    @functools.cached_property
    def _validation_chances(self) -> np.ndarray:
        each = (scores for examples in self.validation_scores.values() for scores in examples)
        return np.concatenate([log_probabilities(scores, self.model.transitions) for scores in each])

    def weighed(self, logits: Mapping[str, Sequence[np.ndarray]], truth: Mapping[str, Sequence[list]]) -> NgramModel:
        """Gives the model with the weights that suit a network's logits on all the tasks' validation splits."""
        logits_of_all, truth_of_all = (
            np.concatenate([example for task in self.validation_scores for example in x[task]]) for x in (logits, truth)
        )
        chances = np.stack([scipy.special.log_softmax(logits_of_all, axis=1), self._validation_chances])
        usual = np.full(2, USUAL_WEIGHT)
        network_weight, ngram_weight = likeliest_weights(chances, truth_of_all, usual).tolist()
        if not network_weight + ngram_weight:  # Neither is of any use, and they must still give an answer.
            return self.model
        return dataclasses.replace(self.model, network_weight=network_weight, ngram_weight=ngram_weight)
