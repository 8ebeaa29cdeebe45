"""XLM-R, with a head for masked words, tags or classes.

All three heads read the hidden state at chosen positions: the masked ones, the first piece of each word, or each
example's `<s>`. The masked-LM head is 44% of the model's arithmetic if applied everywhere.
"""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int
from pydantic import PositiveInt

from nguni_jax.models.attention import attend, same_segment
from nguni_jax.models.dropout import Dropout
from nguni_jax.models.layers import Compute, apply_kernel, contract, keep, scan_layers, stack_layers

Head = Literal["none", "masked_lm", "tagging", "classification"]
Hidden = Float[Array, "batch length width"]
Tokens = Int[Array, "batch length"]

INITIAL_DEVIATION = 0.02
FIRST_POSITION = 2  # RoBERTa keeps rows 0 and 1 of its position table for padding.


@dataclasses.dataclass(frozen=True, kw_only=True)
class XlmrConfig:
    vocab_size: PositiveInt
    emb_dim: PositiveInt
    mlp_dim: PositiveInt
    num_heads: PositiveInt
    num_layers: PositiveInt
    max_positions: PositiveInt = 514
    type_vocab_size: PositiveInt = 1
    norm_epsilon: float = 1e-5
    dropout_rate: float = 0.1
    attention_dropout_rate: float = 0.1
    head: Head = "masked_lm"
    labels: tuple[str, ...] = ()
    input_length: PositiveInt = 512
    """Where it cuts a text to classify, and windows a sentence to tag."""

    @property
    def usable_length(self) -> int:
        return self.max_positions - FIRST_POSITION

    def training_flops(self, tokens: int, length: int, picks: int) -> int:
        """The arithmetic in the matrix products for `tokens` in rows of `length`, forward and backward."""
        layer = 4 * self.emb_dim**2 + 2 * self.emb_dim * (self.mlp_dim + length)
        head = self.emb_dim * (self.emb_dim + self.vocab_size if self.head == "masked_lm" else len(self.labels))
        return 6 * (tokens * self.num_layers * layer + picks * head)


def _random(shape: tuple[int, ...], rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), shape) * INITIAL_DEVIATION)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.kernel = _random((inputs, outputs), rngs)
        self.bias = nnx.Param(jnp.zeros(outputs))

    def exactly(self, x: Array, compute: Compute) -> Array:
        """With a float32 result."""
        return apply_kernel(x, self.kernel[...], compute) + self.bias[...]

    def __call__(self, x: Array, compute: Compute) -> Array:
        return keep(self.exactly(x, compute).astype(compute.dtype))


class LayerNorm(nnx.Module):
    def __init__(self, config: XlmrConfig) -> None:
        self.scale = nnx.Param(jnp.ones(config.emb_dim))
        self.bias = nnx.Param(jnp.zeros(config.emb_dim))
        self.epsilon = config.norm_epsilon

    def __call__(self, x: Array) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.mean(centred * centred, axis=-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...] + self.bias[...]


def _gelu(x: Array) -> Array:
    """The exact one, through erf, which XLA computes far faster than the erfc in `jax.nn.gelu`."""
    x = x.astype(jnp.float32)
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


class Layer(nnx.Module):
    def __init__(self, config: XlmrConfig, rngs: nnx.Rngs) -> None:
        self.query, self.key, self.value, self.out = (Linear(config.emb_dim, config.emb_dim, rngs) for _ in range(4))
        self.attention_norm = LayerNorm(config)
        self.mlp_in = Linear(config.emb_dim, config.mlp_dim, rngs)
        self.mlp_out = Linear(config.mlp_dim, config.emb_dim, rngs)
        self.mlp_norm = LayerNorm(config)
        self.num_heads = config.num_heads

    def __call__(
        self, x: Hidden, mask: Array | None, dropout: Dropout, attention_rate: float, compute: Compute
    ) -> Hidden:
        projections = (self.query, self.key, self.value)
        query, key, value = (project(x, compute).reshape(*x.shape[:2], self.num_heads, -1) for project in projections)
        attention_dropout = dataclasses.replace(dropout, rate=attention_rate).at(0)
        attended = attend(query * query.shape[-1] ** -0.5, key, value, None, mask, attention_dropout)
        x = self.attention_norm(x + dropout.at(1)(self.out(attended.reshape(x.shape), compute)))
        return self.mlp_norm(x + dropout.at(2)(self.mlp_out(_gelu(self.mlp_in(x, compute)), compute)))


class MaskedLmHead(nnx.Module):
    def __init__(self, config: XlmrConfig, rngs: nnx.Rngs) -> None:
        self.dense = Linear(config.emb_dim, config.emb_dim, rngs)
        self.norm = LayerNorm(config)
        self.bias = nnx.Param(jnp.zeros(config.vocab_size))

    def __call__(self, x: Hidden, embedding: Array, compute: Compute) -> Array:
        x = self.norm(_gelu(self.dense(x, compute))).astype(compute.dtype)
        logits = contract("td,vd->tv", x.reshape(-1, x.shape[-1]), embedding.astype(compute.dtype))
        return compute.place(logits.reshape(*x.shape[:2], -1) + self.bias[...])


class LabelHead(nnx.Module):
    """Tagging is one projection. Classification has a tanh layer before it."""

    def __init__(self, config: XlmrConfig, rngs: nnx.Rngs) -> None:
        self.dense = Linear(config.emb_dim, config.emb_dim, rngs) if config.head == "classification" else None
        self.out = Linear(config.emb_dim, len(config.labels), rngs)

    def __call__(self, x: Hidden, dropout: Dropout, compute: Compute) -> Array:
        if self.dense is not None:
            x = jnp.tanh(self.dense(dropout.at(0)(x), compute))
        return self.out.exactly(dropout.at(1)(x), compute)


class Xlmr(nnx.Module):
    def __init__(self, config: XlmrConfig, rngs: nnx.Rngs) -> None:
        self.embedding = _random((config.vocab_size, config.emb_dim), rngs)
        self.position_embedding = _random((config.max_positions, config.emb_dim), rngs)
        self.type_embedding = _random((config.type_vocab_size, config.emb_dim), rngs)
        self.embedding_norm = LayerNorm(config)
        self.layers = stack_layers(functools.partial(Layer, config), config.num_layers, rngs)
        self.head = (
            None if config.head == "none" else (MaskedLmHead if config.head == "masked_lm" else LabelHead)(config, rngs)
        )
        self.config = config

    def __call__(
        self,
        tokens: Tokens,
        positions: Tokens,
        segments: Tokens | None,
        picks: Int[Array, "batch picks"],
        *,
        dropout: Dropout = Dropout(),
        compute: Compute = Compute(),
    ) -> Float[Array, "batch picks classes"]:
        """Logits at `picks`. Positions count from 0 in each segment, and segments from 1, with 0 for padding."""
        mask = same_segment(segments, segments)
        # A rate other than the model's own, such as 0, applies to attention as well.
        attention_rate = (
            self.config.attention_dropout_rate if dropout.rate == self.config.dropout_rate else dropout.rate
        )
        attention_rate *= dropout.keys is not None

        def apply(layer: Layer, x: Hidden, dropout: Dropout) -> Hidden:
            return layer(x, mask, dropout, attention_rate, compute)

        x = self.embedding[...][tokens] + self.position_embedding[...][positions + FIRST_POSITION]
        x = dropout.at(0)(self.embedding_norm(compute.place(x + self.type_embedding[...][0])))
        x = jnp.take_along_axis(scan_layers(apply, self.layers, x, dropout.at(1), compute), picks[..., None], axis=1)
        if isinstance(self.head, MaskedLmHead):
            return self.head(x, self.embedding[...], compute)
        return x if self.head is None else self.head(x, dropout.at(2), compute)
