"""A model that tags or classifies."""

import itertools
from collections.abc import Sequence

import numpy as np

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data.packing import Encoded, Segment
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.labelling import best_labels, shared_labeller
from nguni_jax.models.interfaces import EncoderConfig
from nguni_jax.platform.errors import UserError

_INPUTS_AT_ONCE = 10_000
_DEFAULT_LENGTH = 512


class LabelModel(DeviceModel):
    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        config, vocabulary = stored.config, stored.vocabulary
        if not isinstance(config, EncoderConfig) or not config.labels:
            raise UserError(f"{stored.name} is not a tagger or a classifier. Fine-tune it with finetune.gin first.")
        super().__init__(stored, settings)
        self.kind, self.labels = config.head, config.labels
        wanted = settings.task_feature_lengths.get("inputs", config.input_length or _DEFAULT_LENGTH)
        self.input_length = max(3, min(wanted, config.usable_length))
        self._config, self._vocabulary, self._ngrams = config, vocabulary, stored.ngrams
        self._labeller = shared_labeller(config, self._mesh, self._compute.dtype)

    def answer_with_confidence(self, inputs: Sequence[Sequence[str]]) -> list[tuple[list[str], list[float]]]:
        """Gives each input's labels, and their probabilities."""
        answers = []
        for part in itertools.batched(inputs, _INPUTS_AT_ONCE):
            encoded = self._config.encode(part, self._vocabulary, self.input_length)
            tokens = [token for example in encoded for segment in example.segments for token in segment.tokens]
            self._count_unknown(UnknownShare.of(np.array(tokens), self._vocabulary))
            self.shortfall.cut += sum(example.is_cut for example in encoded)
            answers += self._on_all_hosts(
                self._label, [(given, x.segments) for given, x in zip(part, encoded, strict=True)]
            )
        self.shortfall.examples += len(inputs)
        return answers

    def _label(self, examples: Sequence[Sequence[Sequence]]) -> list[tuple[list[str], list[float]]]:
        """Answers each input, which comes with its segments."""
        encoded = [Encoded([Segment(*segment) for segment in segments], is_cut=False) for _, segments in examples]
        logits = self._labeller.logits(self._weights, encoded)
        if self._ngrams:
            return [self._ngrams.answer(given, x) for (given, _), x in zip(examples, logits, strict=True)]
        chances = [(1 / np.exp(x - x.max(axis=-1, keepdims=True)).sum(axis=-1)).tolist() for x in logits]
        return list(zip(best_labels(logits, self.labels), chances, strict=True))

    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        return [labels for labels, _ in self.answer_with_confidence(inputs)]

    def require_suits(self, task: Task) -> None:
        super().require_suits(task)
        # Labels that were only found in a task's files may lack some that the model rightly knows.
        foreign = [label for label in self.labels if not task.find_label(label)]
        if foreign and (task.declared_labels or len(foreign) == len(self.labels)):
            raise UserError(f"{self.name} has labels that {task.name} lacks: {', '.join(foreign[:10])}.")
