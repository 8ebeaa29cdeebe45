"""T5 as a generator of text, and its encoder alone as a tagger or a classifier."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nguni_jax.data.batches import NO_TOKEN
from nguni_jax.models.interfaces import Hidden, Tokens
from nguni_jax.models.layers.beam_cache import Cache, Memory, ancestors_bias
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.cross_attending import encoded_memory, step_through
from nguni_jax.models.layers.dense import Dense, look_up
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.heads import LabelHead
from nguni_jax.models.layers.products import apply_kernel, contract
from nguni_jax.models.layers.stepping import SteppingWeights
from nguni_jax.models.t5.blocks import Stack
from nguni_jax.models.t5.config import T5Config


def _embedding(config: T5Config, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), (config.vocab_size, config.emb_dim)))


class T5(nnx.Module):
    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.embedding = _embedding(config, rngs)
        self.encoder = Stack(config, False, rngs)
        self.decoder = Stack(config, True, rngs)
        self.output = None if config.logits_via_embedding else Dense(config.emb_dim, config.vocab_size, rngs)

    def __call__(
        self,
        inputs: Tokens,
        decoder_inputs: Tokens,
        input_segments: Tokens | None = None,
        decoder_segments: Tokens | None = None,
        *,
        dropout: Dropout = Dropout(),
        compute: Compute = Compute(),
    ) -> Float[Array, "batch targets vocabulary"]:
        memory = self.encoder(look_up(self.embedding, inputs), input_segments, dropout=dropout.at(0), compute=compute)
        hidden = self.decoder(
            look_up(self.embedding, decoder_inputs),
            decoder_segments,
            memory=memory,
            memory_segments=input_segments,
            dropout=dropout.at(1),
            compute=compute,
        )
        return apply_kernel(hidden, self.output_kernel(), compute, to_float32=True)

    def output_kernel(self) -> Float[Array, "width vocabulary"]:
        embedding = self.embedding[...]
        return embedding.T * embedding.shape[1] ** -0.5 if self.output is None else self.output.kernel[...]

    def stepper(self, compute: Compute) -> "T5Stepper":
        return T5Stepper(self, compute)


class T5Stepper:
    def __init__(self, model: T5, compute: Compute) -> None:
        self._model, self._compute = model, compute
        self._weights = SteppingWeights(model.decoder.layers, model.output_kernel(), compute)

    def prefill(self, inputs: Tokens) -> Memory:
        model, is_token = self._model, inputs != NO_TOKEN
        encoded = model.encoder(look_up(model.embedding, inputs), is_token, dropout=Dropout(), compute=self._compute)
        return encoded_memory(self._weights, encoded, is_token)

    def step(
        self, tokens: Array, position: Array, ancestors: Array, cache: Cache, memory: Memory
    ) -> tuple[Float[Array, "batch beams vocabulary"], Cache]:
        decoder, length = self._model.decoder, ancestors.shape[2]
        by_offset = decoder.position_bias.by_offset(length)
        by_position = jax.lax.dynamic_slice_in_dim(by_offset, length - 1 - position, length, axis=1)
        x, bias = look_up(self._model.embedding, tokens), ancestors_bias(ancestors, position, by_position)
        x, cache = step_through(self._weights, x, position, bias, cache, memory)
        return self._weights.logits(decoder.norm(x, self._compute)), cache


class T5Labeller(nnx.Module):
    """Tags a word from its first token's state, or classifies a text from the mean of its states."""

    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.embedding = _embedding(config, rngs)
        self.encoder = Stack(config, False, rngs)
        classifies = config.head == "classification"
        self.head = (
            LabelHead(config.emb_dim, len(config.labels), rngs, has_tanh_layer=classifies) if config.labels else None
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
        x = self.encoder(look_up(self.embedding, tokens), segments, dropout=dropout.at(0), compute=compute)
        if self.config.head == "classification":
            x = _unit_means(x, jnp.ones_like(tokens) if segments is None else segments, picks)
        else:
            x = jnp.take_along_axis(x, picks[..., None], axis=1)
        head_dropout = self.config.dropout_of_part(dropout, self.config.head_dropout_rate or 0.0)
        return x if self.head is None else self.head(x, head_dropout.at(2), compute)


def _unit_means(x: Hidden, segments: Tokens, picks: Int[Array, "batch picks"]) -> Float[Array, "batch picks width"]:
    """Gives the mean state of each pick's segment, scaled to a root mean square of 1 since T5's states are small."""
    members = jnp.take_along_axis(segments, picks, axis=1)[:, :, None] == segments[:, None, :]
    sums = contract("bpl,blw->bpw", members.astype(jnp.float32), x.astype(jnp.float32))
    return sums * jax.lax.rsqrt(jnp.mean(sums * sums, axis=-1, keepdims=True) + 1e-12)


def build_t5(config: T5Config, rngs: nnx.Rngs) -> nnx.Module:
    return T5(config, rngs) if config.head == "generation" else T5Labeller(config, rngs)
