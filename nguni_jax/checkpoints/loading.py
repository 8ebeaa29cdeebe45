"""Opens whatever the user names as a model."""

import re
from pathlib import Path

from nguni_jax.checkpoints import hub, native, peft_folder, transformers_folder
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.compat.t5x import t5x_checkpoints
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform.buckets import as_path
from nguni_jax.platform.errors import UserError


def _open_hugging_face(folder: Path, repository: str | None = None) -> StoredModel:
    is_adapter = (folder / peft_folder.CONFIG).exists()
    return (peft_folder.open_adapter if is_adapter else transformers_folder.open_folder)(folder, repository)


def open_vocabulary(name: str | None) -> Vocabulary:
    """Gives a model's tokenizer without downloading its weights, or for None the vocabulary of bytes."""
    return open_model(name).vocabulary if name and as_path(name).exists() else transformers_folder.hub_vocabulary(name)


def open_model(name: str, revision: str | None = None) -> StoredModel:
    """Opens a run folder's result, one checkpoint of ours or of T5X, a Transformers or PEFT folder, or a hub id."""
    path = as_path(name)
    if path.name.startswith("model.ckpt") and path.parent.is_dir():  # TensorFlow names a checkpoint by its files' stem.
        return t5x_checkpoints.open_checkpoint(path.parent)
    if not path.exists():
        if re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            return _open_hugging_face(hub.fetch_description(name, revision), name)
        raise UserError(f"There is no model folder {name}.")
    if not path.is_dir():
        raise UserError(f"{name} is a file. Name the folder that holds the model.")
    if (path / "config.json").exists() or (path / peft_folder.CONFIG).exists():
        return _open_hugging_face(path)
    if t5x_checkpoints.is_checkpoint(path):
        return t5x_checkpoints.open_checkpoint(path)
    if native.is_checkpoint(path):
        return native.open_in_run(path)
    if checkpoints := native.checkpoints_in(path):
        newest = checkpoints[max(checkpoints)]
        return (
            t5x_checkpoints.open_checkpoint(newest)
            if t5x_checkpoints.is_checkpoint(newest)
            else native.open_result(newest)
        )
    raise UserError(f"{name} holds no model: it has neither a config.json nor a checkpoint.")
