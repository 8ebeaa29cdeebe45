"""Translates T5X's bindings into our macros. With the run files in gin/t5x/, this is all that knows of T5X's gin."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nguni_jax.config.gin_reader import REQUIRED, Binding, Reference
from nguni_jax.config.settings import TOKEN_MEAN
from nguni_jax.platform.errors import UserError

# Outside a scope, these are the settings of `eval` and `infer` alone.
_FOR_INFERENCE = {
    "DatasetConfig.mixture_or_task_name": "MIXTURE_OR_TASK_NAME",
    "DatasetConfig.task_feature_lengths": "TASK_FEATURE_LENGTHS",
    "DatasetConfig.use_cached": "USE_CACHED_TASKS",
    "DatasetConfig.split": "SPLIT",
    "DatasetConfig.batch_size": "DECODE_BATCH_SIZE",
}
_AS_MACROS = {
    **{f"{x}DatasetConfig.module": "MIXTURE_OR_TASK_MODULE" for x in ("", "train/", "train_eval/", "infer_eval/")},
    "train/DatasetConfig.mixture_or_task_name": "MIXTURE_OR_TASK_NAME",
    "train/DatasetConfig.task_feature_lengths": "TASK_FEATURE_LENGTHS",
    "train/DatasetConfig.use_cached": "USE_CACHED_TASKS",
    "train/DatasetConfig.batch_size": "BATCH_SIZE",
    "train/DatasetConfig.split": "TRAIN_SPLIT",
    "train/DatasetConfig.shuffle": "SHUFFLE_TRAIN_EXAMPLES",
    "train/DatasetConfig.seed": "DATA_SEED",
    "train/DatasetConfig.pack": "PACK",
    "train_eval/DatasetConfig.split": "VALIDATION_SPLIT",
    "infer_eval/DatasetConfig.split": "INFERENCE_EVAL_SPLIT",
    "infer_eval/DatasetConfig.task_feature_lengths": "INFERENCE_EVAL_LENGTHS",
    "train_eval/DatasetConfig.mixture_or_task_name": "VALIDATION_TASK_NAME",
    "infer_eval/DatasetConfig.mixture_or_task_name": "INFERENCE_EVAL_TASK_NAME",
    "PjitPartitioner.num_partitions": "TENSOR_PARALLELISM",
    "Trainer.num_microbatches": "NUM_MICROBATCHES",
    "SaveCheckpointConfig.period": "SAVE_PERIOD",
    "SaveCheckpointConfig.keep": "KEEP_CHECKPOINTS",
    "train.model_dir": "MODEL_DIR",
    "train.total_steps": "TRAIN_STEPS",
    "train.relative_steps": "TRAIN_STEPS_RELATIVE",
    "train.eval_period": "EVAL_PERIOD",
    "train.eval_steps": "EVAL_STEPS",
    "train.stats_period": "LOG_PERIOD",
    "train.random_seed": "RANDOM_SEED",
    "evaluate.output_dir": "EVAL_OUTPUT_DIR",
    "infer.output_dir": "INFER_OUTPUT_DIR",
    "infer.mode": "INFER_MODE",
    "Evaluator.num_examples": "EVALUATOR_NUM_EXAMPLES",
    "create_learning_rate_scheduler.factors": "SCHEDULE_FACTORS",
    "create_learning_rate_scheduler.base_learning_rate": "LEARNING_RATE",
    "create_learning_rate_scheduler.warmup_steps": "WARMUP_STEPS",
    "create_learning_rate_scheduler.step_offset": "SCHEDULE_OFFSET",
    "Adafactor.step_offset": "ADAFACTOR_STEP_OFFSET",
    "Adafactor.min_dim_size_to_factor": "ADAFACTOR_MIN_FACTORED",
    "EncoderDecoderModel.z_loss": "Z_LOSS",
    "EncoderDecoderModel.label_smoothing": "LABEL_SMOOTHING",
    "EncoderDecoderModel.loss_normalizing_factor": "LOSS_NORMALIZING_FACTOR",
    "EncoderDecoderModel.optimizer_def": "OPTIMIZER",
    "predict_batch_with_aux.num_decodes": "NUM_BEAMS",
    "T5Config.dropout_rate": "DROPOUT_RATE",
    "T5Config.dtype": "DTYPE",
}
# Each turns a kind of validation on or off, which for us is to give its split a name or None.
_SWITCHES = {
    "train.train_eval_dataset_cfg": "VALIDATION_SPLIT",
    "train.infer_eval_dataset_cfg": "INFERENCE_EVAL_SPLIT",
}
# Accepted with the values that T5X's own files give them. A string stands for a reference to that name, too.
_FIXED: dict[str, Sequence[Any]] = {
    "MODEL": ["EncoderDecoderModel"],
    "VOCABULARY": ["ByteVocabulary"],
    "EncoderDecoderModel.module": ["Transformer"],
    "EncoderDecoderModel.input_vocabulary": ["ByteVocabulary"],
    "EncoderDecoderModel.output_vocabulary": ["ByteVocabulary"],
    "Transformer.config": ["T5Config"],
    "Adafactor.decay_rate": [0.8],
    "Adafactor.logical_factor_rules": ["standard_logical_factor_rules"],
    **{f"{script}.model": ["EncoderDecoderModel"] for script in ("train", "evaluate", "infer")},
    **{f"{script}.partitioner": ["PjitPartitioner"] for script in ("train", "evaluate", "infer")},
    **{f"{script}.dataset_cfg": ["DatasetConfig"] for script in ("evaluate", "infer")},
    **{f"{script}.restore_checkpoint_cfg": ["RestoreCheckpointConfig"] for script in ("evaluate", "infer")},
    **{f"{script}.inference_evaluator_cls": ["Evaluator"] for script in ("train", "evaluate")},
    "train.train_dataset_cfg": ["DatasetConfig"],
    "EncoderDecoderModel.decode_fn": ["beam_search"],
    "Adafactor.clipping_threshold": [1.0],
    "RestoreCheckpointConfig.strict": [True],
    "train.checkpoint_cfg": ["CheckpointConfig"],
    "train.trainer_cls": ["Trainer"],
    "Trainer.learning_rate_fn": ["create_learning_rate_scheduler"],
    "PjitPartitioner.model_parallel_submesh": [None, ()],
    "CheckpointConfig.restore": ["RestoreCheckpointConfig"],
    "CheckpointConfig.save": ["SaveCheckpointConfig"],
    "RestoreCheckpointConfig.mode": ["specific", "latest"],
    "SaveCheckpointConfig.dtype": ["float32"],
    "DatasetConfig.shuffle": [False],
    "DatasetConfig.pack": [False],
    **{f"{scope}/DatasetConfig.shuffle": [False] for scope in ("train_eval", "infer_eval")},
    "infer.shard_id": [0],
    "infer.num_shards": [1],
}
# They choose only how T5X gets its result, which we have our own ways to do.
_WITHOUT_EFFECT = {
    *(
        "JSON_WRITE_N_RESULTS",
        "JSONLogger.write_n_results",
        "train.run_eval_before_training",
        "train.concurrent_metrics",
    ),
    *(f"{script}.use_{option}" for script in ("train", "evaluate", "infer") for option in ("gda", "orbax")),
    *("USE_HARDWARE_RNG", "EVALUATOR_USE_MEMORY_CACHE", "Evaluator.use_memory_cache", "Evaluator.logger_cls"),
    *("train.use_hardware_rng", "train.summarize_config_fn", "infer.checkpoint_period"),
    *("PjitPartitioner.logical_axis_rules", "standard_logical_axis_rules.activation_partitioning_dims"),
    *("standard_logical_axis_rules.parameter_partitioning_dims", "SaveCheckpointConfig.save_dataset"),
    *("RestoreCheckpointConfig.dtype", "T5Config.float32_attention_logits", "DatasetConfig.seed"),
    *(f"{scope}DatasetConfig.use_custom_packing_ops" for scope in ("", "train/", "train_eval/")),
    *(
        f"{x}/DatasetConfig.{y}"
        for x in ("train_eval", "infer_eval")
        for y in ("batch_size", "seed", "pack", "use_cached")
    ),
}
_ACTIVATIONS = {("gelu", "linear"): ("gelu", True), ("relu",): ("relu", False)}
_NEAREST = {
    "weight_decay_rate": "the macro WEIGHT_DECAY",
    "global_norm_clip_threshold": "the macro MAX_GRADIENT_NORM",
    "alpha": "the macro LENGTH_PENALTY",
    "max_decode_len": "'targets' in TASK_FEATURE_LENGTHS",
    "remat_policy": "the macro REMAT",
    "model_parallel_submesh": "PjitPartitioner.num_partitions",
    "decode_fn": "the macro NUM_BEAMS",
}
_NOT_TASK_MODULES = re.compile(r"__gin__\..*|__main__|gin|seqio|t5x(\.\w+|\..*\.network)?")

T5X_MACROS = ["MIXTURE_OR_TASK_MODULE", *(x for x in (*_FIXED, *_WITHOUT_EFFECT) if x.isupper())]


def _plain(value: Any) -> Any:
    return value.selector.replace("/", ".").rpartition(".")[2] if isinstance(value, Reference) else value


def _nearest(name: object) -> str:
    ours = _NEAREST.get(str(name).rpartition(".")[2])
    return f" The nearest equivalent is {ours}." if ours else ""


def _require(name: object, value: Any, allowed: Sequence[Any]) -> None:
    if _plain(value) not in allowed:
        raise UserError(
            f"T5X's {name} is supported only as {' or '.join(map(repr, allowed))}, not {value!r}.{_nearest(name)}"
        )


def _unsupported(binding: Binding, key: str) -> UserError:
    owner = key.rpartition(".")[0]
    siblings = [name.rpartition(".")[2] for name in _AS_MACROS | _FOR_INFERENCE if name.rpartition(".")[0] == owner]
    hint = f" Those of {owner} that can be set are {', '.join(siblings)}." if siblings else " See docs/t5x.md."
    if close := difflib.get_close_matches(binding.parameter, siblings, n=1, cutoff=0.85):
        hint = f" Did you mean {owner}.{close[0]}?"
    return UserError(f"The binding {binding} is not supported.{_nearest(binding) or hint}")


class Translation(NamedTuple):
    macros: dict[str, Any]
    for_inference: dict[str, Any]
    """The macros that `eval` and `infer` take in place of those in `macros`."""
    shape: dict[str, Any]


def _key(binding: Binding) -> str:
    return str(binding._replace(selector=binding.selector.rpartition(".")[2]))


def macro_of(binding: Binding) -> str | None:
    """Names the macro that a binding of T5X's sets."""
    macros = _AS_MACROS | _FOR_INFERENCE | _SWITCHES | {"RestoreCheckpointConfig.path": "INITIAL_CHECKPOINT_PATH"}
    return macros.get(_key(binding))


def _bind(binding: Binding, value: Any, to: Translation) -> None:
    key = _key(binding)
    ours = to.macros
    if key in _AS_MACROS:
        ours.pop(_AS_MACROS[key], None)
        ours[_AS_MACROS[key]] = value
        if key == "train.relative_steps" and value:  # In T5X it wins.
            ours["TRAIN_STEPS"] = None
    elif key in _FOR_INFERENCE:
        to.for_inference[_FOR_INFERENCE[key]] = value
    elif key in _FIXED:
        _require(binding, value, _FIXED[key])
    elif key == "train_eval/DatasetConfig.task_feature_lengths":
        _require(binding, value, [ours.get("TASK_FEATURE_LENGTHS")])
    elif key == "RestoreCheckpointConfig.path":
        path = value[0] if isinstance(value, list) and len(value) == 1 else value or None
        if path != ours.get("INITIAL_CHECKPOINT_PATH"):
            ours["INITIAL_CHECKPOINT_PATH"] = to.for_inference["CHECKPOINT_PATH"] = path
    elif key in _SWITCHES:
        ours[_SWITCHES[key]] = value and (ours.get(_SWITCHES[key]) or "validation")
    elif key == "T5Config.mlp_activations":
        _require(binding, tuple(value) if isinstance(value, list) else value, list(_ACTIVATIONS))
        to.shape["activation"], to.shape["gated"] = _ACTIVATIONS[tuple(value)]
    elif key in _WITHOUT_EFFECT:
        pass
    elif key.startswith("T5Config."):
        to.shape[binding.parameter] = value
    else:
        raise _unsupported(binding, key)


def translate(macros: Mapping[str, Any], bindings: Mapping[Binding, Any], imports: Sequence[str]) -> Translation:
    """Turns T5X's bindings into our macros. As in T5X, a binding wins over the macro that it would have read."""
    for name in macros.keys() & _FIXED.keys():
        _require(name, macros[name], _FIXED[name])
    ours = {name: value for name, value in macros.items() if value != REQUIRED}
    translation = Translation(ours, {}, {})
    # Turning a kind of validation off comes last, since its split may be bound after that.
    for binding, value in sorted(bindings.items(), key=lambda item: item[1] is None):
        if value != REQUIRED:
            _bind(binding, value, translation)

    if isinstance(ours.get("OPTIMIZER"), Reference):
        _require("OPTIMIZER", ours["OPTIMIZER"], ["Adafactor"])
        ours["OPTIMIZER"] = "t5x_adafactor"
    for name in "RANDOM_SEED", "TASK_FEATURE_LENGTHS", "TENSOR_PARALLELISM":  # None asks T5X for a default.
        if ours.get(name, 0) is None:
            del ours[name]
    if translation.for_inference.get("TASK_FEATURE_LENGTHS", 0) is None:
        translation.for_inference["TASK_FEATURE_LENGTHS"] = {}
    if ours.get("NUM_MICROBATCHES") == 0:
        ours["NUM_MICROBATCHES"] = None
    if isinstance(factor := ours.get("LOSS_NORMALIZING_FACTOR"), str):
        _require("LOSS_NORMALIZING_FACTOR, as a word,", factor, [TOKEN_MEAN])
    modules = [*imports, *filter(None, [ours.get("MIXTURE_OR_TASK_MODULE")])]
    if modules := [module for module in modules if not _NOT_TASK_MODULES.fullmatch(module)]:
        ours["TASK_MODULES"] = list(dict.fromkeys([*ours.get("TASK_MODULES", ()), *modules]))
    return translation
