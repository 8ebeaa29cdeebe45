"""Defines one metric's result."""

import importlib.metadata
import shutil
from typing import NamedTuple


class Score(NamedTuple):
    value: float | None
    """The score, or None if it could not be computed."""
    settings: str
    """What decides the value besides the data, or why there is none."""


def library(name: str) -> str:
    return f"{name}:{importlib.metadata.version(name)}"


def has_java() -> bool:
    """Tells whether Java is installed. Without it, the scores of `coco` have no values."""
    return shutil.which("java") is not None
