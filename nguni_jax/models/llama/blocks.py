"""A decoder's layer. The same code runs whole rows in training and one token in a search."""

import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from nguni_jax.models.interfaces import Hidden
from nguni_jax.models.layers.activations import ACTIVATIONS
from nguni_jax.models.layers.attention import View
from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.dense import Dense
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.norms import RMSNorm
from nguni_jax.models.llama.config import LlamaConfig
from nguni_jax.models.llama.rotary import Rotation

INITIAL_DEVIATION = 0.02


def make_norm(config: LlamaConfig, width: int | None = None) -> RMSNorm:
    return RMSNorm(width or config.emb_dim, config.norm_epsilon, stores_less_one=config.is_gemma)


def _added(x: Hidden, result: Hidden, norm: RMSNorm | None, compute: Compute) -> Hidden:
    return x + (result if norm is None else norm.in_float32(result, compute))


class Attention(nnx.Module):
    """A residual attention block."""

    def __init__(self, config: LlamaConfig, rngs: nnx.Rngs) -> None:
        width, inner, key_inner = (
            config.emb_dim,
            config.num_heads * config.head_dim,
            config.num_key_heads * config.head_dim,
        )
        dense = functools.partial(Dense, rngs=rngs, deviation=INITIAL_DEVIATION, has_bias=config.has_attention_bias)
        self.norm = make_norm(config)
        self.query = dense(width, inner, split="outputs")
        self.key, self.value = (dense(width, key_inner, split="outputs") for _ in range(2))
        self.query_norm = make_norm(config, config.head_dim) if config.normalises_heads else None
        self.key_norm = make_norm(config, config.head_dim) if config.normalises_heads else None
        self.out = dense(inner, width, split="inputs", has_bias=config.has_attention_bias and config.family != "qwen2")
        self.out_norm = make_norm(config) if config.is_gemma else None
        self.config = config

    def __call__(self, x: Hidden, view: View, rotation: Rotation, dropout: Dropout, compute: Compute) -> Hidden:
        depth = self.config.head_dim

        def heads(projection: Dense, norm: RMSNorm | None, x: Hidden) -> Float[Array, "batch length heads depth"]:
            projected = projection(x, compute).reshape(*x.shape[:2], -1, depth)
            return projected if norm is None else norm.in_float32(projected, compute)

        def keys_and_values(x: Hidden, compute: Compute) -> tuple[Array, Array]:
            return rotation.apply(heads(self.key, self.key_norm, x)).astype(compute.dtype), heads(self.value, None, x)

        normed = keep(self.norm(x, compute))
        query = rotation.apply(heads(self.query, self.query_norm, normed)) * (self.config.query_scalar or depth) ** -0.5
        attended = view.attend(query.astype(compute.dtype), normed, keys_and_values, dropout, compute)
        return _added(x, self.out(attended, compute), self.out_norm, compute)


class FeedForward(nnx.Module):
    """A residual, gated MLP block."""

    def __init__(self, config: LlamaConfig, rngs: nnx.Rngs) -> None:
        dense = functools.partial(Dense, rngs=rngs, deviation=INITIAL_DEVIATION, has_bias=config.has_mlp_bias)
        self.norm = make_norm(config)
        self.gate, self.up = (dense(config.emb_dim, config.mlp_dim, split="outputs") for _ in range(2))
        self.out = dense(config.mlp_dim, config.emb_dim, split="inputs")
        self.out_norm = make_norm(config) if config.is_gemma else None
        self.activation = config.activation

    def __call__(self, x: Hidden, compute: Compute) -> Hidden:
        normed = keep(self.norm(x, compute))
        gate = ACTIVATIONS[self.activation](keep(self.gate(normed, compute)).astype(jnp.float32))
        return _added(x, self.out(gate * keep(self.up(normed, compute)), compute), self.out_norm, compute)


class Layer(nnx.Module):
    def __init__(self, config: LlamaConfig, rngs: nnx.Rngs) -> None:
        self.attention = Attention(config, rngs)
        self.mlp = FeedForward(config, rngs)

    def __call__(self, x: Hidden, view: View, rotation: Rotation, dropout: Dropout, compute: Compute) -> Hidden:
        return self.mlp(self.attention(x, view, rotation, dropout, compute), compute)
