"""T5's layers and stacks. The same code runs a whole sequence in training and one token in a search."""

import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from nguni_jax.models.interfaces import Hidden, Tokens
from nguni_jax.models.layers.activations import ACTIVATIONS
from nguni_jax.models.layers.attention import View
from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.dense import Dense
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.masks import Mask
from nguni_jax.models.layers.norms import RMSNorm
from nguni_jax.models.layers.stacks import scan_layers, stack_layers
from nguni_jax.models.t5.config import T5Config
from nguni_jax.models.t5.position_bias import PositionBias
from nguni_jax.platform import sharding


class Attention(nnx.Module):
    """A residual attention block: over its own input, or over `memory`."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        width, inner = config.emb_dim, config.inner_dim
        self.norm = RMSNorm(width, config.norm_epsilon)
        # T5 does not scale its scores. It starts the queries small instead.
        self.query = Dense(width, inner, rngs, deviation=(width * config.head_dim) ** -0.5, split="outputs")
        self.key = Dense(width, inner, rngs, split="outputs")
        self.value = Dense(width, inner, rngs, split="outputs")
        self.out = Dense(inner, width, rngs, split="inputs")
        self.num_heads = config.num_heads

    def _heads(self, projection: Dense, x: Hidden, compute: Compute) -> Float[Array, "batch length heads depth"]:
        return projection(x, compute).reshape(*x.shape[:2], self.num_heads, -1)

    def keys_and_values(self, x: Hidden, compute: Compute) -> tuple[Array, Array]:
        return self._heads(self.key, x, compute), self._heads(self.value, x, compute)

    def __call__(self, x: Hidden, view: View, dropout: Dropout, compute: Compute) -> Hidden:
        normed = keep(self.norm(x, compute))
        query = self._heads(self.query, normed, compute)
        attended = view.attend(query, normed, self.keys_and_values, dropout.at(0), compute)
        return x + dropout.at(1)(self.out(attended, compute))


class FeedForward(nnx.Module):
    """A residual MLP block."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.norm = RMSNorm(config.emb_dim, config.norm_epsilon)
        self.activated = Dense(config.emb_dim, config.mlp_dim, rngs, split="outputs")
        self.linear = Dense(config.emb_dim, config.mlp_dim, rngs, split="outputs") if config.gated else None
        self.out = Dense(config.mlp_dim, config.emb_dim, rngs, split="inputs")
        self.activation = config.activation

    def __call__(self, x: Hidden, dropout: Dropout, compute: Compute) -> Hidden:
        normed = keep(self.norm(x, compute))
        hidden = ACTIVATIONS[self.activation](keep(self.activated(normed, compute)).astype(jnp.float32))
        if self.linear is not None:
            hidden *= keep(self.linear(normed, compute))
        return x + dropout.at(1)(self.out(dropout.at(0)(hidden), compute))


class Layer(nnx.Module):
    def __init__(self, config: T5Config, is_decoder: bool, rngs: nnx.Rngs) -> None:
        self.self_attention = Attention(config, rngs)
        self.cross_attention = Attention(config, rngs) if is_decoder else None
        self.mlp = FeedForward(config, rngs)

    def __call__(self, x: Hidden, own: View, inputs: View, dropout: Dropout, compute: Compute) -> Hidden:
        x = self.self_attention(x, own, dropout.at(0), compute)
        if self.cross_attention is not None:
            x = self.cross_attention(x, inputs, dropout.at(1), compute)
        return self.mlp(x, dropout.at(2), compute)


class Stack(nnx.Module):
    """The encoder or the decoder."""

    def __init__(self, config: T5Config, is_decoder: bool, rngs: nnx.Rngs) -> None:
        count = config.num_decoder_layers if is_decoder else config.num_encoder_layers
        self.position_bias = PositionBias(config, is_decoder, rngs)
        self.layers = stack_layers(functools.partial(Layer, config, is_decoder), count, rngs)
        self.norm = RMSNorm(config.emb_dim, config.norm_epsilon)

    def __call__(
        self,
        x: Hidden,
        segments: Tokens | None,
        *,
        memory: Hidden | None = None,
        memory_segments: Tokens | None = None,
        dropout: Dropout,
        compute: Compute,
    ) -> Hidden:
        own = View(Mask(segments, segments, causal=self.position_bias.causal), bias=self.position_bias(x.shape[1]))
        inputs = View(Mask(segments, memory_segments), memory=memory)

        def apply(layer: Layer, x: Hidden, dropout: Dropout) -> Hidden:
            return layer(x, own, inputs, dropout, compute)

        x = scan_layers(apply, self.layers, dropout.at(0)(sharding.keep_by_row(x)), dropout.at(1), compute)
        return dropout.at(2)(self.norm(x, compute))
