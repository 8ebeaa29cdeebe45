"""The baseline with no pretraining, which is a model of character n-grams alone."""

from collections.abc import Sequence
from typing import Any

from nguni_jax.data.task import Task
from nguni_jax.inference.trained_model import Model
from nguni_jax.metrics.signed_score import library
from nguni_jax.ngrams.ngram_training import fit_ngrams, training_examples

NAME = "ngrams"
REVISION = "ngrams-2"
"""It stands for the weights in a sweep. Raise it when the same data would come to give other predictions."""


class NgramBaseline(Model):
    def __init__(self, tasks: Sequence[Task]) -> None:
        """Fits the baseline on the tasks' train splits together."""
        super().__init__(NAME)
        self.kind, examples = tasks[0].kind, training_examples(tasks)
        self._model = fit_ngrams(examples, self.kind, sorted({label for x in examples for label in x.targets}))

    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        return [self._model.answer(each)[0] for each in inputs]

    def protocol(self) -> dict[str, Any]:
        return {
            "weights": REVISION,
            "library": library("python-crfsuite" if self.kind == "tagging" else "scikit-learn"),
        }
