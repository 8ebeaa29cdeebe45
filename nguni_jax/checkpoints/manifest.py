"""`nguni_jax.json`, which marks a folder as our export and says how its model was made."""

import json
from pathlib import Path
from typing import Literal

import pydantic

from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.models.interfaces import Head
from nguni_jax.platform.errors import UserError, first_line, require_format

NAME = "nguni_jax.json"
FORMAT_VERSION = 1


class AdapterFacts(pydantic.BaseModel):
    """What an export for PEFT must say of itself, and PEFT's own files cannot."""

    base_digest: str
    head: Head
    labels: list[str]
    input_length: int | None
    averages_pieces: Literal[True] | None = None


class Manifest(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    history: list[RunRecord]
    adapter: AdapterFacts | None = None
    files: dict[str, str]
    """The SHA-256 of every other file written."""


def read(folder: Path) -> Manifest | None:
    if not (path := folder / NAME).exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        require_format(stored["format_version"], FORMAT_VERSION, path)
        return Manifest.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {first_line(error)}.") from error
