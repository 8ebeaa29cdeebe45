"""M2M100 as a generator of text."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from nguni_jax.data.batches import NO_TOKEN
from nguni_jax.models.interfaces import Hidden, Tokens
from nguni_jax.models.layers.attention import View
from nguni_jax.models.layers.beam_cache import Cache, Memory, ancestors_bias
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.cross_attending import encoded_memory, step_through
from nguni_jax.models.layers.dense import look_up
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.masks import Mask
from nguni_jax.models.layers.products import apply_kernel
from nguni_jax.models.layers.stepping import SteppingWeights
from nguni_jax.models.m2m100.blocks import INITIAL_DEVIATION, Stack
from nguni_jax.models.m2m100.config import M2m100Config


def _positions(tokens: Tokens, segments: Tokens | None) -> Tokens:
    """Numbers the tokens of each segment from 0."""
    places = jnp.arange(tokens.shape[1])[None]
    if segments is None:
        return places
    return places - jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), places, 0), axis=1)


class M2m100(nnx.Module):
    def __init__(self, config: M2m100Config, rngs: nnx.Rngs) -> None:
        shape = config.vocab_size, config.emb_dim
        self.embedding = nnx.Param(jax.random.normal(rngs.params(), shape) * INITIAL_DEVIATION)
        self.encoder = Stack(config, False, rngs)
        self.decoder = Stack(config, True, rngs)
        self.config = config

    def embed(self, tokens: Tokens, positions: Array) -> Hidden:
        config = self.config
        frequencies = np.geomspace(1, 1e-4, config.emb_dim // 2).astype(np.float32)
        angles = (positions + config.padding_id + 1)[..., None] * frequencies
        sinusoids = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
        return look_up(self.embedding, tokens) * (config.emb_dim**0.5 if config.scales_embedding else 1) + sinusoids

    def encode(self, inputs: Tokens, segments: Tokens | None, dropout: Dropout, compute: Compute) -> Hidden:
        view = View(Mask(segments, segments))
        return self.encoder(self.embed(inputs, _positions(inputs, segments)), view, view, dropout, compute)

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
        memory = self.encode(inputs, input_segments, dropout.at(0), compute)
        own = View(Mask(decoder_segments, decoder_segments, causal=True))
        of_inputs = View(Mask(decoder_segments, input_segments), memory=memory)
        x = self.embed(decoder_inputs, _positions(decoder_inputs, decoder_segments))
        hidden = self.decoder(x, own, of_inputs, dropout.at(1), compute)
        return apply_kernel(hidden, self.embedding[...].T, compute, to_float32=True)

    def stepper(self, compute: Compute) -> "M2m100Stepper":
        return M2m100Stepper(self, compute)


class M2m100Stepper:
    def __init__(self, model: M2m100, compute: Compute) -> None:
        self._model, self._compute = model, compute
        self._weights = SteppingWeights(model.decoder.layers, model.embedding[...].T, compute)

    def prefill(self, inputs: Tokens) -> Memory:
        encoded = self._model.encode(inputs, inputs != NO_TOKEN, Dropout(), self._compute)
        return encoded_memory(self._weights, encoded, inputs != NO_TOKEN)

    def step(
        self, tokens: Array, position: Array, ancestors: Array, cache: Cache, memory: Memory
    ) -> tuple[Float[Array, "batch beams vocabulary"], Cache]:
        bias = ancestors_bias(ancestors, position, jnp.zeros((1, ancestors.shape[2])))
        x = self._model.embed(tokens, position)
        x, cache = step_through(self._weights, x, position, bias, cache, memory)
        return self._weights.logits(self._model.decoder.norm(x, self._compute)), cache
