"""Training on any SeqIO Task or Mixture."""

import functools
import itertools
from typing import Any

import numpy as np
import seqio

from nguni_jax import console, sharding
from nguni_jax.checkpoints.stored import RunRecord, StoredModel, TaskRecord
from nguni_jax.data.batches import Batch
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.errors import UserError
from nguni_jax.inference.text_model import TextModel
from nguni_jax.models.network import ModelConfig, Weights
from nguni_jax.models.t5 import T5Config
from nguni_jax.settings import Prediction, Settings
from nguni_jax.storage import fingerprint
from nguni_jax.tasks import evaluating, finding
from nguni_jax.tasks.batches import SeqioBatches
from nguni_jax.training.curriculum import Curriculum, Validation
from nguni_jax.training.objectives import TextToText
from nguni_jax.training.step import Trainer

_EXAMPLES_IN_DIGEST = 100


class SeqioTraining(Curriculum):
    def __init__(
        self, settings: Settings, config: ModelConfig, vocabulary: Vocabulary, previous: RunRecord | None
    ) -> None:
        if not isinstance(config, T5Config) or "targets" not in settings.task_feature_lengths:
            raise UserError("A SeqIO task needs a T5, and TASK_FEATURE_LENGTHS for 'inputs' and for 'targets'.")
        self.config, self._vocabulary, self._settings = config, vocabulary, settings
        self.objective = TextToText(settings.z_loss, settings.label_smoothing)
        self._tasks: dict[str, seqio.Task] = {}
        name = settings.mixture_or_task_name
        trained = self._find(name, settings.train_split)
        with finding.users_code(f"Finding the rates of {name}"):
            provider = seqio.get_mixture_or_task(name)
            rates = {x.name: provider.get_rate(x) if isinstance(provider, seqio.Mixture) else 1 for x in trained}
        self._rates = {name: float(rate) for name, rate in rates.items() if rate > 0}
        if not self._rates:
            raise UserError(f"{name} has no {settings.train_split} split to train on.")
        scored = self._find(settings.inference_eval_task_name or name, settings.inference_eval_split)
        self._scored = {task.name for task in scored if task.metric_objs}
        # A task that is only scored gets its loss on that split too.
        self._loss_splits = dict.fromkeys(sorted(self._scored), str(settings.inference_eval_split))
        for task in self._find(settings.validation_task_name or name, settings.validation_split):
            self._loss_splits[task.name] = str(settings.validation_split)
        self.validation_tasks = list(self._loss_splits)

        self.batches: SeqioBatches = SeqioBatches(settings, self._tasks, self._rates)
        starts = (
            itertools.islice(self.batches.read(name, settings.train_split), _EXAMPLES_IN_DIGEST) for name in self._rates
        )
        self._sample = list(itertools.chain(*starts))
        self._digest = fingerprint(self._rates, [(x["inputs"].tolist(), x["targets"].tolist()) for x in self._sample])
        if previous and previous.task and len(previous.task.positions) == len(self._rates):
            self.batches.positions[previous.step - previous.first_step] = previous.task.positions
        self._validation_rows = functools.cache(self._read_validation)
        self._inferences: dict[str, str] = {}

    def _find(self, name: str, split: str | None) -> list[seqio.Task]:
        """As in SeqIO, a mixture passes over its tasks that lack the split."""
        tasks = [x for x in seqio.get_subtasks(finding.find_provider(self._settings, name)) if split in x.splits]
        for task in tasks:
            finding.require_vocabulary(task, self._vocabulary)
            self._tasks[task.name] = task
        return tasks

    def _read_validation(self, task: str) -> Batch:
        batches = self.batches.batched(self.batches.read(task, self._loss_splits[task]))
        if not (found := list(itertools.islice(batches, self._settings.eval_steps))):
            raise UserError(f"The {self._loss_splits[task]} split of {task} gives no examples.")
        return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        settings = self._settings
        loss = {"loss": trainer.validation_loss(weights, self._validation_rows(task), settings.batch_size)}
        if not (split := settings.inference_eval_split) or task not in self._scored:
            return loss
        stored = StoredModel(
            name="The model",
            config=self.config,
            vocabulary=self._vocabulary,
            read_weights=lambda: ((name, sharding.to_host(array)) for name, array in weights.items()),
        )
        model = TextModel(stored, Prediction(**settings.model_dump(include={"dtype", "num_beams", "length_penalty"})))

        def score() -> dict[str, float]:
            scored = evaluating.score_task(model, self._tasks[task], settings, split, settings.inference_eval_lengths)
            self._inferences[task] = scored.inferences
            return scored.numbers

        return model.lead(score) | loss

    def inferences(self, task: str) -> str | None:
        return self._inferences.pop(task, None)

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        name = self._settings.mixture_or_task_name
        positions = self.batches.positions.get(step - first_step, [])
        task = TaskRecord(
            name=name,
            title=f"SeqIO: {', '.join(self._rates)}",
            licence="not stated",
            citation="",
            labels=[],
            digest=self._digest,
            examples=0,
            validation={
                metric if task == name else f"{metric} on {task}": value
                for task, metrics in validation.items()
                for metric, value in metrics.items()
            },
            positions=positions,
        )
        return {"task": task}

    def show(self, first_step: int, last_step: int) -> None:
        settings, total = self._settings, sum(self._rates.values())
        unit = "packed rows" if settings.pack else "examples"
        console.say(f"SeqIO: {', '.join(f'{name} ({rate / total:.0%})' for name, rate in self._rates.items())}")
        console.say(
            f"Steps: {last_step - first_step:,} of {settings.batch_size:,} {unit}, "
            f"with {self.batches.shape[0]} input and {self.batches.shape[1]} target tokens"
        )
        for side, length in zip(("inputs", "targets"), self.batches.shape, strict=True):
            if full := sum(len(example[side]) == length for example in self._sample):
                console.say(
                    f"{full} of the first {len(self._sample)} {side} fill their {length} tokens, and may be cut."
                )
        with finding.users_code("Counting the examples"):
            sizes = [self._tasks[name].num_input_examples(settings.train_split) for name in self._rates]
        if all(sizes):
            rows_filled = max(
                np.mean([len(x[side]) for x in self._sample]) / n
                for side, n in zip(("inputs", "targets"), self.batches.shape, strict=True)
            )
            examples = (last_step - first_step) * settings.batch_size / (rows_filled if settings.pack else 1)
            console.say(f"That is at most about {examples / sum(sizes):.2g} epochs.")
