"""M2M100's layers and stacks, which normalise before each block and have biases throughout."""

import dataclasses
import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from nguni_jax.models.interfaces import Hidden
from nguni_jax.models.layers.activations import ACTIVATIONS
from nguni_jax.models.layers.attention import View
from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.dense import Dense
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.norms import LayerNorm
from nguni_jax.models.layers.stacks import scan_layers, stack_layers
from nguni_jax.models.m2m100.config import M2m100Config, StackShape
from nguni_jax.platform import sharding

INITIAL_DEVIATION = 0.02

_linear = functools.partial(Dense, deviation=INITIAL_DEVIATION, has_bias=True)
_norm = functools.partial(LayerNorm, epsilon=1e-5)


class Attention(nnx.Module):
    """A residual attention block."""

    def __init__(self, config: M2m100Config, heads: int, rngs: nnx.Rngs) -> None:
        width = config.emb_dim
        self.norm = _norm(width)
        self.query, self.key, self.value = (_linear(width, width, rngs, split="outputs") for _ in range(3))
        self.out = _linear(width, width, rngs, split="inputs")
        self.config, self.heads = config, heads

    def keys_and_values(self, x: Hidden, compute: Compute) -> tuple[Array, Array]:
        by_head = *x.shape[:2], self.heads, -1
        return self.key(x, compute).reshape(by_head), self.value(x, compute).reshape(by_head)

    def __call__(self, x: Hidden, view: View, dropout: Dropout, compute: Compute) -> Hidden:
        normed = keep(self.norm(x, compute).astype(compute.dtype))
        query = self.query(normed, compute).reshape(*x.shape[:2], self.heads, -1)
        of_weights = self.config.dropout_of_part(dropout, self.config.attention_dropout_rate).at(0)
        attended = view.attend(query * query.shape[-1] ** -0.5, normed, self.keys_and_values, of_weights, compute)
        return x + dropout.at(1)(self.out(attended, compute))


class Layer(nnx.Module):
    def __init__(self, config: M2m100Config, shape: StackShape, is_decoder: bool, rngs: nnx.Rngs) -> None:
        self.self_attention = Attention(config, shape.attention_heads, rngs)
        self.cross_attention = Attention(config, shape.attention_heads, rngs) if is_decoder else None
        self.mlp_norm = _norm(config.emb_dim)
        self.mlp_in = _linear(config.emb_dim, shape.ffn_dim, rngs, split="outputs")
        self.mlp_out = _linear(shape.ffn_dim, config.emb_dim, rngs, split="inputs")
        self.config = config

    def __call__(self, x: Hidden, own: View, inputs: View, dropout: Dropout, compute: Compute) -> Hidden:
        x = self.self_attention(x, own, dropout.at(0), compute)
        if self.cross_attention is not None:
            x = self.cross_attention(x, inputs, dropout.at(1), compute)
        widened = keep(self.mlp_in(keep(self.mlp_norm(x, compute).astype(compute.dtype)), compute))
        hidden = ACTIVATIONS[self.config.activation](widened.astype(jnp.float32))
        hidden = self.config.dropout_of_part(dropout, self.config.activation_dropout_rate).at(2)(hidden)
        return x + dropout.at(3)(self.mlp_out(hidden, compute))


class Stack(nnx.Module):
    """The encoder or the decoder."""

    def __init__(self, config: M2m100Config, is_decoder: bool, rngs: nnx.Rngs) -> None:
        shape = config.decoder if is_decoder else config.encoder
        self.layers = stack_layers(functools.partial(Layer, config, shape, is_decoder), shape.layers, rngs)
        self.norm = _norm(config.emb_dim)
        self.layerdrop = shape.layerdrop

    def __call__(self, x: Hidden, own: View, inputs: View, dropout: Dropout, compute: Compute) -> Hidden:
        def apply(layer: Layer, x: Hidden, dropout: Dropout) -> Hidden:
            result = layer(x, own, inputs, dropout, compute)
            if not (self.layerdrop and dropout.rate):
                return result
            is_kept = dataclasses.replace(dropout, rate=self.layerdrop).at(4)(jnp.ones((len(x), 1, 1))) > 0
            return jnp.where(is_kept, result, x)

        x = scan_layers(apply, self.layers, dropout.at(0)(sharding.keep_by_row(x)), dropout.at(1), compute)
        return self.norm(x, compute).astype(compute.dtype)
