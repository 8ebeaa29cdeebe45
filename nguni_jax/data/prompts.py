"""Turns a task's examples into a prompt for a decoder, and its answers back into predictions."""

import heapq
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from nguni_jax.data.subsets import rank
from nguni_jax.data.task import Example, Kind, Task
from nguni_jax.platform.errors import UserError

_USUAL_TEMPLATES: dict[Kind, str] = {
    "classification": "Give the label of each text. The labels are {labels}.\n\nText: {input}\nLabel:",
    "tagging": "Repeat each sentence with a tag after every word, as word/TAG. The tags are {labels}.\n\n"
    "Sentence: {input}\nTagged:",
    "text_to_text": "Input: {input}\nOutput:",
}
_GAP = "\n\n"


def on_one_line(text: str) -> str:
    return " ".join(text.split())


class Prompt(NamedTuple):
    """An instruction that is given once, and the text around each input."""

    instruction: str
    around_input: list[str]

    @classmethod
    def of(cls, task: Task, template: str | None = None) -> Self:
        """Reads a template, in which whatever precedes the last blank line before `{input}` is the instruction."""
        template = template or task.prompt or _USUAL_TEMPLATES[task.kind]
        if template.count("{input}") != 1:
            raise UserError(f"The prompt for {task.name} must hold {{input}} once, where the text goes.")
        if unknown := set(re.findall(r"\{\w+\}", template)) - {"{input}", "{labels}"}:
            raise UserError(f"The prompt for {task.name} holds {min(unknown)}. It may hold {{input}} and {{labels}}.")
        if "{labels}" in template and not task.labels:
            raise UserError(f"The prompt for {task.name} holds {{labels}}, and that task has none.")
        before, after = (part.replace("{labels}", ", ".join(task.labels)) for part in template.split("{input}"))
        instruction, gap, lead = before.rpartition(_GAP)
        return cls(instruction + gap, [lead, after])

    def turns(self, shots: Sequence[tuple[str, str]], text: str) -> list[str]:
        """Gives the questions and their answers in turn, ending in the question about `text`."""
        answered = (turn for shown, answer in shots for turn in (shown.join(self.around_input), answer))
        first, *rest = *answered, text.join(self.around_input)
        return [self.instruction + first, *rest]


def as_running_text(turns: Sequence[str]) -> str:
    """Joins the turns for a model with no chat template. An answer follows a space, unless its question ends in one."""
    pairs = zip(turns[:-1:2], turns[1::2], strict=True)
    return "".join(f"{question}{space_after(question)}{answer}{_GAP}" for question, answer in pairs) + turns[-1]


def space_after(question: str) -> str:
    return "" if question[-1:].isspace() else " "


def draw_shots(task: Task, count: int, seed: int) -> list[Example]:
    """Draws training examples whose inputs no other split has. A larger count adds to those of a smaller."""
    if not count:
        return []
    if "train" not in task.splits:
        raise UserError(f"{task.name} has no train split to draw examples from. Set SHOTS = 0.")
    held_out = {example.key for split in task.splits if split != "train" for example in task.examples(split)}
    candidates = (example for example in task.examples("train") if example.key not in held_out)
    shots = heapq.nsmallest(count, candidates, key=lambda example: rank(example, seed))
    if len(shots) < count:
        raise UserError(
            f"SHOTS is {count}, and only {len(shots)} training examples of {task.name} are in no other split."
        )
    return shots


def written_answer(task: Task, example: Example) -> str:
    """Writes an example's answer as the model is to, which is on one line."""
    if task.kind == "tagging":
        return " ".join(map("/".join, zip(example.inputs, example.targets, strict=True)))
    return on_one_line(example.targets[0])


def read_tags(answer: str) -> list[str]:
    """Finds the tag after the last stroke of each word of an answer. A word that has none gives an empty one."""
    return [re.sub(r"^(.*/|.*$)", "", word) for word in answer.split()]
