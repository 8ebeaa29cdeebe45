"""The shape of an M2M100 or an NLLB."""

import dataclasses
from collections.abc import Collection
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from nguni_jax.models.interfaces import GeneratorConfig, Head


@dataclasses.dataclass(frozen=True, kw_only=True)
class StackShape:
    """The shape of the encoder or of the decoder. Its fields end Transformers' keys."""

    layers: PositiveInt
    attention_heads: PositiveInt
    ffn_dim: PositiveInt
    layerdrop: float = 0.05
    """The chance that a row skips a layer in training."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class M2m100Config(GeneratorConfig):
    encoder: StackShape
    decoder: StackShape
    activation: Literal["gelu", "exact_gelu", "relu", "silu"] = "relu"
    scales_embedding: bool = True
    max_positions: PositiveInt = 1024
    """Only exports use it, since the sinusoids go on for ever."""
    padding_id: NonNegativeInt = 1
    """Positions are numbered from the next number."""
    attention_dropout_rate: float = 0.1
    activation_dropout_rate: float = 0.0
    head: Head = "generation"

    needs_languages = True

    @property
    def possible_heads(self) -> Collection[Head]:
        return ["generation"]

    @property
    def cache_width(self) -> int:
        return 2 * self.decoder.layers * self.emb_dim

    def generator_flops(self, inputs: int, targets: int) -> int:
        width, encoder, decoder = self.emb_dim, self.encoder, self.decoder
        reading = encoder.layers * (4 * width + 2 * encoder.ffn_dim + 2 * inputs) + decoder.layers * 2 * width
        writing = decoder.layers * (6 * width + 2 * decoder.ffn_dim + 2 * (inputs + targets)) + self.vocab_size
        return 6 * width * (inputs * reading + targets * writing)
