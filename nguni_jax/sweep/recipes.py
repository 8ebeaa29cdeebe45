"""Says what decides a cell's predictions, in terms that stay the same from one release to the next."""

from typing import Any

from nguni_jax.config import registry, usage
from nguni_jax.config.settings import AttentionDropout, SearchSettings, Settings
from nguni_jax.config.usage import LENGTH, WEIGHTS
from nguni_jax.platform.storage import fingerprint

TRAINER_REVISION = 1
"""Raise this when the same settings and data come to give other weights or predictions. A test pins each revision."""

SET_BY_THE_SWEEP = ("MODEL_DIR", "MIXTURE_OR_TASK_NAME", "INITIAL_CHECKPOINT_PATH")

REFERENCE_VALUES: dict[str, Any] = {
    "LOSS_NORMALIZING_FACTOR": "NUM_REAL_TARGET_TOKENS",
    "LABEL_SMOOTHING": 0.0,
    "SCHEDULE_FACTORS": None,
    "SCHEDULE_OFFSET": 0,
    "KEEP_OPTIMIZER_STATE": False,
    "ADAFACTOR_MIN_FACTORED": 128,
    "ADAFACTOR_STEP_OFFSET": 0,
    "PACK": False,
    "TRAIN_SPLIT": "train",
    "SHUFFLE_TRAIN_EXAMPLES": True,
    "DATA_SEED": None,
    "FROM_SCRATCH": False,
    "OPTIMIZER": "adamw",
    "WARMUP_STEPS": 0,
    "SCHEDULE": "linear",
    "WEIGHT_DECAY": 0.0,
    "MAX_GRADIENT_NORM": 1.0,
    "Z_LOSS": 0.0,
    "DROPOUT_RATE": None,
    "EARLY_STOPPING_PATIENCE": None,
    "NUM_BEAMS": 4,
    "LENGTH_PENALTY": 1.0,
    "TRAIN_STEPS": None,
    "TRAIN_STEPS_RELATIVE": None,
    "EPOCHS": None,
    "EVAL_PERIOD": 1000,
    "DTYPE": "auto",
    "SAMPLING_ALPHA": None,
    "LORA_RANK": None,
    "LORA_ALPHA": None,
    "NEW_LANGUAGES": None,
    "HOLD_OUT": None,
    "MAX_TRAIN_EXAMPLES": None,
    "SELECT_BY": None,
    "KEEP_LAYERS": None,
    "AVERAGE_PIECES": False,
    "WITH_NGRAMS": False,
}
"""A plan leaves out a setting that has this value. Never change one, even when the setting's default changes.

Add a new setting with the value that does what was done before it existed. Until then its default stands in.
"""


def deciding(settings: Settings) -> dict[str, Any]:
    """Gives the macros that decide a cell's predictions, besides its model, data and seed."""
    kind = registry.run_kind(settings, settings.mixture_or_task_name)
    macros = settings.deciding(WEIGHTS, LENGTH) | {"DTYPE": settings.dtype}
    if settings.keeps_best:
        macros["EVAL_PERIOD"] = settings.eval_period
    if "targets" in settings.task_feature_lengths:
        macros |= {name.upper(): getattr(settings, name) for name in SearchSettings.model_fields}
    used = usage.that_apply(Settings, usage.Run(kind, macros))
    return {name: value for name, value in used.items() if name not in ("RANDOM_SEED", *SET_BY_THE_SWEEP)}


def recorded(settings: Settings, attention_dropout: AttentionDropout) -> dict[str, Any]:
    """Gives those that a plan records. The reference for attention dropout is the kind that the sweep began with."""
    defaults = {name.upper(): field.default for name, field in type(settings).model_fields.items()}
    reference = defaults | REFERENCE_VALUES | {"ATTENTION_DROPOUT": attention_dropout}
    return {name: value for name, value in deciding(settings).items() if (name, value) not in reference.items()}


def folder_name(identity: str, training_digest: str, settings: dict[str, Any], grid: list[dict[str, Any]]) -> str:
    """Names the folder of cells that may be averaged. Under the first trainer it is the name that format 1 gave."""
    first = fingerprint(identity, training_digest, settings, grid)
    return first if TRAINER_REVISION == 1 else fingerprint(first, TRAINER_REVISION)
