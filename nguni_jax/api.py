"""The Python interface: load a model, predict and score. Bad input raises `UserError`."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from nguni_jax import registry
from nguni_jax.data.task import Example, Task
from nguni_jax.errors import UserError
from nguni_jax.gin_files import read_gin
from nguni_jax.metrics import scoring
from nguni_jax.metrics.predictions import check_predictions

if TYPE_CHECKING:
    from nguni_jax.inference.model import Model

__all__ = ["UserError", "load_examples", "load_model", "score"]


def load_model(name: str | PathLike, dtype: str = "auto") -> "Model":
    """A tagger or classifier from a run folder, a checkpoint, or a Hugging Face folder or id."""
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.inference.model import Model

    return Model(open_model(str(name)), dtype)


def _task(name: str, split: str, gin_file: str | None) -> Task:
    task = registry.find_task(name, read_gin([gin_file] if gin_file else []).own_tasks)
    task.fetch_on_first_use(split)
    return task


def load_examples(task: str, split: str = "test", *, gin_file: str | None = None) -> list[Example]:
    """Each has `inputs` (its words, or one text) and `targets` (tags, one label, or references)."""
    return list(_task(task, split, gin_file).examples(split))


def score(
    task: str,
    predictions: Sequence[str | Sequence[str]],
    split: str = "test",
    *,
    gin_file: str | None = None,
    lenient: bool = False,
) -> dict[str, Any]:
    """What `t5x score --details` prints, for one prediction for each example in order."""
    found = _task(task, split, gin_file)
    examples = list(found.examples(split))
    return scoring.score(
        found, split, examples, check_predictions(found, examples, predictions, lenient=lenient)
    ).as_json()
