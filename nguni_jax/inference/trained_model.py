"""What taggers, classifiers and text-to-text models have in common."""

import abc
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from nguni_jax.data.files.readers import require_text
from nguni_jax.data.raw_text import WORD, Entity, entities_in
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError


@dataclasses.dataclass
class Shortfall:
    """Counts the inputs that were cut, the outputs that reached the limit without ending, and unknown tokens."""

    examples: int = 0
    cut: int = 0
    capped: int = 0
    unknown: UnknownShare = dataclasses.field(default_factory=UnknownShare)


class Model(abc.ABC):
    kind: str
    input_length: int = sys.maxsize
    is_finished = True

    def __init__(self, name: str) -> None:
        self.name, self.shortfall = name, Shortfall()

    @abc.abstractmethod
    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        """For each input's words or one text: a tag for each word, or one label or text. It adds to `shortfall`."""

    def _tidy(self, text: str) -> str:
        return text.strip()

    def prefix_for(self, text: str) -> str:
        """What a text from no known task needs before it."""
        return ""

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """Says what decides its answers."""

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

    def answer_with_confidence(self, inputs: Sequence[Sequence[str]]) -> list[tuple[list[str], list[float]]]:
        """Gives each input's labels, and their probabilities."""
        raise NotImplementedError

    def spans(self, texts: Sequence[str]) -> list[list[Entity]]:
        """Finds the entities in each raw text, each with its `text`, `start`, `end`, `label` and `score`."""
        if self.kind != "tagging":
            raise UserError(f"Spans come from a tagger, and {self.name} is not one.")
        if isinstance(texts, str):
            raise UserError("spans takes a list of texts.")
        words = [WORD.findall(require_text(text, "input", f"Input {n}")) for n, text in enumerate(texts, 1)]
        return [entities_in(text, *x) for text, x in zip(texts, self.answer_with_confidence(words), strict=True)]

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
