"""Takes parts of a task's train split: a share to validate on, and a limited number to train on."""

import dataclasses
import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator

from nguni_jax.data.task import Example, Split, Task


def rank(example: Example, seed: int | str) -> float:
    """Places an example between 0 and 1 by its input alone, so that neither order nor repeats can move it."""
    return int.from_bytes(hashlib.sha256(f"{seed} {example.key}".encode()).digest()[:6]) / 2**48


def _part_of(split: Split, choose: Callable[[Iterable[Example]], Iterable[Example]]) -> Split:
    return Split(lambda *files: choose(split.read(*files)), *split.files)


def with_held_out(task: Task, share: float | None) -> Task:
    """Moves about this share of train into a validation split, if the task has none. Every seed gets the same."""
    if not share or "validation" in task.splits:
        return task

    def part(held_out: bool) -> Split:
        return _part_of(
            task.split("train"), lambda all_: (x for x in all_ if (rank(x, "held out") < share) == held_out)
        )

    return dataclasses.replace(task, splits={**task.splits, "train": part(False), "validation": part(True)})


def with_at_most(task: Task, count: int | None, seed: int) -> Task:
    """Keeps this many training examples, in their order. For one seed, a larger count holds those of a smaller."""
    if not count:
        return task

    def choose(examples: Iterable[Example]) -> Iterator[Example]:
        chosen = heapq.nsmallest(count, enumerate(examples), key=lambda numbered: rank(numbered[1], seed))
        return (example for _, example in sorted(chosen))

    return dataclasses.replace(task, splits={**task.splits, "train": _part_of(task.split("train"), choose)})
