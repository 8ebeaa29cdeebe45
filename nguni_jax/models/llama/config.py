"""The shape of a decoder, and the few ways in which its families differ."""

import dataclasses
from collections.abc import Collection
from typing import Literal, Self

from pydantic import PositiveFloat, PositiveInt

from nguni_jax.models.interfaces import EncoderConfig, Head, WriterConfig
from nguni_jax.models.llama.rotary import Rope

Family = Literal["llama", "qwen2", "qwen3", "gemma3_text"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LlamaConfig(EncoderConfig, WriterConfig):
    """Its one dropout is on the attention weights."""

    family: Family = "llama"
    mlp_dim: PositiveInt
    num_layers: PositiveInt
    num_heads: PositiveInt
    num_key_heads: PositiveInt
    head_dim: PositiveInt
    max_positions: PositiveInt
    rope: Rope
    activation: Literal["gelu", "exact_gelu", "relu", "silu"] = "silu"
    norm_epsilon: float = 1e-6
    is_tied: bool = False
    """Whether the embedding is also the output layer."""
    has_attention_bias: bool = False
    has_mlp_bias: bool = False
    query_scalar: PositiveFloat | None = None
    """Scores are divided by its root, or without it by that of `head_dim`."""
    window: PositiveInt | None = None
    windowed_layers: tuple[int, ...] = ()
    window_rope: Rope | None = None
    """The positions of the windowed layers, where they have their own."""
    dropout_rate: float = 0.0
    head: Head = "causal_lm"

    reading = "causal"

    def __post_init__(self) -> None:
        if self.num_heads % self.num_key_heads or self.head_dim % 2:
            raise ValueError("its key heads must divide its heads, whose size must be even")
        if self.windowed_layers and not self.window:
            raise ValueError("it has sliding layers and no sliding_window")

    @property
    def is_gemma(self) -> bool:
        """Gemma scales its embedding, normalises each block's output too, and stores its norms' scales less one."""
        return self.family == "gemma3_text"

    @property
    def normalises_heads(self) -> bool:
        return self.family in ("qwen3", "gemma3_text")

    @property
    def possible_heads(self) -> Collection[Head]:
        has_output_layer = self.head == "causal_lm" or self.is_tied
        return ("causal_lm", "tagging", "classification") if has_output_layer else ("tagging", "classification")

    @property
    def usable_length(self) -> int:
        return self.max_positions

    @property
    def cache_width(self) -> int:
        return 2 * self.num_layers * self.num_key_heads * self.head_dim

    @property
    def encoder_layers(self) -> int:
        return self.num_layers

    def with_encoder_layers(self, count: int) -> Self:
        windowed = tuple(layer for layer in self.windowed_layers if layer < count)
        return dataclasses.replace(self, num_layers=count, windowed_layers=windowed)

    def encoder_flops(self, tokens: int, length: int, picks: int) -> int:
        projections = self.emb_dim * (2 * (self.num_heads + self.num_key_heads) * self.head_dim + 3 * self.mlp_dim)
        attention = length * self.num_heads * self.head_dim  # A query sees half of its row.
        output = self.emb_dim * (len(self.labels) or self.vocab_size)
        return 6 * (tokens * self.num_layers * (projections + attention) + picks * output)
