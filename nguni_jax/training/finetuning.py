"""Training a tagger or a classifier. The test split plays no part in it."""

import dataclasses
from typing import Any

import numpy as np
import scipy.special

from nguni_jax import console, devices
from nguni_jax.catalogue import paper
from nguni_jax.checkpoints.stored import TaskRecord
from nguni_jax.data.packing import Encoded, encode
from nguni_jax.data.supervised import PackedExamples
from nguni_jax.data.task import Example, Task, digest
from nguni_jax.data.vocabularies import PieceVocabulary, Vocabulary
from nguni_jax.errors import UserError
from nguni_jax.inference.labelling import best_labels, shared_labeller
from nguni_jax.metrics.labels import flag_collapse
from nguni_jax.metrics.scoring import compute_scores
from nguni_jax.models.network import ModelConfig, Weights
from nguni_jax.models.xlmr import XlmrConfig
from nguni_jax.settings import Settings
from nguni_jax.training.curriculum import Curriculum, Validation
from nguni_jax.training.objectives import Objective, PickedTokens
from nguni_jax.training.step import Trainer

_COLLAPSE_SAMPLE = 200


class FineTuning(Curriculum):
    def __init__(self, settings: Settings, task: Task, config: ModelConfig, vocabulary: Vocabulary) -> None:
        if not isinstance(config, XlmrConfig) or not isinstance(vocabulary, PieceVocabulary):
            raise UserError(
                f"{task.name} needs an XLM-R, such as FacebookAI/xlm-roberta-base, as its initial checkpoint."
            )
        task = _without_test_split(task)
        length = min(settings.task_feature_lengths["inputs"], config.usable_length)
        if length < 3:
            raise UserError("Fine-tuning needs TASK_FEATURE_LENGTHS of at least 3.")
        assert task.kind != "text_to_text"
        self.config: ModelConfig = dataclasses.replace(config, head=task.kind, labels=task.labels, input_length=length)
        self.objective: Objective = PickedTokens(settings.z_loss, settings.label_smoothing)
        self.validation_tasks = [task.name] if "validation" in task.splits else []
        self._task, self._batch_size, self._length = task, settings.batch_size, length

        train, validation = (
            list(task.examples("train")),
            list(task.examples("validation") if self.validation_tasks else ()),
        )
        self._gold = [example.targets for example in validation]
        self._digest = digest(train + validation)  # Both decide which embedding rows are trained.
        self._train, self._validation = (
            _encode(task, examples, vocabulary, length) for examples in (train, validation)
        )
        # Adam without decay leaves a row with no gradient exactly as it was. Most of XLM-R's rows never get one.
        is_exact = settings.optimizer == "adamw" and not settings.weight_decay and not settings.from_scratch
        self.embedding_rows = _renumber_tokens(self._train + self._validation) if is_exact else None
        self.batches: PackedExamples = PackedExamples(
            self._train, batch_size=settings.batch_size, seed=settings.random_seed, compiles_quickly=devices.on_cpu()
        )
        self._validated: tuple[Weights, list[list[str]]] | None = None
        self._collapsed = False

    def _logits(self, trainer: Trainer, weights: Weights, examples: list[Encoded]) -> list[np.ndarray]:
        return shared_labeller(trainer.network.config, trainer.mesh, trainer.compute.dtype).logits(weights, examples)

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        logits = self._logits(trainer, weights, self._validation)
        truth = [label for example in self._validation for segment in example.segments for label in segment.labels]
        loss = -scipy.special.log_softmax(np.concatenate(logits), axis=-1)[np.arange(len(truth)), truth].mean()
        self._validated = weights, best_labels(logits, self._task.labels)
        scores = compute_scores(self._task, self._gold, self._validated[1])
        return {"loss": float(loss)} | {name: x.value for name, x in scores.items() if x.value is not None}

    def check_result(self, trainer: Trainer, weights: Weights) -> None:
        """Judged on the last validation, or without one on a sample of the training set."""
        if self._validated and self._validated[0] is weights:
            gold, predictions = self._gold, self._validated[1]
        else:
            sample = self._train[:: max(1, len(self._train) // _COLLAPSE_SAMPLE)]
            gold = [tuple(self._task.labels[i] for x in example.segments for i in x.labels) for example in sample]
            predictions = best_labels(self._logits(trainer, weights, sample), self._task.labels)
        larger = paper.BATCH_AFTER_COLLAPSE
        advice = f" The paper repeated such runs with BATCH_SIZE = {larger}." if self._batch_size < larger else ""
        self._collapsed = flag_collapse(self._task.name, gold, predictions, advice)

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        task = TaskRecord.of(
            self._task.name,
            [self._task],
            digest=self._digest,
            examples=len(self._train),
            collapsed=self._collapsed,
            validation=dict(validation.get(self._task.name, {})),
        )
        return {"task": task}

    def show(self, first_step: int, last_step: int) -> None:
        steps, count = last_step - first_step, len(self._train)
        console.say(f"Task: {self._task.name}, with {count:,} examples and {len(self._task.labels)} labels")
        console.say(
            f"Steps: {steps:,} of {self._batch_size:,} examples ({steps * self._batch_size / count:.3g} epochs), "
            f"packed into rows of {self.batches.row_length} tokens"
        )
        if cut := sum(example.is_cut for example in self._train):
            console.say(f"{cut / count:.1%} of the training inputs are cut to {self._length} tokens.")


def _without_test_split(task: Task) -> Task:
    """Not even its labels may shape the model."""
    task.split("train")
    task = dataclasses.replace(task, splits={name: x for name, x in task.splits.items() if name != "test"})
    if len(task.labels) < 2:
        raise UserError(f"{task.name} has only the label {task.labels[0]!r}, so there is nothing to learn.")
    return task


def _encode(task: Task, examples: list[Example], vocabulary: PieceVocabulary, length: int) -> list[Encoded]:
    ids = {label: index for index, label in enumerate(task.labels)}
    encoded = encode([x.inputs for x in examples], vocabulary, length, tagging=task.kind == "tagging")
    return [inputs.labelled([ids[label] for label in x.targets]) for x, inputs in zip(examples, encoded, strict=True)]


def _renumber_tokens(examples: list[Encoded]) -> np.ndarray:
    """Replaces each token by its rank among those in use, and returns those."""
    segments = [segment for example in examples for segment in example.segments]
    used = sorted({token for segment in segments for token in segment.tokens})
    ranks = {token: rank for rank, token in enumerate(used)}
    for segment in segments:
        segment.tokens[:] = map(ranks.__getitem__, segment.tokens)
    return np.array(used)
