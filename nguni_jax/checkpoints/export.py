"""Writes a folder that Transformers 4 and 5 load."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.numpy

from nguni_jax.checkpoints import layouts, manifest, ngram_files
from nguni_jax.checkpoints.generation_config import token_ids
from nguni_jax.checkpoints.json_files import write_json
from nguni_jax.checkpoints.model_card import model_card
from nguni_jax.checkpoints.pins import is_pinned
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.checkpoints.tokenizer_files import write_vocabulary
from nguni_jax.checkpoints.transformers_folder import NOISE_KEY
from nguni_jax.config.settings import DEFAULT_BEAMS
from nguni_jax.platform.errors import UserError, first_line
from nguni_jax.platform.storage import replacing_folder, sha256

_MAX_SHARD_BYTES = 5 * 10**9


def export(
    model: StoredModel,
    folder: Path,
    title: str | None = None,
    results: Sequence[str] = (),
    *,
    dtype: str = "float32",
    changes: Sequence[str] = (),
) -> None:
    """Writes the whole model, with any LoRA merged into it. `changes` are sentences for its card."""
    config, their_format = model.config, layouts.format_of(model.config)
    with exporting(model, folder) as partial:
        narrowed = ((name, weight.astype(dtype, copy=False)) for name, weight in model.read_weights())
        tensors = layouts.export_weights(config, narrowed) | their_format.constant_tensors(config)
        _write_weights(tensors, partial)
        their_config = their_format.export_config(config, model.vocabulary.special)
        if config.writes_text:
            ids = token_ids(model.vocabulary, model.generation)
            if config.head == "causal_lm":
                del ids["decoder_start_token_id"]
            their_config |= ids
            write_json(ids | generation_settings(model), partial / "generation_config.json")
        if model.ngrams:
            their_config[ngram_files.CHECKSUM_KEY] = sha256(partial / ngram_files.WEIGHTS_FILE)
        noise = {NOISE_KEY: dataclasses.asdict(model.noise)} if model.noise else {}
        write_json(their_config | noise | {"dtype": dtype, "torch_dtype": dtype}, partial / "config.json")
        card = model_card(model, title or folder.resolve().name, results, changes=changes)
        (partial / "README.md").write_text(card, encoding="utf-8")


@contextlib.contextmanager
def exporting(model: StoredModel, folder: Path, adapter: manifest.AdapterFacts | None = None) -> Iterator[Path]:
    """Yields a folder to fill, and adds the tokenizer, any model of n-grams and the manifest.

    It creates `folder` whole, or replaces it if it is an export of ours that nobody has touched.
    """
    _require_replaceable(folder)
    folder, config = folder.resolve(), model.config
    input_length = model.text_lengths["inputs"] if model.task and config.writes_text else config.input_length
    with replacing_folder(folder) as partial:
        if model.ngrams:
            ngram_files.write_ngrams(model.ngrams, partial)
        yield partial
        write_vocabulary(model.vocabulary, config, input_length, partial)
        files = {path.name: sha256(path) for path in sorted(partial.iterdir())}
        history = [run.without_paths() for run in model.history]
        record = manifest.Manifest(history=history, adapter=adapter, files=files)
        write_json(record.model_dump(mode="json"), partial / manifest.NAME)
        _require_replaceable(folder)  # Writing a large model leaves time for the folder to change.


def _require_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new folder.")
    if folder.resolve() == Path.cwd():
        raise UserError("An export replaces its folder, so it cannot go into the current one. Name a new folder.")
    if is_pinned(folder):
        raise UserError(f"{folder} is the base of a model that was trained by LoRA. Name a new folder.")
    earlier = manifest.read(folder)
    for path in sorted(folder.iterdir()):
        if earlier is None:
            raise UserError(f"{folder} holds files that `t5x export` did not write. Name a new folder.")
        if path.name != manifest.NAME and not (path.is_file() and sha256(path) == earlier.files.get(path.name)):
            raise UserError(f"{path} was added or changed after the last export. Move it, or name a new folder.")


def generation_settings(model: StoredModel) -> dict[str, Any]:
    """Gives the model's own settings, and our defaults where Transformers' would give other text."""
    own = {name: value for name, value in model.generation.items() if name != "max_new_tokens"}
    beams = {"num_beams": DEFAULT_BEAMS} if model.task and not own.get("do_sample") else {}
    if model.config.head == "causal_lm":
        return beams | own | {"max_new_tokens": model.text_lengths["targets"]}
    # Transformers counts the start token, and its default of 20 would stop a model of bytes after 19.
    return beams | own | {"max_length": model.text_lengths["targets"] + 1}


def save_tensors(tensors: dict[str, np.ndarray], path: Path) -> None:
    try:
        safetensors.numpy.save_file(tensors, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(first_line(error)) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors ignores the umask.


def _write_weights(tensors: dict[str, np.ndarray], folder: Path) -> None:
    split = huggingface_hub.split_state_dict_into_shards_factory(
        tensors,
        get_storage_size=lambda tensor: tensor.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=_MAX_SHARD_BYTES,
    )
    for file, names in split.filename_to_tensors.items():
        save_tensors({name: tensors[name] for name in names}, folder / file)
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        write_json(index, folder / "model.safetensors.index.json")
