"""Trains on any SeqIO Task or Mixture."""

import functools
import itertools
from typing import Any

import numpy as np
import seqio

from nguni_jax.checkpoints.history import SEQIO_TITLE, RunRecord, TaskRecord
from nguni_jax.compat.seqio import evaluating, finding
from nguni_jax.compat.seqio.corpus_tasks import CorpusText
from nguni_jax.compat.seqio.seqio_batches import SeqioBatches
from nguni_jax.data.batches import Batch
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.methods.method import Curriculum, Start, TrainingSet, Validation, Validator, validation_by_name
from nguni_jax.methods.text_validation import model_in_training
from nguni_jax.models.network import Weights
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint
from nguni_jax.training.objectives import TextToText
from nguni_jax.training.step import Trainer

_EXAMPLES_IN_DIGEST = 100


def seqio_tasks(start: Start) -> Curriculum:
    settings = start.settings
    if "targets" not in settings.task_feature_lengths:
        raise UserError("A SeqIO task needs TASK_FEATURE_LENGTHS for 'inputs' and for 'targets'.")
    data = SeqioSet(start)
    objective = TextToText(settings.z_loss, settings.label_smoothing)
    return Curriculum(config=start.config, objective=objective, data=data, validator=SeqioValidator(start, data))


class SeqioSet(TrainingSet):
    def __init__(self, start: Start) -> None:
        settings, vocabulary, previous = start.settings, start.vocabulary, start.previous
        self._start, self._settings = start, settings
        self.tasks: dict[str, seqio.Task] = {}
        name = settings.mixture_or_task_name
        trained = self.find(name, settings.train_split)
        self._screen([task.source for task in trained if isinstance(task.source, CorpusText)], previous)
        with finding.users_code(f"Finding the rates of {name}"):
            provider = seqio.get_mixture_or_task(name)
            rates = {x.name: provider.get_rate(x) if isinstance(provider, seqio.Mixture) else 1 for x in trained}
        self._rates = {name: float(rate) for name, rate in rates.items() if rate > 0}
        if not self._rates:
            raise UserError(f"{name} has no {settings.train_split} split to train on.")
        self.batches: SeqioBatches = SeqioBatches(settings, self.tasks, self._rates)
        starts = (
            itertools.islice(self.batches.read(name, settings.train_split), _EXAMPLES_IN_DIGEST) for name in self._rates
        )
        self._sample = list(itertools.chain(*starts))
        self._digest = fingerprint(self._rates, [(x["inputs"].tolist(), x["targets"].tolist()) for x in self._sample])
        self.unknown_shares = {
            f"the first {side}": UnknownShare.of(np.concatenate([x[side] for x in self._sample]), vocabulary)
            for side in ("inputs", "targets")
        }
        if previous and previous.task and len(previous.task.positions) == len(self._rates):
            self.batches.positions[previous.step - previous.first_step] = previous.task.positions

    def _screen(self, texts: list[CorpusText], previous: RunRecord | None) -> None:
        """Keeps test text out of those tasks that read our corpora. Any other task's text is out of our reach."""
        settings = self._settings
        if not texts:
            if settings.drop_test_overlap and not previous:
                raise UserError(
                    f"DROP_TEST_OVERLAP cannot be honoured, since {settings.mixture_or_task_name} reads its own text. "
                    "Remove the setting, or register your files with nguni_jax.tasks.use_corpus."
                )
            return
        self.screening = self._start.screening_for([text.corpus for text in texts])
        for text in texts:
            text.keep_out(self.screening)

    def find(self, name: str, split: str | None) -> list[seqio.Task]:
        """Finds the named task or a mixture's tasks. As in SeqIO, those that lack the split are passed over."""
        tasks = [x for x in seqio.get_subtasks(finding.find_provider(self._settings, name)) if split in x.splits]
        for task in tasks:
            finding.require_vocabulary(task, self._start.vocabulary)
            self.tasks[task.name] = task
        return tasks

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        name = self._settings.mixture_or_task_name
        positions = self.batches.positions.get(step - first_step, [])
        task = TaskRecord(
            name=name,
            title=SEQIO_TITLE + ", ".join(self._rates),
            licence="not stated",
            citation="",
            labels=[],
            digest=self._digest,
            examples=0,
            validation=validation_by_name(validation, name),
            positions=positions,
        )
        return {"task": task, **(self.screening.record() if self.screening else {})}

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
            sizes = [self.tasks[name].num_input_examples(settings.train_split) for name in self._rates]
        if all(sizes):
            rows_filled = max(
                np.mean([len(x[side]) for x in self._sample]) / n
                for side, n in zip(("inputs", "targets"), self.batches.shape, strict=True)
            )
            examples = (last_step - first_step) * settings.batch_size / (rows_filled if settings.pack else 1)
            console.say(f"That is at most about {examples / sum(sizes):.2g} epochs.")


class SeqioValidator(Validator):
    """Gives each task's loss, and with INFERENCE_EVAL_SPLIT its own metrics too."""

    def __init__(self, start: Start, data: SeqioSet) -> None:
        settings, name = start.settings, start.settings.mixture_or_task_name
        self._start, self._settings, self._data = start, settings, data
        scored = data.find(settings.inference_eval_task_name or name, settings.inference_eval_split)
        validated = data.find(settings.validation_task_name or name, settings.validation_split)
        for macro, split, found in (
            ("VALIDATION_SPLIT", settings.validation_split, validated),
            ("INFERENCE_EVAL_SPLIT", settings.inference_eval_split, scored),
        ):
            if split not in (None, "validation") and not found and not start.previous:
                raise UserError(f"{macro} is {split!r}, and none of the tasks that it is for has such a split.")
        self._scored = {task.name for task in scored if task.metric_objs}
        # A task that is only scored gets its loss on that split too.
        self._loss_splits = dict.fromkeys(sorted(self._scored), str(settings.inference_eval_split))
        self._loss_splits |= {task.name: str(settings.validation_split) for task in validated}
        self.tasks = list(self._loss_splits)
        self._validation_rows = functools.cache(self._read_validation)
        self._inferences: dict[str, str] = {}

    def _read_validation(self, task: str) -> Batch:
        batches = self._data.batches.batched(self._data.batches.read(task, self._loss_splits[task]))
        if not (found := list(itertools.islice(batches, self._settings.eval_steps))):
            raise UserError(f"The {self._loss_splits[task]} split of {task} gives no examples.")
        return {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        settings = self._settings
        loss = {"loss": trainer.validation_loss(weights, self._validation_rows(task), settings.batch_size)}
        if not (split := settings.inference_eval_split) or task not in self._scored:
            return loss
        model = model_in_training(self._start, trainer, weights)

        def score() -> dict[str, float]:
            scored = evaluating.score_task(
                model, self._data.tasks[task], settings, split, settings.inference_eval_lengths
            )
            self._inferences[task] = scored.inferences
            return scored.numbers

        return model.lead(score) | loss

    def inferences(self, task: str) -> str | None:
        return self._inferences.pop(task, None)
