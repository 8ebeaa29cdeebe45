"""Writes and reads the n-gram model that answers together with a network, which Transformers has no class for."""

import inspect
import io
import zipfile
import zlib
from pathlib import Path

from nguni_jax.checkpoints.manifest import Manifest
from nguni_jax.ngrams import ngram_model
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.platform.errors import UserError, first_line

WEIGHTS_FILE = "ngrams.npz"
CODE_FILE = "ngram_model.py"


def write_ngrams(ngrams: NgramModel, folder: Path) -> None:
    """Adds the model to an export, with the code that runs it."""
    (folder / WEIGHTS_FILE).write_bytes(ngrams.to_bytes())
    (folder / CODE_FILE).write_text(inspect.getsource(ngram_model), encoding="utf-8")


def read_ngrams(folder: Path, exported: Manifest | None, origin: str) -> NgramModel | None:
    """Reads an export's model, if it was written with one. The copy of the code beside it is never run."""
    if exported is None or WEIGHTS_FILE not in exported.files:
        return None
    if not (folder / WEIGHTS_FILE).exists():
        raise UserError(f"{origin} lacks {WEIGHTS_FILE}, which is a part of its model. Copy the whole export.")
    try:
        return NgramModel.load(io.BytesIO((folder / WEIGHTS_FILE).read_bytes()))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"The {WEIGHTS_FILE} of {origin} cannot be read: {first_line(error)}") from error
