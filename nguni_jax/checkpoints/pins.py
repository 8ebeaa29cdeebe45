"""Marks a checkpoint or an export as the base of a LoRA, so that nothing of ours deletes or replaces it."""

import contextlib
from pathlib import Path

from nguni_jax.checkpoints import manifest
from nguni_jax.platform.buckets import as_path

PIN = "needed_by_lora.txt"
_NOTICE = (
    "A model that was trained by LoRA needs these weights. To let them be deleted or replaced, remove this file.\n"
)


def pin(location: str) -> None:
    """Pins a base if it is one of our checkpoints or exports. No other folder is ever ours to remove."""
    folder = as_path(location)
    if (folder / "model" / "metadata").exists() or (folder / manifest.NAME).exists():
        with contextlib.suppress(OSError):  # Whoever cannot write there cannot delete it either.
            (folder / PIN).write_text(_NOTICE, encoding="utf-8")


def is_pinned(folder: Path) -> bool:
    return (folder / PIN).exists()
