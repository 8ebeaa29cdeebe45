"""Defines the settings of `t5x eval`, `infer` and `predict`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from nguni_jax.config import usage
from nguni_jax.config.settings import (
    CorpusSettings,
    Dtype,
    Length,
    SearchSettings,
    Seed,
    SeqioSource,
    Settings,
    Text,
    TokenizerLimit,
    macros_of,
)
from nguni_jax.platform.buckets import as_path
from nguni_jax.platform.errors import UserError


class PredictionSettings(SearchSettings, TokenizerLimit, frozen=True):
    """How a trained model is run."""

    dtype: Dtype = "auto"
    task_feature_lengths: dict[Literal["inputs", "targets"], Length] = Field(default_factory=dict)
    decode_batch_size: Annotated[int | None, Field(gt=0, le=65_536), usage.WRITING] = None
    prefix: Annotated[str | None, usage.FILE_OF_INPUTS] = None
    source_language: Annotated[Text | None, usage.FILE_OF_INPUTS] = None
    target_language: Annotated[Text | None, usage.FILE_OF_INPUTS] = None
    shots: Annotated[int | None, Field(ge=0, le=1000), usage.PROMPTED_TASK] = None
    prompt: Annotated[Text | None, usage.PROMPTING] = None
    use_chat_template: Annotated[bool | None, usage.PROMPTING] = None
    random_seed: Seed = 0


class InferenceSettings(CorpusSettings, SeqioSource, PredictionSettings, frozen=True):
    """The settings of `t5x eval` and `t5x infer`. A run's own gin serves, whose other macros are for training."""

    mixture_or_task_name: Text | None = None
    split: Text = "test"
    hold_out: Annotated[float | None, Field(gt=0, le=0.5)] = None
    checkpoint_path: Text | None = None
    model_dir: Text | None = None
    eval_output_dir: Text | None = None
    infer_output_dir: Text | None = None
    infer_file: Text | None = None
    infer_mode: Literal["predict", "score"] = "predict"
    # These are the model's own. Where the user sets one, it is only checked.
    with_ngrams: bool | None = None
    average_pieces: bool | None = None

    def model(self) -> str:
        if not self.checkpoint_path and self.model_dir and not as_path(self.model_dir).is_dir():
            raise UserError(f"There is no run in {self.model_dir}. Train it first, or set CHECKPOINT_PATH.")
        if name := self.checkpoint_path or self.model_dir:
            return name
        raise UserError("CHECKPOINT_PATH is not set. Name the model with --gin.CHECKPOINT_PATH=...")

    def output_dir(self, command: Literal["eval", "infer"]) -> Path:
        if name := getattr(self, f"{command}_output_dir"):
            return as_path(name)
        if self.model_dir:
            return as_path(self.model_dir) / command
        raise UserError(f"{command.upper()}_OUTPUT_DIR is not set. Set it with --gin.{command.upper()}_OUTPUT_DIR=...")

    def file_stem(self, task: str) -> str:
        stem = task if self.split == "test" else f"{task}-{self.split}"
        if self.shots is None:
            return stem
        return f"{stem}-{self.shots}-shot" + (f"-seed-{self.random_seed}" if self.shots and self.random_seed else "")


MACROS = list(dict.fromkeys(macros_of(Settings) + macros_of(InferenceSettings)))
