"""Trains a model to tag or classify, on one task or on several at once. The test splits play no part in it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nguni_jax.checkpoints.history import TaskRecord
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.packing import Encoded, EncodedExamples
from nguni_jax.data.sampling import order_of
from nguni_jax.data.supervised import PackedExamples
from nguni_jax.data.task import Digest, Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.data.vocabularies import PieceVocabulary
from nguni_jax.methods.label_validation import LabelValidator
from nguni_jax.methods.method import Curriculum, Start, TrainingSet, Validation, describe_mixture, validation_by_name
from nguni_jax.models.interfaces import EncoderConfig
from nguni_jax.ngrams.partnership import Partner
from nguni_jax.platform import console, devices
from nguni_jax.platform.errors import UserError
from nguni_jax.training.objectives import PickedTokens


def tagging_or_classification(start: Start, tasks: Sequence[Task]) -> Curriculum:
    settings, kind = start.settings, tasks[0].kind
    assert kind != "text_to_text"
    tasks = list(map(_without_test_split, tasks))
    length = min(settings.task_feature_lengths["inputs"], start.config.usable_length)
    if length < 3:
        raise UserError("Fine-tuning needs TASK_FEATURE_LENGTHS of at least 3.")
    config = start.config.with_head(kind, _shared_labels(tasks), length)
    assert isinstance(config, EncoderConfig)
    if settings.average_pieces:
        if kind != "tagging":
            raise UserError(
                "AVERAGE_PIECES is only for tagging. To set it for that alone, write tagging/AVERAGE_PIECES."
            )
        config = dataclasses.replace(config, averages_pieces=True)
    partner = Partner(tasks, config.labels, start.ngrams) if settings.with_ngrams else None
    data = LabelledSet(start, tasks, config)
    return Curriculum(
        config=config,
        objective=PickedTokens(settings.z_loss, settings.label_smoothing),
        data=data,
        validator=LabelValidator(settings, tasks, data.train, data.validation, partner),
    )


def _without_test_split(task: Task) -> Task:
    """Removes the test split, since not even its labels may shape the model."""
    task.split("train")
    return dataclasses.replace(task, splits={name: x for name, x in task.splits.items() if name != "test"})


def _shared_labels(tasks: Sequence[Task]) -> list[str]:
    """Joins the tasks' labels. A task that declares its own must know them all, or it could not score the model."""
    owners = {label: task for task in reversed(tasks) for label in task.labels}
    labels = list(dict.fromkeys(label for task in tasks for label in task.labels))
    for task in tasks:
        for label in (label for label in labels if label not in task.labels):
            if task.declared_labels or task.find_label(label):
                raise UserError(
                    f"{owners[label].name} has the label {label!r}, and {task.name} does not. Tasks that train one "
                    "model need the same labels, spelt the same way."
                )
    if len(labels) < 2:
        raise UserError(f"{tasks[0].name} has only the label {labels[0]!r}, so there is nothing to learn.")
    return labels


class LabelledSet(TrainingSet):
    def __init__(self, start: Start, tasks: Sequence[Task], config: EncoderConfig) -> None:
        settings = self._settings = start.settings
        self._tasks, self._config, self._vocabulary = tasks, config, start.vocabulary
        self._digest = Digest()  # Of both splits, since both decide which embedding rows are trained.
        self.train, self._sizes = EncodedExamples(), list[int]()
        self.validation: dict[str, EncodedExamples] = {}
        for task in tasks:
            self.train.extend(self._encode(task, "train"))
            self._sizes.append(len(self.train) - sum(self._sizes))
            if "validation" in task.splits:
                self.validation[task.name] = EncodedExamples(self._encode(task, "validation"))
        self.unknown_shares = {"the training inputs": UnknownShare.of(self.train.tokens, start.vocabulary)}

        # Adam without decay leaves a row with no gradient exactly as it was, and most pieces never get one.
        is_exact = settings.optimizer == "adamw" and not settings.weight_decay and not settings.from_scratch
        if is_exact and isinstance(start.vocabulary, PieceVocabulary) and not settings.lora_rank:
            self.embedding_rows = _renumber_tokens(self.train, *self.validation.values())
        order = order_of(
            self._sizes, settings.sampling_alpha, batch_size=settings.batch_size, seed=settings.random_seed
        )
        self.batches: PackedExamples = PackedExamples(self.train, order, compiles_quickly=devices.on_cpu())

    def _encode(self, task: Task, split: str) -> Iterator[Encoded]:
        """Tokenises a split a part at a time, and adds it to the digest on the way."""
        config = self._config
        assert config.input_length is not None
        ids = {label: index for index, label in enumerate(config.labels)}
        for examples in in_chunks(task.examples(split), size=lambda example: len(example.text)):
            self._digest.add(examples)
            encoded = config.encode([x.inputs for x in examples], self._vocabulary, config.input_length)
            for example, inputs in zip(examples, encoded, strict=True):
                yield inputs.labelled([ids[label] for label in example.targets])

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        name = self._tasks[0].name if len(self._tasks) == 1 else self._settings.mixture_or_task_name
        task = TaskRecord.of(
            name,
            self._tasks,
            self._config.labels,
            digest=str(self._digest),
            examples=len(self.train),
            validation=validation_by_name(validation, name),
        )
        return {"task": task}

    def show(self, first_step: int, last_step: int) -> None:
        settings, steps, count = self._settings, last_step - first_step, len(self.train)
        name = settings.mixture_or_task_name + describe_mixture(self._tasks, self._sizes, settings.sampling_alpha)
        console.say(f"Task: {name}, with {count:,} examples and {len(self._config.labels)} labels")
        console.say(
            f"Steps: {steps:,} of {settings.batch_size:,} examples ({steps * settings.batch_size / count:.3g} epochs), "
            f"packed into rows of {self.batches.row_length} tokens"
        )
        if cut := self.train.cut:
            console.say(f"{cut / count:.1%} of the training inputs are cut to {self._config.input_length} tokens.")


def _renumber_tokens(*splits: EncodedExamples) -> np.ndarray:
    """Replaces each token by its rank among those in use, and returns those."""
    parts = [part for split in splits for part in np.array_split(split.tokens, 100)]  # Copies then stay small.
    used = np.unique(np.concatenate([np.unique(part) for part in parts])).astype(np.int64)
    for part in parts:
        part[:] = used.searchsorted(part)
    return used
