"""Writes a model that was trained by LoRA as an adapter that PEFT loads."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from posixpath import commonpath

import numpy as np

from nguni_jax.checkpoints import hub, layouts, manifest
from nguni_jax.checkpoints.export import exporting, save_tensors
from nguni_jax.checkpoints.json_files import read_json_if_any, write_json
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.model_card import model_card
from nguni_jax.checkpoints.peft_folder import CONFIG, PREFIX, TASK_TYPES, WEIGHTS_FILE
from nguni_jax.checkpoints.pins import pin
from nguni_jax.checkpoints.stored import StoredLora, StoredModel, weights_digest
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import is_lora
from nguni_jax.platform.errors import UserError


def _base_for_peft(model: StoredModel, lora: StoredLora, named: str | None, *, is_published: bool) -> StoredModel:
    """Gives a copy of the base that Transformers can open: the one `named`, or else the one it was trained from."""
    base = open_model(named) if named else lora.open_base()
    if named and weights_digest(base.read_weights()) != lora.record.base_digest:
        raise UserError(f"{named} does not have the weights that {model.name} was trained on.")
    if base.revision:
        return base
    if is_published:
        raise UserError(f"The base of {model.name} is not on the hub. Upload it too, and name it with --base.")
    if not Path(base.location, "config.json").exists():
        raise UserError(
            f"PEFT cannot open the base of {model.name}. Write that with `t5x export {base.location} FOLDER`, and "
            "name the folder with --base."
        )
    pin(base.location)
    return base


def _tensors_and_modules(
    config: ModelConfig, trained: NamedArrays
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Gives PEFT's tensors, and its lists of the modules that have additions and of those that are saved whole."""
    their_name = layouts.format_of(config).their_name
    tensors, targets, saved = dict[str, np.ndarray](), set(), collections.defaultdict(list)
    for name, weight in trained:
        if not is_lora(name):
            tensors |= layouts.export_weights(config, iter([(name, np.asarray(weight))]))
            saved[name.split("/")[0]].append(their_name(name, 0, config).replace(".", "/"))
            continue
        factor = "lora_A" if name.endswith("down") else "lora_B"
        for layer, matrix in enumerate(np.asarray(weight)):
            module = their_name(f"{PurePosixPath(name).parents[1]}/kernel", layer, config).removesuffix(".weight")
            tensors[f"{module}.{factor}.weight"] = np.ascontiguousarray(matrix.T)
            targets.add(re.sub(r".*\.\d+\.", "", module))
    whole = [commonpath(paths).replace("/", ".") for paths in saved.values()]
    return tensors, {"target_modules": sorted(targets), "modules_to_save": sorted(whole)}


def export_adapter(
    model: StoredModel, folder: Path, *, base: str | None = None, title: str | None = None, results: Sequence[str] = ()
) -> None:
    """Writes the adapter. `base` names a copy of its base, and `title` the repository that it is for."""
    config, lora = model.config, model.lora
    if lora is None:
        raise UserError(f"{model.name} is not a run that was trained with LORA_RANK. Leave out --format peft.")
    if layouts.format_of(config).constant_tensors(config) or layouts.format_of(config).missing_class(config):
        raise UserError(f"PEFT cannot express the head of {model.name}. Leave out --format peft, to merge it.")
    found = _base_for_peft(model, lora, base, is_published=title is not None)
    folder_of_base = hub.fetch_description(found.location, found.revision) if found.revision else Path(found.location)
    if "text_config" in read_json_if_any(folder_of_base / "config.json"):
        raise UserError(
            f"{found.name} also reads images, so PEFT names its layers otherwise. Write its text model with "
            f"`t5x export {found.location} FOLDER`, and name the folder with --base."
        )
    tensors, modules = _tensors_and_modules(config, lora.open_trained())
    their_config = {
        "peft_type": "LORA",
        "task_type": TASK_TYPES.get(config.head),
        "base_model_name_or_path": found.location,
        "revision": found.revision,
        "r": lora.record.lora.rank,
        "lora_alpha": lora.record.lora.alpha,
        "inference_mode": True,
    }
    facts = manifest.AdapterFacts(
        base_digest=lora.record.base_digest,
        head=config.head,
        labels=list(config.labels),
        input_length=config.input_length,
        averages_pieces=config.averages_pieces,
    )
    with exporting(model, folder, facts) as partial:
        save_tensors({PREFIX + name: tensor for name, tensor in tensors.items()}, partial / WEIGHTS_FILE)
        write_json(their_config | modules, partial / CONFIG)
        card = model_card(model, title or folder.resolve().name, results, is_adapter=True)
        (partial / "README.md").write_text(card, encoding="utf-8")
