"""Every setting of a run. Each field is the gin macro of the same name in capitals."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nguni_jax.buckets import as_path
from nguni_jax.data.noise import NoiseScheme, SchemeName
from nguni_jax.data.own_task import OwnTask
from nguni_jax.errors import UserError

MAX_LENGTH = 16_384
DEFAULT_BEAMS = 4
TOKEN_MEAN: Final = "NUM_REAL_TARGET_TOKENS"

Text = Annotated[str, Field(min_length=1)]
Language = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
Length = Annotated[int, Field(gt=0, le=MAX_LENGTH)]


def _has_inputs(lengths: dict[str, int]) -> dict[str, int]:
    if "inputs" not in lengths:
        raise ValueError("it needs 'inputs'")
    return lengths


def _known_factors(factors: str) -> str:
    known = "constant", "linear_warmup", "rsqrt_decay", "rsqrt_normalized_decay"
    if not {name.strip() for name in factors.split("*")} <= set(known):
        raise ValueError(f"its factors may be {', '.join(known)}. For linear decay, set it to None and use SCHEDULE")
    return factors


class SeqioSource(pydantic.BaseModel, frozen=True):
    """Where tasks come from, besides the catalogue."""

    own_tasks: dict[str, OwnTask] = {}
    task_modules: list[Text] = []
    use_seqio: bool = False
    use_cached_tasks: bool = False
    seqio_cache_dirs: list[Text] = []
    evaluator_num_examples: PositiveInt | None = None


class T5xRecipe(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The part of a recipe that is there for T5X's run files."""

    loss_normalizing_factor: PositiveFloat | Literal["NUM_REAL_TARGET_TOKENS"] | None = TOKEN_MEAN
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    schedule_factors: Annotated[str, pydantic.AfterValidator(_known_factors)] | None = None
    schedule_offset: NonNegativeInt = 0
    keep_optimizer_state: bool = False
    adafactor_min_factored: PositiveInt = 128
    adafactor_step_offset: NonNegativeInt = 0
    pack: bool = False
    train_split: Text = "train"
    shuffle_train_examples: bool = True
    data_seed: NonNegativeInt | None = None

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """By macro, for those that have one."""
        return {name.upper(): field.default for name, field in cls.model_fields.items() if not field.is_required()}


class Recipe(T5xRecipe, frozen=True):
    """The settings that decide the weights. A run resumes only if they are unchanged."""

    initial_checkpoint_path: Text | None = None
    from_scratch: bool = False
    mixture_or_task_name: Text
    task_feature_lengths: Annotated[dict[Literal["inputs", "targets"], Length], pydantic.AfterValidator(_has_inputs)]
    sampling_alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    drop_test_overlap: bool | list[Text] = False
    noise_scheme: SchemeName | None = None
    noise_density: Annotated[float, Field(gt=0, lt=1)] | None = None
    mean_noise_span_length: Annotated[float, Field(ge=1)] | None = None
    batch_size: Annotated[int, Field(gt=0, le=65_536)]
    optimizer: Literal["adamw", "adafactor", "t5x_adafactor"] = "adamw"
    learning_rate: NonNegativeFloat
    warmup_steps: NonNegativeInt = 0
    schedule: Literal["linear", "constant", "rsqrt"] = "linear"
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: PositiveFloat | None = 1.0
    z_loss: NonNegativeFloat = 0.0
    dropout_rate: Annotated[float, Field(ge=0, lt=1)] | None = None
    early_stopping_patience: PositiveInt | None = None
    random_seed: Annotated[int, Field(ge=0, lt=2**31)] = 0


class Search(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """How a text-to-text model decodes. A run only passes these on, in its config.gin."""

    num_beams: Annotated[int, Field(gt=0, le=64)] = DEFAULT_BEAMS
    length_penalty: Annotated[float, Field(ge=-8, le=8)] = 1.0


class Settings(SeqioSource, Search, Recipe, frozen=True):
    model_dir: Text

    # A restart compares the text itself and the last step, however these spell them.
    corpus: Annotated[dict[Language, Text | Annotated[list[Text], Field(min_length=1)]], Field(min_length=1)] | None = (
        None
    )
    corpus_column: Text = "text"
    corpus_licence: Text = "not stated"
    train_steps: NonNegativeInt | None = None
    train_steps_relative: NonNegativeInt | None = None
    epochs: PositiveFloat | None = None

    log_period: PositiveInt = 1
    eval_period: NonNegativeInt | Literal["epoch"] = 1000
    eval_examples: PositiveInt = 256
    eval_steps: PositiveInt | None = None
    validation_task_name: Text | None = None
    validation_split: Text | None = "validation"
    inference_eval_task_name: Text | None = None
    inference_eval_split: Text | None = None
    inference_eval_lengths: dict[Literal["inputs", "targets"], Length] | None = None
    save_period: PositiveInt = 1000
    save_minutes: PositiveFloat = 30.0
    keep_checkpoints: PositiveInt | None = 3
    keep_period: PositiveInt | None = None

    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    sharding: Literal["auto", "data", "full"] = "auto"
    tensor_parallelism: PositiveInt = 1
    num_microbatches: PositiveInt | None = None
    remat: Literal["auto", "none", "minimal", "full"] = "auto"
    device_memory_gb: PositiveFloat | None = None
    fused_attention: bool = True

    architecture: dict[str, Any] = {}
    """The `network.T5Config` bindings, for a model that starts from no checkpoint."""

    def last_step(self, first_step: int, examples_per_epoch: Callable[[], int]) -> int:
        if self.train_steps is not None:
            if self.train_steps < first_step or 0 < first_step == self.train_steps:
                raise UserError(
                    f"TRAIN_STEPS is {self.train_steps:,}, but it includes the initial checkpoint's {first_step:,} "
                    "steps. Raise it, or use TRAIN_STEPS_RELATIVE."
                )
            return self.train_steps
        if self.train_steps_relative is not None:
            return first_step + self.train_steps_relative
        if self.epochs is not None:
            return first_step + math.ceil(self.epochs * examples_per_epoch() / self.batch_size)
        raise UserError("The run has no length. Set TRAIN_STEPS, TRAIN_STEPS_RELATIVE or EPOCHS.")

    def dropout_for(self, models_own: float) -> float:
        return models_own if self.dropout_rate is None else self.dropout_rate

    def adjust_noise(self, noise: NoiseScheme) -> NoiseScheme:
        density, mean_span = self.noise_density or noise.density, self.mean_noise_span_length or noise.mean_span
        return dataclasses.replace(noise, density=density, mean_span=mean_span)

    def batching(self) -> dict[str, Any]:
        """The keyword arguments of a source of examples."""
        return {
            "lengths": self.task_feature_lengths,
            "batch_size": self.batch_size,
            "seed": self.random_seed,
            "validation_examples": self.eval_examples,
        }

    def recipe(self) -> dict[str, Any]:
        return {name.upper(): getattr(self, name) for name in Recipe.model_fields}

    def as_gin(self) -> str:
        """A gin file that repeats the run."""
        lines = [f"{macro} = {getattr(self, macro.lower())!r}" for macro in _macros(Settings)]
        lines += [f"network.T5Config.{name} = {value!r}" for name, value in self.architecture.items()]
        for name, task in self.own_tasks.items():
            lines += [
                f"{name}/Task.{field} = {value!r}" for field, value in task.model_dump(exclude_unset=True).items()
            ]
        return "\n".join(lines) + "\n"


class Prediction(Search, frozen=True):
    """How a trained model is run."""

    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    task_feature_lengths: dict[Literal["inputs", "targets"], Length] = {}
    decode_batch_size: Annotated[int, Field(gt=0, le=65_536)] | None = None
    prefix: str | None = None


class InferenceSettings(SeqioSource, Prediction, frozen=True):
    """Of `t5x eval` and `t5x infer`. A run's own gin serves, and its other macros are ignored."""

    mixture_or_task_name: Text | None = None
    split: Text = "test"
    checkpoint_path: Text | None = None
    model_dir: Text | None = None
    eval_output_dir: Text | None = None
    infer_output_dir: Text | None = None
    infer_file: Text | None = None
    infer_mode: Literal["predict", "score"] = "predict"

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
        return task if self.split == "test" else f"{task}-{self.split}"


def _macros(settings: type[pydantic.BaseModel]) -> list[str]:
    return [name.upper() for name in settings.model_fields if name not in ("architecture", "own_tasks")]


MACROS = list(dict.fromkeys(_macros(Settings) + _macros(InferenceSettings)))
