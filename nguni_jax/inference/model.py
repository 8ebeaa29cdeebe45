"""A fine-tuned model, ready to predict and to be scored."""

import dataclasses
from collections.abc import Sequence

import jax

from nguni_jax import console, devices, registry, sharding
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.packing import encode
from nguni_jax.data.readers import require_text
from nguni_jax.data.task import Example, Task
from nguni_jax.data.vocabularies import PieceVocabulary
from nguni_jax.errors import UserError
from nguni_jax.inference.labelling import Labeller, best_labels
from nguni_jax.metrics.labels import UNKNOWN, flag_collapse
from nguni_jax.metrics.scoring import Result, score
from nguni_jax.models.layers import Compute
from nguni_jax.models.network import Network
from nguni_jax.models.xlmr import XlmrConfig
from nguni_jax.settings import InferenceSettings

_INPUTS_AT_ONCE = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskPredictions:
    examples: list[Example]
    labels: list[list[str]]
    share_cut: float
    """Of the inputs, those longer than the model reads."""
    collapsed: bool


class Model:
    def __init__(self, stored: StoredModel, dtype: str = "auto", input_length: int | None = None) -> None:
        config, vocabulary = stored.config, stored.vocabulary
        if not isinstance(config, XlmrConfig) or not config.labels or not isinstance(vocabulary, PieceVocabulary):
            raise UserError(
                f"{stored.name} is not a tagger or a classifier. Fine-tune an XLM-R with finetune.gin first."
            )
        self.name, self.step = stored.name, stored.step
        self.kind, self.labels = config.head, config.labels
        self.input_length = max(3, min(input_length or config.input_length, config.usable_length))
        self.is_finished = not stored.history or stored.history[-1].step == stored.history[-1].last_step
        if not self.is_finished:
            run = stored.history[-1]
            console.warn(
                f"{stored.name} is from step {run.step:,} of a run of {run.last_step:,}, and is not its result."
            )
        if dtype not in ("auto", "bfloat16", "float32"):
            raise UserError(f"dtype is 'auto', 'bfloat16' or 'float32', not {dtype!r}.")
        self._vocabulary = vocabulary
        mesh = sharding.make_mesh(fully_sharded=False)
        devices.keep_compiled_programs()
        self._labeller = Labeller(Network(config), mesh, Compute(dtype=devices.resolve_dtype(dtype)))
        self._weights = {name: jax.device_put(x, sharding.replicated(mesh)) for name, x in stored.read_weights()}

    def _label(self, inputs: Sequence[Sequence[str]]) -> tuple[list[list[str]], int]:
        labels: list[list[str]] = []
        cut = 0
        for start in range(0, len(inputs), _INPUTS_AT_ONCE):
            part = inputs[start : start + _INPUTS_AT_ONCE]
            encoded = encode(part, self._vocabulary, self.input_length, tagging=self.kind == "tagging")
            labels += best_labels(self._labeller.logits(self._weights, encoded), self.labels)
            cut += sum(example.is_cut for example in encoded)
        if cut:
            console.say(f"{cut:,} of {len(inputs):,} inputs were cut to {self.input_length} tokens.")
        return labels, cut

    def predict(self, inputs: Sequence[str | Sequence[str]]) -> list[list[str] | str]:
        """For each input, a label, or a tag for each word. A string's words are divided by white space."""
        if isinstance(inputs, str):
            raise UserError("predict takes a list of inputs.")
        for number, given in enumerate(inputs, 1):
            for text in given if isinstance(given, list | tuple) else [given]:
                require_text(text, "input", f"Input {number}")
        if self.kind == "tagging":
            return list(self._label([x.split() if isinstance(x, str) else x for x in inputs])[0])
        return [label for (label,) in self._label([[x if isinstance(x, str) else " ".join(x)] for x in inputs])[0]]

    def require_suits(self, task: Task) -> None:
        if task.kind != self.kind:
            raise UserError(f"{self.name} was trained for {self.kind}, and {task.name} is a {task.kind} task.")
        # Labels that were only found in a task's files may lack some that the model rightly knows.
        foreign = [label for label in self.labels if not task.find_label(label)]
        if foreign and (task.declared_labels or len(foreign) == len(self.labels)):
            raise UserError(f"{self.name} has labels that {task.name} lacks: {', '.join(foreign[:10])}.")

    def predict_task(self, task: Task, split: str) -> TaskPredictions:
        self.require_suits(task)
        task.fetch_on_first_use(split)
        examples = list(task.examples(split))
        labels, cut = self._label([example.inputs for example in examples])
        collapsed = flag_collapse(task.name, [example.targets for example in examples], labels)
        return TaskPredictions(examples=examples, labels=labels, share_cut=cut / len(examples), collapsed=collapsed)


def score_predictions(task: Task, split: str, predictions: TaskPredictions) -> Result:
    labels = [[task.find_label(name) or UNKNOWN for name in names] for names in predictions.labels]
    return score(task, split, predictions.examples, labels)


def open_for_tasks(settings: InferenceSettings) -> tuple[Model, list[Task]]:
    """Checks every task before any is run."""
    tasks = registry.find_tasks([settings.mixture_or_task_name], settings.own_tasks)
    model = Model(open_model(settings.model()), settings.dtype, settings.task_feature_lengths.get("inputs"))
    console.say(f"Model: {settings.model()}, at step {model.step:,}")
    for task in tasks:
        model.require_suits(task)
        task.split(settings.split)
    return model, tasks
