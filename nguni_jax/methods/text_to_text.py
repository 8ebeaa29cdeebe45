"""Trains a model to write targets from inputs, on one task or several. The test splits play no part in it."""

from collections.abc import Sequence
from typing import Any

from nguni_jax.checkpoints.history import TaskRecord
from nguni_jax.data.pairs import PackedPairs, Pairs, encode_pairs
from nguni_jax.data.sampling import order_of
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.methods.method import (
    Curriculum,
    LossValidator,
    Start,
    TrainingSet,
    Validation,
    describe_mixture,
    validation_by_name,
)
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.training.objectives import TextToText


def text_to_text(start: Start, tasks: Sequence[Task]) -> Curriculum:
    settings, lengths = start.settings, start.settings.task_feature_lengths
    if "targets" not in lengths or min(lengths.values()) < 2:
        raise UserError(
            f"{settings.mixture_or_task_name} needs TASK_FEATURE_LENGTHS of at least 2 for 'inputs' and for 'targets'."
        )
    for task in tasks:  # Before any is read, which may take a minute.
        task.fetch("train")
    validated = [task for task in tasks if "validation" in task.splits and settings.eval_period]
    validation = {task.name: encode_pairs(task, "validation", start.vocabulary, lengths) for task in validated}
    # Under early stopping the validation sets also decide the weights.
    data = PairSet(start, tasks, list(validation.values()) if settings.early_stopping_patience else [])
    return Curriculum(
        config=start.config,
        objective=TextToText(settings.z_loss, settings.label_smoothing),
        data=data,
        validator=LossValidator({name: pairs.pack_all() for name, pairs in validation.items()}, data.batches.rows),
    )


class PairSet(TrainingSet):
    def __init__(self, start: Start, tasks: Sequence[Task], also_deciding: Sequence[Pairs]) -> None:
        settings = self._settings = start.settings
        self._tasks = tasks
        parts = [encode_pairs(task, "train", start.vocabulary, settings.task_feature_lengths) for task in tasks]
        self._train, self._sizes = Pairs.joined(parts), list(map(len, parts))
        self._digest = "-".join(pairs.digest() for pairs in [self._train, *also_deciding])
        order = order_of(
            self._sizes, settings.sampling_alpha, batch_size=settings.batch_size, seed=settings.random_seed
        )
        self.batches: PackedPairs = PackedPairs(self._train, order)
        self.unknown_shares = {
            "the training inputs": UnknownShare.of(self._train.inputs.tokens, start.vocabulary),
            "the training targets": UnknownShare.of(self._train.targets.tokens, start.vocabulary),
        }

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        name = self._settings.mixture_or_task_name
        scores = validation_by_name(validation, name)
        return {
            "task": TaskRecord.of(name, self._tasks, digest=self._digest, examples=len(self._train), validation=scores)
        }

    def show(self, first_step: int, last_step: int) -> None:
        settings, steps, count = self._settings, last_step - first_step, len(self._train)
        members = describe_mixture(self._tasks, self._sizes, settings.sampling_alpha)
        console.say(f"Task: {settings.mixture_or_task_name}{members}, with {count:,} pairs")
        epochs = steps * settings.batch_size / count
        console.say(f"Steps: {steps:,} of {settings.batch_size:,} pairs ({epochs:.3g} epochs)")
        sides = zip(("inputs", "targets"), (self._train.inputs, self._train.targets), strict=True)
        for side, texts in sides:
            if texts.cut:
                length = texts.lengths.max()
                console.say(f"{texts.cut:,} training {side} ({texts.cut / count:.1%}) are cut to {length} tokens.")
