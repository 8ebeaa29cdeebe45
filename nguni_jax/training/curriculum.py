"""What a run learns from. The loop sees adaptation and fine-tuning only through this."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from nguni_jax.data.batches import Batch
from nguni_jax.models.network import ModelConfig, Weights
from nguni_jax.training.objectives import Objective
from nguni_jax.training.step import Trainer

Validation = Mapping[str, Mapping[str, float]]
"""By task, the `loss` and any other metrics."""


class Curriculum(Protocol):
    config: ModelConfig
    """Of the model that the run makes, with its head."""
    objective: Objective
    embedding_rows: np.ndarray | None
    """If set, the only ids that batches hold. Batches then number them from 0."""
    examples_per_epoch: int
    continues_initial_run: bool
    """Whether its steps count on from the initial checkpoint's, so as not to repeat that run's batches."""
    validation_tasks: list[str]

    def training_batch(self, step: int) -> Batch:
        """The examples of the update that follows `step` updates: a pure function of the step."""

    def largest_batch(self) -> Batch:
        """What the devices must have room for."""

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]: ...

    def check_result(self, trainer: Trainer, weights: Weights) -> None:
        """Looks over the final weights, before they are saved."""

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        """The fields of a RunRecord that describe the data, as they stand at `step`."""

    def show(self, first_step: int, last_step: int) -> None: ...

    def check_first_loss(self, loss: float, model_name: str) -> None:
        """Warns if a pretrained model starts suspiciously badly."""
