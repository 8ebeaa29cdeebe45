"""What is known of a stored model, whatever its format."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pydantic

from nguni_jax.data.noise import NoiseScheme
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.models.network import ModelConfig

NamedArrays = Iterator[tuple[str, np.ndarray]]
Tensors = Mapping[str, Callable[[], np.ndarray]]
"""Another format's weights, by name, each read when called."""


class TextRecord(pydantic.BaseModel):
    """One language's part in a run."""

    title: str
    licence: str
    digest: str
    tokens: int
    tokens_trained: int
    validation_loss: float | None = None


class TaskRecord(pydantic.BaseModel):
    """The labelled data of a run."""

    name: str
    title: str
    licence: str
    citation: str
    labels: list[str]
    digest: str
    examples: int
    validation: dict[str, float]
    collapsed: bool = False


class RunRecord(pydantic.BaseModel):
    """How a run made a model: what a restart checks, and what the model card reports."""

    base_model: str | None
    """A hub id or a folder's name. None for random weights."""
    base_revision: str | None = None
    recipe: dict[str, Any]
    dtypes: list[str]
    """More than one if the run moved to another kind of device."""
    noise: NoiseScheme | None = None
    masking: str | None = None
    task: TaskRecord | None = None
    texts: dict[str, TextRecord] = {}
    dropped_overlap_with: list[str] = []
    """The tasks whose test text was kept out of the corpus."""
    first_step: int
    step: int
    last_step: int
    extensions: list[tuple[int, int]] = []
    """For each time the run was made longer: the step it had reached, and its last step until then."""
    validation_step: int | None = None
    software: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredModel:
    name: str
    """Fit to publish: a hub id, or a folder's name without its path."""
    revision: str | None = None
    config: ModelConfig
    vocabulary: Vocabulary
    noise: NoiseScheme | None = None
    step: int = 0
    history: tuple[RunRecord, ...] = ()
    """The runs of ours that made it, oldest first."""
    read_weights: Callable[[], NamedArrays]
    """Float32 weights under our names, one at a time so that a caller need not hold two copies."""
