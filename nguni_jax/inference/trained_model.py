"""A trained model on the devices: what taggers, classifiers and text-to-text models have in common."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from nguni_jax.checkpoints.stored import StoredModel, weights_digest
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data.files.readers import require_text
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.network import Weights
from nguni_jax.platform import console, devices, hosts, sharding
from nguni_jax.platform.errors import UserError


@dataclasses.dataclass
class Shortfall:
    """Counts the inputs that were cut, the outputs that reached the limit without ending, and unknown tokens."""

    examples: int = 0
    cut: int = 0
    capped: int = 0
    unknown: UnknownShare = dataclasses.field(default_factory=UnknownShare)


def put_weights(stored: StoredModel, mesh: Mesh, dtype: str) -> tuple[Weights, str]:
    """Puts a copy of the weights on each device, and gives them with their digest."""
    weights: Weights = {}

    def put(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
        # Kernels are only ever used in the precision of the products, so they need take no more room than that.
        narrowed = array.astype(dtype, copy=False) if name.endswith("kernel") else array
        weights[name] = jax.device_put(narrowed, sharding.replicated(mesh))
        return name, array

    return weights, weights_digest(itertools.starmap(put, stored.read_weights()))


class Model(abc.ABC):
    kind: str
    input_length: int

    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        self.name, self.step, self.history = stored.name, stored.step, stored.history
        self.is_finished = not stored.history or stored.history[-1].is_finished
        if not self.is_finished:
            run = stored.history[-1]
            console.warn(f"{stored.name} is from a run that was unfinished, at step {run.step:,} of {run.last_step:,}.")
        self.shortfall = Shortfall()
        self._max_unknown_share = settings.max_unknown_share
        self._mesh = sharding.local_mesh()
        self._compute = Compute(dtype=devices.resolve_dtype(settings.dtype))
        devices.keep_compiled_programs()
        self._weights, self.weights_digest = put_weights(stored, self._mesh, self._compute.dtype)
        self.identity = stored.identity(self.weights_digest)

    @abc.abstractmethod
    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        """For each input's words or one text: a tag for each word, or one label or text. It adds to `shortfall`."""

    def _count_unknown(self, found: UnknownShare) -> None:
        """Adds to the shortfall, and refuses the inputs so far if the tokenizer has lost too much of them."""
        total = self.shortfall.unknown.plus(found)
        total.require_within(self._max_unknown_share, "the inputs")
        self.shortfall.unknown = total

    def lead[Result](self, work: Callable[[], Result]) -> Result:
        """The first host does the work, reading and writing alone, and the others lend it their devices.

        It sends them a method's name and its items whenever it needs a result, and None when it is done.
        """
        if not hosts.is_first():
            while request := hosts.gather(None)[0]:
                self._compute_share(*request)
            return hosts.from_first(work)

        def work_and_dismiss() -> Result:
            try:
                result = work()
            except (UserError, OSError):
                hosts.gather(None)
                raise
            hosts.gather(None)
            return result

        return hosts.from_first(work_and_dismiss)

    def _on_all_hosts[Result](
        self, method: Callable[[Sequence[Any]], Sequence[Result]], items: Sequence[Any]
    ) -> list[Result]:
        """Inside `lead`. Items and results must suit JSON."""
        return self._compute_share(*hosts.gather((method.__name__, items))[0])

    def _compute_share(self, method: str, items: Sequence[Any]) -> list[Any]:
        return hosts.in_shares(getattr(self, method), items)

    def _tidy(self, text: str) -> str:
        return text.strip()

    def prefix_for(self, text: str) -> str:
        """What a text from no known task needs before it."""
        return ""

    def protocol(self) -> dict[str, Any]:
        """What decides its answers."""
        return {"weights": self.weights_digest, "dtype": self._compute.dtype, "input_length": self.input_length}

    def conditions(self, task: Task) -> dict[str, Any]:
        """Says what else decides its answers on a task."""
        return {}

    def require_suits(self, task: Task) -> None:
        if task.kind != self.kind:
            raise UserError(f"{self.name} was trained for {self.kind}, and {task.name} is a {task.kind} task.")

    def predict(self, inputs: Sequence[str | Sequence[str]]) -> list[Any]:
        """For each input, a text, a label, or a tag for each word. A string's words are divided by white space."""
        predictions = self.predict_part(inputs)
        self.report_shortfall()
        return predictions

    def predict_part(self, inputs: Sequence[str | Sequence[str]]) -> list[Any]:
        """The same for part of a stream, whose shortfall is reported once at its end."""
        if isinstance(inputs, str):
            raise UserError("predict takes a list of inputs.")
        for number, given in enumerate(inputs, 1):
            for text in given if isinstance(given, list | tuple) else [given]:
                require_text(text, "input", f"Input {number}")
        if self.kind == "tagging":
            return self.answer([x.split() if isinstance(x, str) else x for x in inputs])
        texts = [self._tidy(x if isinstance(x, str) else " ".join(x)) for x in inputs]
        return [answer for (answer,) in self.answer([[text and self.prefix_for(text) + text] for text in texts])]

    def report_shortfall(self) -> Shortfall:
        """Tells of the shortfall since the last report, and returns it."""
        found, self.shortfall = self.shortfall, Shortfall()
        for count, what in (
            (found.cut, f"inputs were cut to {self.input_length} tokens"),
            (found.capped, "outputs reached the length limit without ending"),
        ):
            if count:
                console.say(f"{count:,} of {found.examples:,} {what} ({count / found.examples:.1%}).")
        if found.unknown.share:
            console.say(f"{found.unknown.describe('the inputs')}.")
        return found
