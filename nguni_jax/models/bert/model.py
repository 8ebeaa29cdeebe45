"""BERT's encoder, with a head for masked words, tags or classes.

All three heads read the hidden state only at chosen positions. Applied everywhere, the masked-LM head would be 44% of
XLM-R's arithmetic.
"""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nguni_jax.models.bert.config import BertConfig
from nguni_jax.models.interfaces import Hidden, Tokens
from nguni_jax.models.layers.activations import exact_gelu
from nguni_jax.models.layers.attention import attend
from nguni_jax.models.layers.compute import Compute, keep
from nguni_jax.models.layers.dense import Dense, look_up
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.heads import LabelHead
from nguni_jax.models.layers.masks import Mask
from nguni_jax.models.layers.norms import LayerNorm
from nguni_jax.models.layers.products import project
from nguni_jax.models.layers.stacks import scan_layers, stack_layers
from nguni_jax.platform import sharding

_INITIAL_DEVIATION = 0.02

_linear = functools.partial(Dense, deviation=_INITIAL_DEVIATION, has_bias=True)


def _table(rows: int, config: BertConfig, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), (rows, config.emb_dim)) * _INITIAL_DEVIATION)


class BertLayer(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        width = config.emb_dim
        self.query, self.key, self.value = (_linear(width, width, rngs, split="outputs") for _ in range(3))
        self.out = _linear(width, width, rngs, split="inputs")
        self.attention_norm = LayerNorm(width, config.norm_epsilon)
        self.mlp_in = _linear(width, config.mlp_dim, rngs, split="outputs")
        self.mlp_out = _linear(config.mlp_dim, width, rngs, split="inputs")
        self.mlp_norm = LayerNorm(width, config.norm_epsilon)
        self.config = config

    def __call__(self, x: Hidden, mask: Mask, dropout: Dropout, compute: Compute) -> Hidden:
        rounded, by_head = keep(x.astype(compute.dtype)), (*x.shape[:2], self.config.num_heads, -1)
        query, key, value = (linear(rounded, compute).reshape(by_head) for linear in (self.query, self.key, self.value))
        attention_dropout = self.config.dropout_of_part(dropout, self.config.attention_dropout_rate).at(0)
        query *= query.shape[-1] ** -0.5
        attended = attend(query, key, value, mask=mask, dropout=attention_dropout, compute=compute)
        x = self.attention_norm(x + dropout.at(1)(self.out(attended.reshape(x.shape), compute)), compute)
        hidden = exact_gelu(keep(self.mlp_in(keep(x.astype(compute.dtype)), compute)).astype(jnp.float32))
        return self.mlp_norm(x + dropout.at(2)(self.mlp_out(hidden, compute)), compute)


class MaskedLmHead(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        self.dense = _linear(config.emb_dim, config.emb_dim, rngs)
        self.norm = LayerNorm(config.emb_dim, config.norm_epsilon)
        self.bias = nnx.Param(jnp.zeros(config.vocab_size))

    def __call__(self, x: Hidden, embedding: Array, compute: Compute) -> Array:
        x = self.norm(exact_gelu(self.dense(x, compute).astype(jnp.float32)), compute).astype(compute.dtype)
        # Each device scores all rows against its own part of the vocabulary, so none needs the embedding whole.
        logits = project(x.reshape(-1, x.shape[-1]), sharding.split_along(embedding, axis=0).T)
        return sharding.split_along(logits.reshape(*x.shape[:2], -1) + self.bias[...], axis=2)


def _head(config: BertConfig, rngs: nnx.Rngs) -> MaskedLmHead | LabelHead | None:
    if not config.labels:
        return MaskedLmHead(config, rngs) if config.head == "masked_lm" else None
    has_tanh_layer = config.head == "classification" and not config.classifies_through_pooler
    return LabelHead(config.emb_dim, len(config.labels), rngs, has_tanh_layer=has_tanh_layer)


class Bert(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs) -> None:
        self.embedding = _table(config.vocab_size, config, rngs)
        self.position_embedding = _table(config.max_positions, config, rngs)
        self.type_embedding = _table(config.type_vocab_size, config, rngs)
        self.embedding_norm = LayerNorm(config.emb_dim, config.norm_epsilon)
        self.layers = stack_layers(functools.partial(BertLayer, config), config.num_layers, rngs)
        self.pooler = _linear(config.emb_dim, config.emb_dim, rngs) if config.has_pooler else None
        self.head = _head(config, rngs)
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
        config, mask = self.config, Mask(segments, segments)

        def apply(layer: BertLayer, x: Hidden, dropout: Dropout) -> Hidden:
            return layer(x, mask, dropout, compute)

        x = look_up(self.embedding, tokens) + look_up(self.position_embedding, positions + config.first_position)
        x += look_up(self.type_embedding, jnp.zeros(1, int))  # JAX cannot add a plain slice's gradient in place.
        x = dropout.at(0)(self.embedding_norm(sharding.keep_by_row(x), compute))
        x = jnp.take_along_axis(scan_layers(apply, self.layers, x, dropout.at(1), compute), picks[..., None], axis=1)
        if isinstance(self.head, MaskedLmHead):
            return self.head(x, self.embedding[...], compute)
        if config.head == "classification" and self.pooler is not None:
            x = jnp.tanh(self.pooler(x, compute))
        head_dropout = config.dropout_of_part(dropout, config.head_dropout_rate)
        return x if self.head is None else self.head(x, head_dropout.at(2), compute)
