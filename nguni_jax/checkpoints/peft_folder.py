"""Reads a LoRA adapter that PEFT saved, as the model that merging it gives."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from nguni_jax.checkpoints import layouts, manifest, ngram_files
from nguni_jax.checkpoints.json_files import read_json, read_json_if_any
from nguni_jax.checkpoints.merging import open_base, with_addition
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.checkpoints.transformers_folder import on_this_machine, open_folder
from nguni_jax.checkpoints.weight_files import open_safetensors
from nguni_jax.models import lazy
from nguni_jax.models.interfaces import Head, ModelConfig
from nguni_jax.models.lazy import LazyWeight, Tensors
from nguni_jax.models.network import Network, is_stacked
from nguni_jax.models.transformers_format import import_labels
from nguni_jax.platform.buckets import as_path, resolved
from nguni_jax.platform.errors import UserError, first_line

CONFIG = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
PREFIX = "base_model.model."
TASK_TYPES: dict[Head, str] = {
    "tagging": "TOKEN_CLS",
    "classification": "SEQ_CLS",
    "generation": "SEQ_2_SEQ_LM",
    "causal_lm": "CAUSAL_LM",
}

# Each is honoured, or is evident from the tensors, or matters only in training. Any other key must be unset.
_UNDERSTOOD = {
    *("peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha", "use_rslora"),
    *("target_modules", "exclude_modules", "modules_to_save", "layers_to_transform", "layers_pattern", "bias"),
    *("auto_mapping", "inference_mode", "peft_version", "lora_dropout", "megatron_core", "qalora_group_size"),
}
_MERGE_IT = "Merge it with PEFT's merge_and_unload, and name the result."
_STARTS_THAT_LEAVE_THE_BASE = ("gaussian", "orthogonal", "eva", True)


def _scale(theirs: Mapping[str, Any], origin: str) -> float:
    """Gives the factor of the additions, and refuses any variant that is not plain LoRA."""
    unknown = [key for key, value in theirs.items() if value and key not in _UNDERSTOOD]
    if theirs.get("init_lora_weights") in _STARTS_THAT_LEAVE_THE_BASE:
        unknown.remove("init_lora_weights")
    if theirs.get("peft_type") != "LORA":
        unknown = ["peft_type"]
    if unknown:
        raise UserError(
            f"{origin} has {unknown[0]} = {theirs.get(unknown[0])!r}, and only plain LoRA is supported. {_MERGE_IT}"
        )
    rank, alpha = theirs.get("r"), theirs.get("lora_alpha")
    if not (isinstance(rank, int) and rank > 0 and isinstance(alpha, int | float)):
        raise UserError(f"The {CONFIG} of {origin} needs numbers for r and lora_alpha.")
    return alpha / (math.sqrt(rank) if theirs.get("use_rslora") else rank)


def _config_for_task(base: ModelConfig, theirs: Mapping[str, Any], tensors: Tensors, origin: str) -> ModelConfig:
    """Gives the base the head that an adapter from elsewhere holds. Only a config.json beside it names labels."""
    head = next((head for head, name in TASK_TYPES.items() if name == theirs.get("task_type")), base.head)
    if head not in ("tagging", "classification") or head not in base.possible_heads:
        return base
    config = base.with_head(head, ["any"])
    out = tensors.get(layouts.format_of(config).their_name("head/out/kernel", 0, config))
    if base.head == head and (out is None or out.shape[0] == len(base.labels)):
        names = import_labels(theirs, len(base.labels)) if "id2label" in theirs else base.labels
        return base.with_head(head, names, base.input_length)
    if (
        out is None
        or not (labels := import_labels(theirs, out.shape[0]))
        or layouts.format_of(config).constant_tensors(config)
    ):
        raise UserError(f"{origin} has a head that is not supported. {_MERGE_IT}")
    return base.with_head(head, labels)


def _merged_tensors(base: StoredModel, config: ModelConfig, adapter: Tensors, scale: float, origin: str) -> Tensors:
    """Gives every tensor of the model under Transformers' name, and refuses an adapter that has any left over."""
    their_format, unused = layouts.format_of(config), dict(adapter)

    def take(name: str) -> LazyWeight | None:
        """An adapter that was trained on a model without a head lacks the first part of each name."""
        return unused.pop(name, None) or unused.pop(name.partition(".")[2], None)

    wanted, tensors = Network(config).shapes, {}
    same_head = (base.config.head, len(base.config.labels)) == (config.head, len(config.labels))
    frozen = {name: x for name, x in base.open_weights() if same_head or not name.startswith("head/")}
    for name in wanted:
        stored = frozen.get(name)
        layers: Sequence[Any] = lazy.unstack(stored) if stored is not None and is_stacked(name) else [stored]
        for number, weight in enumerate(layers):
            key, is_kernel = their_format.their_name(name, number, config), name.endswith("kernel")
            weight = LazyWeight.of(weight) if isinstance(weight, np.ndarray) else weight
            tensor = take(key) or (weight.transposed() if weight and is_kernel else weight)
            module = key.removesuffix(".weight")
            if tensor and is_kernel and (down := take(f"{module}.lora_A.weight")):
                up = take(f"{module}.lora_B.weight")
                if not up or up.shape[1] != down.shape[0] or (up.shape[0], down.shape[1]) != tensor.shape:
                    raise UserError(f"{origin} does not fit {base.name}: its {module} has another shape.")
                tensor = with_addition(tensor, np.asarray(up), np.asarray(down), scale)
            if tensor:
                tensors[key] = tensor
    if unused:
        raise UserError(f"{origin} holds {min(unused)}, which has no place in {base.name}. {_MERGE_IT}")
    return tensors


def _base(theirs: Mapping[str, Any], digest: str | None, folder: Path, repository: str | None) -> StoredModel:
    """Opens the model that the adapter adds to. As in Transformers, a whole model in the same folder comes first."""
    if (folder / "config.json").exists() and any(folder.glob("model*.safetensors*")):
        return open_folder(folder, repository)
    name = theirs.get("base_model_name_or_path")
    if not isinstance(name, str) or name in ("", repository) or resolved(as_path(name)) == resolved(folder):
        raise UserError(f"The {CONFIG} of {repository or folder} names no base. Set its base_model_name_or_path.")
    return open_base(name, theirs.get("revision"), digest, folder)


def open_adapter(folder: Path, repository: str | None = None) -> StoredModel:
    origin, location = repository or str(folder), repository or str(resolved(folder))
    named, folder = folder, on_this_machine(folder)
    theirs, exported = read_json(folder / CONFIG), manifest.read(folder)
    scale, facts = _scale(theirs, origin), exported.adapter if exported else None
    try:
        stored = open_safetensors(folder / WEIGHTS_FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{origin} has no readable {WEIGHTS_FILE} ({first_line(error)}).") from error
    # With `bias` set, PEFT also saves biases under its wrappers' names, and those of the head that it replaced.
    adapter = {
        re.sub(r"\.(base_layer|modules_to_save)\.", ".", name.removeprefix(PREFIX)): tensor
        for name, tensor in stored.items()
        if ".original_module." not in name
    }
    base = _base(theirs, facts.base_digest if facts else None, named, repository)
    if facts:
        config = base.config.with_head(facts.head, facts.labels, facts.input_length)
        config = dataclasses.replace(config, averages_pieces=facts.averages_pieces)
    else:
        config = _config_for_task(base.config, read_json_if_any(folder / "config.json") | theirs, adapter, origin)
    tensors = _merged_tensors(base, config, adapter, scale, origin)
    if not exported and (folder / ngram_files.WEIGHTS_FILE).exists():
        raise UserError(f"{origin} lacks {manifest.NAME}, which its n-gram model needs. Copy it from the export.")
    ngrams_checksum = exported.files.get(ngram_files.WEIGHTS_FILE) if exported else None
    return dataclasses.replace(
        base,
        name=repository or folder.resolve().name,
        location=location,
        revision=folder.name if repository else None,
        config=config,
        step=0,
        noise=exported.history[-1].noise if exported else base.noise,
        history=tuple(exported.history) if exported else (),
        open_weights=lambda: layouts.import_weights(config, tensors, origin),
        read_adafactor=None,
        lora=None,
        ngrams=ngram_files.read_ngrams(folder, ngrams_checksum, config, origin),
    )
