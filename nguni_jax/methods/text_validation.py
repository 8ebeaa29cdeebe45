"""Decodes during training, for a run that is judged by what it writes."""

from collections.abc import Mapping, Sequence

from nguni_jax.checkpoints.merging import merged
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data.batches import Batch
from nguni_jax.data.task import Task
from nguni_jax.inference.text_model import TextModel
from nguni_jax.methods.method import LossValidator, Start, selecting_metric
from nguni_jax.metrics.text_scores import portable_scores
from nguni_jax.models.network import Weights
from nguni_jax.platform import sharding
from nguni_jax.training.step import Trainer

_PASSED_ON = {"dtype", "num_beams", "length_penalty", "max_unknown_share"}


def model_in_training(start: Start, trainer: Trainer, weights: Weights) -> TextModel:
    """Makes a model that writes with the weights as they now are."""
    stored = StoredModel(
        name="The model",
        config=start.config,
        vocabulary=start.vocabulary,
        generation=start.generation,
        open_weights=lambda: merged(((name, sharding.to_host(x)) for name, x in weights.items()), trainer.network.lora),
    )
    chosen = start.settings.model_dump(include=_PASSED_ON, exclude_unset=True)
    return TextModel(stored, PredictionSettings(task_feature_lengths=start.settings.task_feature_lengths, **chosen))


class TextValidator(LossValidator):
    """Gives the loss, and also decodes each validation split if SELECT_BY names a metric."""

    def __init__(self, start: Start, tasks: Sequence[Task], rows: Mapping[str, Batch], rows_in_a_step: int) -> None:
        super().__init__(rows, rows_in_a_step)
        self.metric = selecting_metric(start.settings, tasks)
        self._start, self._by_name = start, {task.name: task for task in tasks}

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        loss = super().validate(task, trainer, weights)
        if not self.metric:
            return loss
        model, scored = model_in_training(self._start, trainer, weights), self._by_name[task]

        def score() -> dict[str, float]:
            examples = list(scored.examples("validation"))
            answers = [text for (text,) in model.answer([example.inputs for example in examples], scored)]
            scores = portable_scores([example.targets for example in examples], answers)
            return {name: score.value or 0.0 for name, score in scores.items()}

        return loss | model.lead(score)
