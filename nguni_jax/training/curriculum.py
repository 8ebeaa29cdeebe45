"""What a run learns from. The loop sees adaptation and fine-tuning only through this."""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from nguni_jax.data.batches import Batches
from nguni_jax.models.network import ModelConfig, Weights
from nguni_jax.training.objectives import Objective
from nguni_jax.training.step import Trainer

Validation = Mapping[str, Mapping[str, float]]
"""By task, the `loss` and any other metrics."""


class Curriculum(abc.ABC):
    config: ModelConfig
    """Of the model that the run makes, with its head."""
    batches: Batches
    objective: Objective
    validation_tasks: list[str]
    embedding_rows: np.ndarray | None = None
    """If set, the only ids that batches hold. Batches then number them from 0."""
    continues_initial_run = False
    """Whether its steps count on from the initial checkpoint's, so as not to repeat that run's batches."""

    @abc.abstractmethod
    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]: ...

    @abc.abstractmethod
    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        """The fields of a RunRecord that describe the data, as they stand at `step`."""

    @abc.abstractmethod
    def show(self, first_step: int, last_step: int) -> None: ...

    def inferences(self, task: str) -> str | None:
        """JSON Lines to save from the task's latest validation."""
        return None

    def check_result(self, trainer: Trainer, weights: Weights) -> None:  # noqa: B027
        """Looks over the final weights, before they are saved."""

    def check_first_loss(self, loss: float, model_name: str) -> None:  # noqa: B027
        """Warns if a pretrained model starts suspiciously badly."""
