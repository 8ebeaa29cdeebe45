"""The shape of a ByT5, mT5, T5 1.1 or T5 1.0."""

import dataclasses
from collections.abc import Collection
from typing import Literal, Self

from pydantic import PositiveInt

from nguni_jax.models.interfaces import EncoderConfig, GeneratorConfig, Head


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config(EncoderConfig, GeneratorConfig):
    """Its sizes have T5X's names, and its defaults are ByT5's. With any head but `generation` it has no decoder."""

    mlp_dim: PositiveInt
    num_heads: PositiveInt
    num_encoder_layers: PositiveInt
    num_decoder_layers: PositiveInt
    head_dim: PositiveInt = 64
    vocab_size: PositiveInt = 384
    activation: Literal["gelu", "exact_gelu", "relu", "silu"] = "gelu"
    gated: bool = True
    logits_via_embedding: bool = False
    """T5 1.0's output layer: the embedding, after scaling by `emb_dim ** -0.5`."""
    num_buckets: PositiveInt = 32
    max_distance: PositiveInt = 128
    norm_epsilon: float = 1e-6
    head: Head = "generation"

    reading = "ended"

    @property
    def possible_heads(self) -> Collection[Head]:
        return (
            ("tagging", "classification", "generation") if self.head == "generation" else ("tagging", "classification")
        )

    @property
    def inner_dim(self) -> int:
        return self.num_heads * self.head_dim

    @property
    def cache_width(self) -> int:
        return 2 * self.num_decoder_layers * self.inner_dim

    def _layer_products(self, projections: int, keys: int) -> int:
        """Counts one token's multiplications in a layer."""
        mlp = (2 + self.gated) * self.emb_dim * self.mlp_dim
        return projections * self.emb_dim * self.inner_dim + mlp + 2 * keys * self.inner_dim

    @property
    def encoder_layers(self) -> int:
        return self.num_encoder_layers

    def with_encoder_layers(self, count: int) -> Self:
        return dataclasses.replace(self, num_encoder_layers=count)

    def encoder_flops(self, tokens: int, length: int, picks: int) -> int:
        layers = tokens * self.num_encoder_layers * self._layer_products(4, length)
        return 6 * (layers + picks * self.emb_dim * len(self.labels))

    def generator_flops(self, inputs: int, targets: int) -> int:
        layer = targets * self._layer_products(6, targets + inputs) + inputs * 2 * self.emb_dim * self.inner_dim
        decoder = self.num_decoder_layers * layer + targets * self.emb_dim * self.vocab_size
        return self.encoder_flops(inputs, inputs, picks=0) + 6 * decoder
