"""Writes and reads the n-gram model that answers together with a network, which Transformers has no class for."""

import dataclasses
import inspect
from pathlib import Path

from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.ngrams import ngram_model
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import sha256

WEIGHTS_FILE = "ngrams.npz"
CODE_FILE = "ngram_model.py"
CHECKSUM_KEY = "nguni_jax_ngrams_sha256"
"""In config.json, so that a copy which Transformers saves without the file is known to lack a part."""


def write_ngrams(ngrams: NgramModel, folder: Path) -> None:
    """Adds the model to an export, with the code that runs it."""
    (folder / WEIGHTS_FILE).write_bytes(ngrams.to_bytes())
    (folder / CODE_FILE).write_text(inspect.getsource(ngram_model), encoding="utf-8")


def read_ngrams(folder: Path, checksum: str | None, config: ModelConfig, origin: str) -> NgramModel | None:
    """Reads the model that has this checksum, if there is to be one. The copy of the code beside it is never run."""
    if checksum is None:
        return None
    path, advice = folder / WEIGHTS_FILE, "Copy it from the export."
    if (folder / "config.json").exists():
        advice += f" To use the network alone, remove {CHECKSUM_KEY} from config.json."
    if not path.exists():
        raise UserError(f"{origin} lacks {WEIGHTS_FILE}, which is a part of its model. {advice}")
    if sha256(path) != checksum:
        raise UserError(f"The {WEIGHTS_FILE} of {origin} is damaged, or is another model's. {advice}")
    try:
        ngrams = NgramModel.load(path)
    except ValueError as error:
        raise UserError(f"The {WEIGHTS_FILE} of {origin} cannot be read, because {error}.") from error
    if len(ngrams.labels) != len(config.labels) or ngrams.classifies != (config.head == "classification"):
        raise UserError(f"The head of {origin} is no longer the one that its {WEIGHTS_FILE} was made for. {advice}")
    return dataclasses.replace(ngrams, labels=list(config.labels))  # They may have been renamed in config.json.
