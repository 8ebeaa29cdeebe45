"""Rotary positions, and the scalings with which models stretch them over longer texts."""

import dataclasses
import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float, Int
from pydantic import PositiveFloat, PositiveInt

_NEEDED_FIELDS = {
    "linear": ("factor",),
    "llama3": ("factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"),
    "yarn": ("factor", "original_max_position_embeddings"),
}


class Rotation(NamedTuple):
    """The turn of each pair of a head's features, at each position."""

    cosines: Float[Array, "batch length 1 depth/2"]
    sines: Float[Array, "batch length 1 depth/2"]

    def apply(self, x: Float[Array, "batch length heads depth"]) -> Float[Array, "batch length heads depth"]:
        first, second = jnp.split(x.astype(jnp.float32), 2, axis=-1)
        turned = first * self.cosines - second * self.sines, second * self.cosines + first * self.sines
        return jnp.concatenate(turned, axis=-1)


@pydantic.with_config(extra="forbid")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Rope:
    """Its fields are Transformers' `rope_parameters`."""

    rope_type: Literal["default", "linear", "dynamic", "llama3", "yarn"] = "default"
    """`dynamic` changes nothing within `max_position_embeddings`, and no longer text is read."""
    rope_theta: PositiveFloat
    factor: PositiveFloat | None = None
    original_max_position_embeddings: PositiveInt | None = None
    low_freq_factor: PositiveFloat | None = None
    high_freq_factor: PositiveFloat | None = None
    attention_factor: PositiveFloat | None = None
    beta_fast: PositiveFloat | None = None
    beta_slow: PositiveFloat | None = None

    def __post_init__(self) -> None:
        if missing := [name for name in _NEEDED_FIELDS.get(self.rope_type, ()) if getattr(self, name) is None]:
            raise ValueError(f"{self.rope_type} scaling needs {missing[0]}")

    def _share_slowed(self, frequencies: np.ndarray) -> np.ndarray | float:
        """Says how far each frequency is divided by `factor`: 0 for not at all, and 1 for fully."""
        trained_length = self.original_max_position_embeddings or 0
        if self.rope_type == "llama3":
            turns = trained_length * frequencies / (2 * math.pi)
            return np.interp(turns, [self.low_freq_factor or 0, self.high_freq_factor or 0], [1, 0])
        if self.rope_type == "yarn":
            pairs = len(frequencies)
            fast, slow = (
                pairs * math.log(trained_length / (2 * math.pi * turns), self.rope_theta)
                for turns in (self.beta_fast or 32, self.beta_slow or 1)
            )
            first, last = max(math.floor(fast), 0), min(math.ceil(slow), 2 * pairs - 1)
            return np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
        return 1.0 if self.rope_type == "linear" else 0.0

    def rotation(self, positions: Int[Array, "batch length"], depth: int) -> Rotation:
        frequencies, factor = self.rope_theta ** -(np.arange(0, depth, 2) / depth), self.factor or 1
        slowed = self._share_slowed(frequencies)
        angles = positions[:, :, None, None] * (frequencies * (1 - slowed + slowed / factor)).astype(np.float32)
        size = self.attention_factor or 1 + 0.1 * math.log(max(factor, 1)) if self.rope_type == "yarn" else 1
        return Rotation(size * jnp.cos(angles), size * jnp.sin(angles))
