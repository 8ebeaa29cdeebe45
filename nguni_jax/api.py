"""Trains, evaluates and exports from Python, and loads a model to predict with. Bad input raises `UserError`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic

from nguni_jax.config import registry
from nguni_jax.config.gin_files import Configuration, read_gin
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.config.settings import MAX_LENGTH
from nguni_jax.data.task import Example, Task
from nguni_jax.metrics import error_analysis, scoring
from nguni_jax.metrics.predictions import check_predictions
from nguni_jax.platform import gpu_memory
from nguni_jax.platform.errors import UserError

if TYPE_CHECKING:
    from nguni_jax.inference.trained_model import Model

__all__ = ["UserError", "evaluate", "export", "load_examples", "load_model", "score", "train"]

GinFiles = str | PathLike | Sequence[str | PathLike]


def _plain(value: Any) -> Any:
    """Turns the paths and NumPy numbers in a value into what gin and the flags would hold."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, PathLike) else value.item() if isinstance(value, np.generic) else value


def _listed(value: GinFiles) -> list[str]:
    return _plain([value] if isinstance(value, str | PathLike) else value)


def _configuration(gin_file: GinFiles, settings: dict[str, Any]) -> Configuration:
    names = (name.upper() if name.isidentifier() else name for name in settings)
    bindings = [f"{name} = {_plain(value)!r}" for name, value in zip(names, settings.values(), strict=True)]
    return read_gin(_listed(gin_file), bindings)


def train(gin_file: GinFiles = (), **settings: Any) -> dict[str, Any]:
    """Does what `t5x train` does, and resumes likewise. Each keyword is a macro, such as `model_dir="runs/a"`.

    It returns the `model_dir`, the `step` of the run's result, whether it is `finished`, and its `validation` scores.
    """
    checked = _configuration(gin_file, settings).settings()
    gpu_memory.claim(is_shared=bool(checked.device_memory_gb))

    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.jobs import loop
    from nguni_jax.platform import gpu_check

    gpu_check.require_no_idle_gpu()
    loop.train(checked)
    model = open_model(checked.model_dir)
    run = model.history[-1]
    validation = run.task.validation if run.task else {name: x.validation_loss for name, x in run.texts.items()}
    return {"model_dir": checked.model_dir, "step": model.step, "finished": run.is_finished, "validation": validation}


def evaluate(gin_file: GinFiles = (), **settings: Any) -> dict[str, dict[str, Any]]:
    """Does what `t5x eval` does, with macros as keywords, and returns each task's scores and signatures."""
    from nguni_jax.actions.score_model import plan_evaluation

    return plan_evaluation(_configuration(gin_file, settings).inference_settings())()


def export(model: str | PathLike, out_dir: str | PathLike, **options: Any) -> Path:
    """Does what `t5x export` does, with its flags as keywords, and returns the folder that it wrote."""
    from nguni_jax.actions.export_model import ExportOptions, export_model

    options |= {name: _listed(options[name]) for name in ("results", "trim_vocabulary") if name in options}
    if unknown := options.keys() - (known := ExportOptions.__annotations__.keys()):
        raise UserError(f"export has no option {min(unknown)}. It has {', '.join(known)}.")
    try:
        checked = pydantic.TypeAdapter(ExportOptions).validate_python(_plain(options))
    except pydantic.ValidationError as error:
        raise _refusal(error) from error
    return export_model(str(model), str(out_dir), checked)


def _refusal(error: pydantic.ValidationError) -> UserError:
    fault = error.errors()[0]
    return UserError(f"{str(fault['loc'][0]).removeprefix('decode_')} cannot take {fault['input']!r}. {fault['msg']}.")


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
    """Opens a run, a checkpoint, or a Hugging Face folder or id. The options are those of `t5x predict`."""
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
        raise _refusal(error) from error
    stored = open_model(str(name))
    if max_length and stored.config.head == "causal_lm":
        raise UserError(f"{stored.name} is a decoder, whose max_length would count its input. Give max_new_tokens.")
    return model_kinds.as_its_kind(stored, settings)


def _task(name: str, gin_file: GinFiles | None) -> Task:
    return registry.find_task(name, read_gin(_listed(gin_file or ())).own_tasks)


def load_examples(task: str, split: str = "test", *, gin_file: GinFiles | None = None) -> list[Example]:
    """Reads a split's examples, each with `inputs` (words, or one text) and `targets` (tags, a label, references)."""
    found = _task(task, gin_file)
    found.fetch_on_first_use(split)
    return list(found.examples(split))


def score(
    task: str,
    predictions: Sequence[str | Sequence[str]],
    split: str = "test",
    *,
    gin_file: GinFiles | None = None,
    lenient: bool = False,
    errors: bool = False,
) -> dict[str, Any]:
    """Gives what `t5x score --details` prints, for one prediction for each example in order."""
    found = _task(task, gin_file)
    examples = found.examples_to_score(split)
    checked = check_predictions(found, examples, predictions, lenient=lenient)
    if errors and found.kind == "text_to_text":
        raise UserError("errors is for tags and labels.")
    analysis = {"errors": error_analysis.analyse(found, split, examples, checked).as_json()} if errors else {}
    return scoring.score(found, split, examples, checked).as_json() | analysis
