"""The Python interface: load a model, predict and score. Bad input raises `UserError`."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import pydantic

from nguni_jax.config import registry
from nguni_jax.config.gin_files import read_gin
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.settings import MAX_LENGTH
from nguni_jax.data.task import Example, Task
from nguni_jax.metrics import scoring
from nguni_jax.metrics.predictions import check_predictions
from nguni_jax.platform.errors import UserError

if TYPE_CHECKING:
    from nguni_jax.inference.trained_model import Model

__all__ = ["UserError", "load_examples", "load_model", "score"]


def load_model(
    name: str | PathLike,
    dtype: str = "auto",
    *,
    num_beams: int | None = None,
    max_length: int | None = None,
    max_new_tokens: int | None = None,
    length_penalty: float | None = None,
    batch_size: int | None = None,
    prefix: str | None = None,
    source_language: str | None = None,
    target_language: str | None = None,
    max_unknown_share: float | None = None,
) -> "Model":
    """From a run folder, a checkpoint, or a Hugging Face folder or id. The options are those of `t5x predict`."""
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.inference import model_kinds

    if max_length is not None and not 2 <= max_length <= MAX_LENGTH:
        raise UserError(f"max_length counts the start token, and must be from 2 to {MAX_LENGTH:,}.")
    if max_new_tokens is not None and (max_length or not 1 <= max_new_tokens <= MAX_LENGTH):
        raise UserError(f"max_new_tokens must be from 1 to {MAX_LENGTH:,}, and stands in place of max_length.")
    options: dict[str, Any] = {"dtype": dtype, "num_beams": num_beams, "length_penalty": length_penalty}
    options |= {"decode_batch_size": batch_size, "prefix": prefix, "max_unknown_share": max_unknown_share}
    options |= {"source_language": source_language, "target_language": target_language}
    if targets := max_new_tokens or (max_length and max_length - 1):
        options["task_feature_lengths"] = {"targets": targets}
    try:
        settings = PredictionSettings(**{key: value for key, value in options.items() if value is not None})
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        option = str(fault["loc"][0]).removeprefix("decode_")
        raise UserError(f"{option} cannot take {fault['input']!r}. {fault['msg']}.") from error
    stored = open_model(str(name))
    if max_length and stored.config.head == "causal_lm":
        raise UserError(f"{stored.name} is a decoder, whose max_length would count its input. Give max_new_tokens.")
    return model_kinds.as_its_kind(stored, settings)


def _task(name: str, gin_file: str | None) -> Task:
    return registry.find_task(name, read_gin([gin_file] if gin_file else []).own_tasks)


def load_examples(task: str, split: str = "test", *, gin_file: str | None = None) -> list[Example]:
    """Each has `inputs` (its words, or one text) and `targets` (tags, one label, or references)."""
    found = _task(task, gin_file)
    found.fetch_on_first_use(split)
    return list(found.examples(split))


def score(
    task: str,
    predictions: Sequence[str | Sequence[str]],
    split: str = "test",
    *,
    gin_file: str | None = None,
    lenient: bool = False,
) -> dict[str, Any]:
    """What `t5x score --details` prints, for one prediction for each example in order."""
    found = _task(task, gin_file)
    examples = found.examples_to_score(split)
    return scoring.score(
        found, split, examples, check_predictions(found, examples, predictions, lenient=lenient)
    ).as_json()
