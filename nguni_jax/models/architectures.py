"""Finds the architectures. Each folder beside this file lists its own in `ARCHITECTURES`, and needs no other entry."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flax import nnx

from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.transformers_format import TransformersFormat
from nguni_jax.platform.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    name: str
    """The tag of its checkpoints, which must never change."""
    config: type[ModelConfig]
    build: Callable[[Any, nnx.Rngs], nnx.Module]
    """Makes the `Encoder`, `Generator` or `LanguageModel` that a configuration's head asks for, with random weights."""
    transformers: TransformersFormat
    noise_scheme: Callable[[Vocabulary, str | None], NoiseScheme] | None = None
    """For a model that is pretrained by span corruption, gives the named scheme or else its usual one."""


@functools.cache
def known() -> list[Architecture]:
    folders = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg)
    modules = (importlib.import_module(f"{__package__}.{folder}") for folder in folders)
    return [architecture for module in modules for architecture in getattr(module, "ARCHITECTURES", ())]


def of(config: ModelConfig) -> Architecture:
    return next(architecture for architecture in known() if type(config) is architecture.config)


def named(name: str) -> Architecture:
    for architecture in known():
        if architecture.name == name:
            return architecture
    raise UserError(f"This release has no architecture {name}. Upgrade nguni-jax.")


def for_model_type(model_type: object, origin: str) -> Architecture:
    """Finds the architecture that a Transformers config.json names."""
    for architecture in known():
        if model_type in architecture.transformers.model_types:
            return architecture
    supported = sorted(kind for architecture in known() for kind in architecture.transformers.model_types)
    raise UserError(f"{origin} is a model of type {model_type}. The supported types are {', '.join(supported)}.")
