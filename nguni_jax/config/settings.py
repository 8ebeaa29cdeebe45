"""Defines every setting of a run, in groups. Each field is the gin macro of the same name in capitals.

A field says once what it decides, and if only some runs use it, which those are. The marks come from `usage`.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nguni_jax.compat.t5x.names import SHAPE_BINDING
from nguni_jax.config import usage
from nguni_jax.config.usage import LENGTH, STEP, WEIGHTS, Decides
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.task import Metric
from nguni_jax.platform.errors import UserError

MAX_LENGTH = 16_384
DEFAULT_BEAMS = 4
TOKEN_MEAN: Final = "NUM_REAL_TARGET_TOKENS"

AttentionDropout = Literal["shared", "independent"]
Dtype = Literal["auto", "bfloat16", "float32"]
Text = Annotated[str, Field(min_length=1)]
Language = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
Length = Annotated[int, Field(gt=0, le=MAX_LENGTH)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
CorpusFiles = Annotated[dict[Language, Text | Annotated[list[Text], Field(min_length=1)]], Field(min_length=1)]


def _has_inputs(lengths: dict[str, int]) -> dict[str, int]:
    if "inputs" not in lengths:
        raise ValueError("it needs 'inputs'")
    return lengths


def _known_factors(factors: str) -> str:
    known = "constant", "linear_warmup", "rsqrt_decay", "rsqrt_normalized_decay"
    if not {name.strip() for name in factors.split("*")} <= set(known):
        raise ValueError(f"its factors may be {', '.join(known)}. For linear decay, set it to None and use SCHEDULE")
    return factors


class _Group(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    pass


class ModelSettings(_Group, frozen=True):
    """The model to start from, and which of its weights train."""

    initial_checkpoint_path: Annotated[Text | None, WEIGHTS] = None
    from_scratch: Annotated[bool, WEIGHTS] = False
    architecture: dict[str, Any] = {}
    """T5X's bindings for the shape of a model that starts from no checkpoint."""
    lora_rank: Annotated[int | None, Field(gt=0, le=1024), WEIGHTS] = None
    lora_alpha: Annotated[PositiveFloat | None, WEIGHTS, usage.LORA] = None
    new_languages: Annotated[dict[Language, Language] | None, WEIGHTS, usage.TRANSLATION] = None
    """Tokens to add, each with the language whose embedding it starts from."""
    keep_layers: Annotated[PositiveInt | None, WEIGHTS, usage.LABELS] = None
    average_pieces: Annotated[bool, WEIGHTS, usage.LABELS] = False
    with_ngrams: Annotated[bool, WEIGHTS, usage.LABELS] = False
    dropout_rate: Annotated[float | None, Field(ge=0, lt=1), WEIGHTS, STEP] = None
    attention_dropout: Annotated[AttentionDropout, WEIGHTS, STEP] = "shared"


class SeqioSource(_Group, frozen=True):
    """Where tasks come from, besides the catalogue."""

    own_tasks: dict[str, OwnTask] = {}
    task_modules: list[Text] = []
    use_seqio: bool = False
    use_cached_tasks: Annotated[bool, usage.SEQIO] = False
    seqio_cache_dirs: Annotated[list[Text], usage.SEQIO] = []
    evaluator_num_examples: Annotated[PositiveInt | None, usage.SEQIO] = None


class TokenizerLimit(_Group, frozen=True):
    max_unknown_share: Annotated[float, Field(ge=0, le=1)] = 0.05


class CorpusSettings(_Group, frozen=True):
    """Which unlabelled text is read."""

    drop_test_overlap: Annotated[bool | list[Text] | None, WEIGHTS, usage.UNLABELLED_TEXT] = None
    """None stands for True in a new run, and in a resumed one for what it began with."""
    drop_duplicates: Annotated[bool | Literal["exact"], WEIGHTS, usage.ADAPTATION] = False
    # A restart compares the text itself, however these spell it.
    corpus: Annotated[CorpusFiles | None, usage.ADAPTATION] = None
    corpus_column: Annotated[Text, usage.OWN_CORPUS] = "text"
    corpus_licence: Annotated[Text, usage.OWN_CORPUS] = "not stated"


class DataSettings(CorpusSettings, SeqioSource, TokenizerLimit, frozen=True):
    """What a run trains on."""

    mixture_or_task_name: Annotated[Text, WEIGHTS]
    task_feature_lengths: Annotated[
        dict[Literal["inputs", "targets"], Length], pydantic.AfterValidator(_has_inputs), WEIGHTS
    ]
    batch_size: Annotated[int, Field(gt=0, le=65_536), WEIGHTS]
    random_seed: Annotated[Seed, WEIGHTS] = 0
    sampling_alpha: Annotated[float | None, Field(ge=0, le=1), WEIGHTS, usage.OUTSIDE_SEQIO] = None
    hold_out: Annotated[float | None, Field(gt=0, le=0.5), WEIGHTS, usage.FINE_TUNING] = None
    max_train_examples: Annotated[PositiveInt | None, WEIGHTS, usage.FINE_TUNING] = None
    noise_scheme: Annotated[Text | None, WEIGHTS, usage.SPAN_CORRUPTION] = None
    noise_density: Annotated[float | None, Field(gt=0, lt=1), WEIGHTS, usage.NOISE] = None
    mean_noise_span_length: Annotated[float | None, Field(ge=1), WEIGHTS, usage.SPAN_CORRUPTION] = None


class OptimisationSettings(_Group, frozen=True):
    """How the weights are updated, and for how long."""

    optimizer: Annotated[Literal["adamw", "adafactor", "t5x_adafactor"], WEIGHTS, STEP] = "adamw"
    learning_rate: Annotated[NonNegativeFloat, WEIGHTS, usage.SCALED_SCHEDULE]
    warmup_steps: Annotated[NonNegativeInt, WEIGHTS, usage.WARMING_SCHEDULE] = 0
    schedule: Annotated[Literal["linear", "constant", "rsqrt"], WEIGHTS, usage.OWN_SCHEDULE] = "linear"
    weight_decay: Annotated[NonNegativeFloat, WEIGHTS, STEP] = 0.0
    max_gradient_norm: Annotated[PositiveFloat | None, WEIGHTS, STEP] = 1.0
    z_loss: Annotated[NonNegativeFloat, WEIGHTS] = 0.0
    early_stopping_patience: Annotated[PositiveInt | None, WEIGHTS] = None
    select_by: Annotated[Literal["loss", "main", Metric] | None, WEIGHTS, usage.FINE_TUNING] = None
    train_steps: Annotated[NonNegativeInt | None, LENGTH] = None
    train_steps_relative: Annotated[NonNegativeInt | None, LENGTH] = None
    epochs: Annotated[PositiveFloat | None, LENGTH] = None


class RunSettings(_Group, frozen=True):
    """What a run logs, validates and keeps."""

    model_dir: Text
    log_period: PositiveInt = 1
    eval_period: NonNegativeInt | Literal["epoch"] = 1000
    eval_examples: Annotated[PositiveInt, usage.ADAPTATION] = 256
    save_period: PositiveInt = 1000
    save_minutes: PositiveFloat = 30.0
    keep_checkpoints: PositiveInt | None = 3
    keep_period: PositiveInt | None = None
    keep_weights: Annotated[int | None, Field(gt=0, le=1000)] = None
    report_to: Literal["wandb", "trackio"] | None = None


class DeviceSettings(_Group, frozen=True):
    """How a step is laid out. Up to rounding, these leave its result alone."""

    dtype: Annotated[Dtype, STEP] = "auto"
    sharding: Annotated[Literal["auto", "data", "full"], STEP] = "auto"
    tensor_parallelism: Annotated[PositiveInt, STEP] = 1
    num_microbatches: Annotated[PositiveInt | None, STEP] = None
    remat: Annotated[Literal["auto", "none", "minimal", "full"], STEP] = "auto"
    device_memory_gb: Annotated[PositiveFloat | None, STEP] = None
    fused_attention: Annotated[bool, STEP] = True


class T5xSettings(_Group, frozen=True):
    """The settings that are there for T5X's run files."""

    loss_normalizing_factor: Annotated[PositiveFloat | Literal["NUM_REAL_TARGET_TOKENS"] | None, WEIGHTS, STEP] = (
        TOKEN_MEAN
    )
    label_smoothing: Annotated[float, Field(ge=0, lt=1), WEIGHTS] = 0.0
    schedule_factors: Annotated[Annotated[str, pydantic.AfterValidator(_known_factors)] | None, WEIGHTS] = None
    schedule_offset: Annotated[NonNegativeInt, WEIGHTS, usage.T5X_SCHEDULE] = 0
    keep_optimizer_state: Annotated[bool, WEIGHTS, usage.T5X_ADAFACTOR] = False
    adafactor_min_factored: Annotated[PositiveInt, WEIGHTS, STEP, usage.T5X_ADAFACTOR] = 128
    adafactor_step_offset: Annotated[NonNegativeInt, WEIGHTS, STEP, usage.T5X_ADAFACTOR] = 0
    pack: Annotated[bool, WEIGHTS, usage.SEQIO] = False
    train_split: Annotated[Text, WEIGHTS, usage.SEQIO] = "train"
    shuffle_train_examples: Annotated[bool, WEIGHTS, usage.SEQIO] = True
    data_seed: Annotated[NonNegativeInt | None, WEIGHTS, usage.SEQIO] = None
    eval_steps: Annotated[PositiveInt | None, usage.SEQIO] = None
    validation_task_name: Annotated[Text | None, usage.SEQIO] = None
    validation_split: Annotated[Text | None, usage.SEQIO] = "validation"
    inference_eval_task_name: Annotated[Text | None, usage.SEQIO] = None
    inference_eval_split: Annotated[Text | None, STEP, usage.SEQIO] = None
    inference_eval_lengths: Annotated[dict[Literal["inputs", "targets"], Length] | None, usage.SEQIO] = None


class SearchSettings(_Group, frozen=True):
    """How a text-to-text model decodes. A run only passes these on, in its config.gin."""

    num_beams: Annotated[int, Field(gt=0, le=64), usage.DECODING] = DEFAULT_BEAMS
    length_penalty: Annotated[float, Field(ge=-8, le=8), usage.DECODING] = 1.0


class Settings(
    T5xSettings, SearchSettings, DeviceSettings, RunSettings, OptimisationSettings, DataSettings, ModelSettings,
    frozen=True, extra="forbid",
):  # fmt: skip
    """The settings of `t5x train`. `model_fields_set` names those that the user chose, as against a preset."""

    def deciding(self, *what: Decides) -> dict[str, Any]:
        """Gives the macros that decide any of these things."""
        return {name.upper(): getattr(self, name) for name in usage.fields_deciding(Settings, *what)}

    @property
    def keeps_best(self) -> bool:
        """Whether the run's result is its best validated step, and not simply its last."""
        return bool(self.early_stopping_patience or self.select_by)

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

    def with_presets(self, values: Mapping[str, Any]) -> Self:
        """Takes these values for the fields that the user has not chosen, which stay unchosen."""
        chosen = self.model_fields_set
        taken = {name: value for name, value in values.items() if name not in chosen}
        return self.model_construct(set(chosen), **dict(self) | taken)

    def adjust_noise(self, noise: NoiseScheme) -> NoiseScheme:
        density, mean_span = self.noise_density or noise.density, self.mean_noise_span_length or noise.mean_span
        return dataclasses.replace(noise, density=density, mean_span=mean_span)

    def batching(self) -> dict[str, Any]:
        """Gives the keyword arguments of a source of examples."""
        return {
            "lengths": self.task_feature_lengths,
            "batch_size": self.batch_size,
            "seed": self.random_seed,
            "validation_examples": self.eval_examples,
        }

    def as_gin(self) -> str:
        """Writes a gin file that repeats the run."""
        left_to_the_model = SearchSettings.model_fields.keys() - self.model_fields_set
        names = [macro.lower() for macro in macros_of(Settings)]
        lines = [f"{name.upper()} = {getattr(self, name)!r}" for name in names if name not in left_to_the_model]
        lines += [f"{SHAPE_BINDING}.{name} = {value!r}" for name, value in self.architecture.items()]
        for name, task in self.own_tasks.items():
            lines += [
                f"{name}/Task.{field} = {value!r}" for field, value in task.model_dump(exclude_unset=True).items()
            ]
        return "\n".join(lines) + "\n"


def macros_of(settings: type[pydantic.BaseModel]) -> list[str]:
    return [name.upper() for name in settings.model_fields if name not in ("architecture", "own_tasks")]


def recipe_defaults(group: type[pydantic.BaseModel] = Settings) -> dict[str, Any]:
    """Gives the default of each macro that decides the weights and has one."""
    fields = {name: group.model_fields[name] for name in usage.fields_deciding(group, WEIGHTS)}
    return {name.upper(): field.default for name, field in fields.items() if not field.is_required()}
