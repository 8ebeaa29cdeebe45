"""Training a text-to-text model on pairs, from one task or several. The test splits play no part in it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nguni_jax import console
from nguni_jax.checkpoints.stored import TaskRecord
from nguni_jax.data.pairs import PackedPairs, Pairs
from nguni_jax.data.task import Task
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.errors import UserError
from nguni_jax.models.network import ModelConfig, Weights
from nguni_jax.models.t5 import T5Config
from nguni_jax.settings import Settings
from nguni_jax.training.curriculum import Curriculum, Validation
from nguni_jax.training.objectives import Objective, TextToText
from nguni_jax.training.step import Trainer


def _texts(task: Task, split: str) -> Iterator[tuple[str, str]]:
    """A pair for each reference."""
    return ((task.prefix + x.text, target) for x in task.examples(split) for target in x.targets)


class TextFineTuning(Curriculum):
    def __init__(self, settings: Settings, tasks: Sequence[Task], config: ModelConfig, vocabulary: Vocabulary) -> None:
        self._name, self._tasks, self._batch_size = settings.mixture_or_task_name, tasks, settings.batch_size
        if not isinstance(config, T5Config):
            raise UserError(f"{self._name} needs a T5, such as google/byt5-small, as its initial checkpoint.")
        if "targets" not in settings.task_feature_lengths or min(settings.task_feature_lengths.values()) < 2:
            raise UserError(f"{self._name} needs TASK_FEATURE_LENGTHS of at least 2 for 'inputs' and for 'targets'.")
        for task in tasks:  # Before any is read, which may take a minute.
            task.fetch("train")
        self.config: ModelConfig = config
        self.objective: Objective = TextToText(settings.z_loss, settings.label_smoothing)
        self._lengths = lengths = [settings.task_feature_lengths[name] for name in ("inputs", "targets")]
        self._train = Pairs.encode(itertools.chain(*(_texts(task, "train") for task in tasks)), vocabulary, *lengths)
        validated = [task for task in tasks if "validation" in task.splits and settings.eval_period]
        validation = {task.name: Pairs.encode(_texts(task, "validation"), vocabulary, *lengths) for task in validated}
        self._validation = {name: pairs.pack_all() for name, pairs in validation.items()}
        # Under early stopping the validation sets also decide the weights.
        deciding = [self._train, *(validation.values() if settings.early_stopping_patience else ())]
        self._digest = "-".join(pairs.digest() for pairs in deciding)
        self.batches: PackedPairs = PackedPairs(self._train, batch_size=settings.batch_size, seed=settings.random_seed)
        self.validation_tasks = list(validation)

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        return {"loss": trainer.validation_loss(weights, self._validation[task], self.batches.rows)}

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        task = TaskRecord.of(
            self._name,
            self._tasks,
            digest=self._digest,
            examples=len(self._train),
            validation={
                "loss" if name == self._name else f"loss on {name}": metrics["loss"]
                for name, metrics in validation.items()
            },
        )
        return {"task": task}

    def show(self, first_step: int, last_step: int) -> None:
        steps, count = last_step - first_step, len(self._train)
        members = f" ({', '.join(task.name for task in self._tasks)})" * (len(self._tasks) > 1)
        console.say(f"Task: {self._name}{members}, with {count:,} pairs")
        console.say(f"Steps: {steps:,} of {self._batch_size:,} pairs ({steps * self._batch_size / count:.3g} epochs)")
        sides = zip(("inputs", "targets"), (self._train.inputs, self._train.targets), self._lengths, strict=True)
        for side, texts, length in sides:
            if texts.cut:
                console.say(f"{texts.cut:,} training {side} ({texts.cut / count:.1%}) are cut to {length} tokens.")
