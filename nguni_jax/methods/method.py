"""Says what a method of training provides. The loop sees adaptation and fine-tuning only through this."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nguni_jax.checkpoints.generation_config import Generation
from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.config import registry
from nguni_jax.config.screening import Screening
from nguni_jax.config.settings import Settings
from nguni_jax.data.batches import Batch, Batches
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.sampling import sampling_shares
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.network import Weights
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.training.objectives import Objective, Work
from nguni_jax.training.step import Trainer

Validation = Mapping[str, Mapping[str, float]]
"""By task, the `loss` and any other metrics."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Start:
    """What a run begins or resumes with."""

    settings: Settings
    config: ModelConfig
    vocabulary: Vocabulary
    generation: Generation
    noise: NoiseScheme | None
    """The span corruption that the model was last trained with."""
    previous: RunRecord | None
    """This run, as it stood before a restart."""
    ngrams: NgramModel | None = None
    """The model of n-grams that it had fitted by then."""

    def screening_for(self, corpora: Sequence[Corpus]) -> Screening | None:
        """Chooses the test sets to keep out of the text. Those that came after the run began must not change it."""
        settings, previous = self.settings, self.previous
        if settings.drop_test_overlap in (False, []):
            return None
        if previous:
            return Screening.recorded(previous.dropped_overlap_with, previous.unchecked, settings.own_tasks)
        return Screening.of(corpora, settings.own_tasks, settings.drop_test_overlap)


class TrainingSet(abc.ABC):
    """A run's examples, and its account of them."""

    batches: Batches
    embedding_rows: np.ndarray | None = None
    """If set, the only ids that batches hold. Batches then number them from 0."""
    screening: Screening | None = None
    """The test sets that are kept out of its unlabelled text, if it has such text and keeps them out."""
    unknown_shares: Mapping[str, UnknownShare] = {}
    """For each of its texts, by a name fit for a sentence."""
    continues_initial_run = False
    """Whether its steps count on from the initial checkpoint's, so as not to repeat that run's batches."""

    @abc.abstractmethod
    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        """Gives the fields of a RunRecord that describe the data, as they stand at `step`."""

    @abc.abstractmethod
    def show(self, first_step: int, last_step: int) -> None: ...

    def step_on_host(self, step: int, trainer: Trainer) -> tuple[Batch, Work]:
        """Gives a step's batch, in which other hosts' rows may be left empty, and the size of the whole."""
        batch = self.batches.training_batch(step)
        return batch, trainer.objective.work(trainer.network.config, batch)

    def check_first_loss(self, loss: float, model_name: str) -> None:  # noqa: B027
        """Warns if a pretrained model starts suspiciously badly."""


class Validator(abc.ABC):
    """Scores a run's weights on held-out data."""

    tasks: list[str]
    metric: str | None = None
    """The score that chooses the best weights, unless the loss does."""
    collapsed = False
    """Whether the weights that it last judged give one answer to everything."""

    def prepare(self) -> None:  # noqa: B027
        """Does before the first step whatever would otherwise delay a save."""

    @abc.abstractmethod
    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]: ...

    def inferences(self, task: str) -> str | None:
        """Gives JSON Lines to save from the task's latest validation."""
        return None

    def ngrams_for(self, weights: Weights) -> NgramModel | None:
        """Gives any model of n-grams that answers together with these weights."""
        return None

    def check_result(self, trainer: Trainer, weights: Weights) -> None:  # noqa: B027
        """Looks over the final weights, before they are saved."""


class LossValidator(Validator):
    """Gives the objective's mean loss on some fixed rows for each task."""

    def __init__(self, rows: Mapping[str, Batch], rows_in_a_step: int) -> None:
        self.tasks, self._rows, self._rows_in_a_step = list(rows), rows, rows_in_a_step

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        return {"loss": trainer.validation_loss(weights, self._rows[task], self._rows_in_a_step)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curriculum:
    """What a method makes of a model and some data."""

    config: ModelConfig
    """That of the model which the run makes, with its head."""
    objective: Objective
    data: TrainingSet
    validator: Validator
    generation: Generation | None = None
    """The settings with which the trained model writes, if they are not those that it came with."""

    @property
    def batches(self) -> Batches:
        return self.data.batches


def selecting_metric(settings: Settings, tasks: Sequence[Task]) -> str | None:
    """Names the metric that SELECT_BY stands for, or gives None for the loss."""
    if settings.select_by is None or settings.select_by == "loss":
        return None
    metric = registry.main_metric(tasks[0]) if settings.select_by == "main" else settings.select_by
    for task in tasks:
        task.require_metric(metric, f"For {task.name}, SELECT_BY")
    return metric


def validation_by_name(validation: Validation, trained_on: str) -> dict[str, float]:
    """Flattens the results, and names the task of each unless it is the only one trained on."""
    return {
        metric if task == trained_on else f"{metric} on {task}": value
        for task, metrics in validation.items()
        for metric, value in metrics.items()
    }


def describe_mixture(tasks: Sequence[Task], sizes: Sequence[int], alpha: float | None) -> str:
    """Lists several tasks with the share of the steps that each gets. It is empty for one task."""
    shares = zip(tasks, sampling_shares(sizes, 1 if alpha is None else alpha), strict=True)
    return f" ({', '.join(f'{task.name} {share:.0%}' for task, share in shares)})" if len(tasks) > 1 else ""
