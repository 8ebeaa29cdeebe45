"""Offers labelled tasks as SeqIO Tasks.

All are text-to-text there: tags are joined with spaces, and a label is its name.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from nguni_jax.compat.seqio.seqio_sources import WholeSplits
from nguni_jax.data.task import Task
from nguni_jax.metrics.labels import UNKNOWN, fitted
from nguni_jax.metrics.scoring import compute_scores

# Beside `inputs` and `targets`, each example keeps its answers as a list, under this name.
_ANSWERS = {"tagging": "tags", "classification": "labels", "text_to_text": "references"}


def _lists(rows: Sequence[Sequence[str]]) -> tf.RaggedTensor:
    values = tf.constant(list(itertools.chain.from_iterable(rows)), tf.string)
    return tf.RaggedTensor.from_row_lengths(values, list(map(len, rows)))


class LabelledSource(WholeSplits):
    def __init__(self, task: Task) -> None:
        super().__init__(splits=list(task.splits))
        self.task = task
        self._count = functools.cache(task.count)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.task.labels

    def num_input_examples(self, split: str) -> int:
        return self._count(split)

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **_: object,
    ) -> tf.data.Dataset:
        shard = shard_info or seqio.ShardInfo(0, 1)
        examples = list(itertools.islice(self.task.examples(split), shard.index, None, shard.num_shards))
        if shuffle:  # Some files are sorted by label, which SeqIO's shuffle buffer would not undo.
            examples = [examples[i] for i in np.random.default_rng(seed).permutation(len(examples))]
        is_tagging = self.task.kind == "tagging"
        features = {
            "inputs": tf.constant([self.task.prefix + x.text for x in examples], tf.string),
            "targets": tf.constant([" ".join(x.targets) if is_tagging else x.targets[0] for x in examples], tf.string),
            _ANSWERS[self.task.kind]: _lists([x.targets for x in examples]),
        }
        if is_tagging:
            features["words"] = _lists([x.inputs for x in examples])
        # Slices of a ragged tensor keep a ragged type until they pass through a map.
        return tf.data.Dataset.from_tensor_slices(features).map(lambda example: example)


def _postprocessor(task: Task) -> Callable[..., list[str]]:
    def postprocess(output: str | bytes, example: Mapping[str, Any], is_target: bool = False) -> list[str]:
        """Gives the gold answers, or a prediction in the same form."""
        gold = [tf.compat.as_text(answer) for answer in example[_ANSWERS[task.kind]]]
        text = tf.compat.as_text(output).strip()
        if is_target or task.kind == "text_to_text":
            return gold if is_target else [text]
        names = text.split() if task.kind == "tagging" else [text]
        return fitted([task.find_label(name) or UNKNOWN for name in names], len(gold))

    return postprocess


def register_task(task: Task, vocabulary: seqio.Vocabulary) -> seqio.Task:
    def metrics(targets: Sequence[Any], predictions: Sequence[Any]) -> dict[str, float]:
        gold, guesses = ([[x] if isinstance(x, str) else x for x in answers] for answers in (targets, predictions))
        return {name: x.value for name, x in compute_scores(task, gold, guesses).items() if x.value is not None}

    seqio.TaskRegistry.remove(task.name)
    return seqio.TaskRegistry.add(
        task.name,
        source=LabelledSource(task),
        preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
        output_features=dict.fromkeys(["inputs", "targets"], seqio.Feature(vocabulary)),
        postprocess_fn=_postprocessor(task),
        metric_fns=[metrics],
    )


def register_mixture(name: str, tasks: Sequence[Task]) -> seqio.Mixture:
    def rate(task: seqio.Task) -> int:
        """Weighs a task by its size, as if the training sets were one.

        Reading only the test sets must not fetch them.
        """
        return task.num_input_examples("train") if task.source.task.has("train") else 1

    seqio.MixtureRegistry.remove(name)
    return seqio.MixtureRegistry.add(name, [task.name for task in tasks], default_rate=rate)
