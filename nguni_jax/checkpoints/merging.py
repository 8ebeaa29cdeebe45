"""Finds the base of a model that was trained by LoRA, and merges the additions into its kernels."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nguni_jax.checkpoints.stored import LoraRecord, StoredLora, StoredModel, weights_digest
from nguni_jax.models import lazy
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import LazyWeight, NamedArrays, Part
from nguni_jax.models.network import Lora, Network, is_lora
from nguni_jax.platform.errors import UserError

BASE_LINK = "base"
"""A folder or link of this name, in a run folder or a PEFT folder, stands in for a base that has moved."""


def with_addition(kernel: LazyWeight, down: np.ndarray, up: np.ndarray, scale: float) -> LazyWeight:
    """Adds `scale * down @ up` to one layer's kernel. In float64, the result does not depend on the machine."""

    def read(part: Part) -> np.ndarray:
        rows, columns = part
        return kernel[part] + scale * (down[rows].astype(np.float64) @ up[:, columns].astype(np.float64))

    return LazyWeight(kernel.shape, read)


def merged(unmerged: NamedArrays, lora: Lora | None) -> NamedArrays:
    """Turns the weights of a network with LoRA into those of the plain one. It reads only the additions."""
    weights = dict(unmerged)
    for name, weight in weights.items():
        module = name.removesuffix("/kernel")
        if lora and f"{module}/lora/down" in weights:
            downs, ups = (np.asarray(weights[f"{module}/lora/{factor}"]) for factor in ("down", "up"))
            layers = zip(lazy.unstack(weight), downs, ups, strict=True)
            yield name, lazy.stack([with_addition(kernel, down, up, lora.scale) for kernel, down, up in layers])
        elif not is_lora(name):
            yield name, weight


def open_base(location: str, revision: str | None, digest: str | None, folder: Path) -> StoredModel:
    """Opens the base of the LoRA in `folder`, and checks it against any digest."""
    from nguni_jax.checkpoints.loading import open_model  # A base may be in any format, this one among them.

    link = folder / BASE_LINK
    if link.exists():
        location, revision = str(link), None
    advice = f"Put that model, or a link to it, at {link}."
    try:
        base = open_model(location, revision)
    except UserError as error:
        raise UserError(
            f"{folder} holds only LoRA's additions, and their base cannot be opened. {error} {advice}"
        ) from error
    if digest and weights_digest(base.read_weights()) != digest:
        raise UserError(f"{location} does not have the weights that {folder} was trained on ({digest}). {advice}")
    return base


def stored_lora(
    record: LoraRecord, config: ModelConfig, open_trained: Callable[[], NamedArrays], run: Path
) -> StoredLora:
    base = functools.cache(lambda: open_base(record.base, record.base_revision, record.base_digest, run))

    def open_unmerged() -> NamedArrays:
        network = Network(config, record.lora)
        yield from (
            (name, x) for name, x in base().open_weights() if name in network.shapes and not network.trains(name)
        )
        yield from open_trained()

    return StoredLora(record=record, open_base=base, open_trained=open_trained, open_unmerged=open_unmerged)
