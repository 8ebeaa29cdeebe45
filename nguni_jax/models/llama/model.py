"""A decoder as a language model, a tagger or a classifier."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from nguni_jax.data.batches import NO_TOKEN
from nguni_jax.models.interfaces import Hidden, Tokens
from nguni_jax.models.layers.attention import View
from nguni_jax.models.layers.beam_cache import Cache, CacheSlot, EndSlot, KeysAndValues, Memory, ancestors_bias
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dense import Dense, look_up
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.heads import LabelHead
from nguni_jax.models.layers.masks import MASKED, Mask
from nguni_jax.models.layers.products import apply_kernel
from nguni_jax.models.layers.stacks import scan_layers, stack_layers, unstack_layers
from nguni_jax.models.layers.stepping import SteppingWeights
from nguni_jax.models.llama.blocks import INITIAL_DEVIATION, Layer, make_norm
from nguni_jax.models.llama.config import LlamaConfig
from nguni_jax.models.llama.rotary import Rotation
from nguni_jax.platform import sharding

Outlook = Callable[[Array], tuple[View, Rotation]]
"""Gives what a layer sees and how it turns its heads, from whether it is windowed."""


def _outlook(config: LlamaConfig, positions: Tokens, view: View, windowed_view: View) -> Outlook:
    usual = view, config.rope.rotation(positions, config.head_dim)
    if not config.windowed_layers:
        return lambda is_windowed: usual
    windowed = windowed_view, (config.window_rope or config.rope).rotation(positions, config.head_dim)
    return lambda is_windowed: jax.tree.map(functools.partial(jnp.where, is_windowed), windowed, usual)


def _over_rows(config: LlamaConfig, positions: Tokens, segments: Tokens | None) -> Outlook:
    """Lets each token see those before it in its segment. A window that holds the whole row needs no mask."""
    length, window = positions.shape[1], config.window
    windows = (length, window) if config.windowed_layers and window and window < length else (None, None)
    return _outlook(config, positions, *(View(Mask(segments, segments, causal=True, window=x)) for x in windows))


def _after_prompt(
    config: LlamaConfig, prompt: Memory, positions: Tokens, later_positions: Tokens, later_bias: Array
) -> Outlook:
    """Lets each token see a prompt, and then those keys at `later_positions` that `later_bias` leaves in view."""
    (batch, queries), length = positions.shape, prompt.is_token.shape[1]
    prompt_bias = jnp.broadcast_to(jnp.where(prompt.is_token, 0, MASKED)[:, None, None], (batch, 1, queries, length))
    bias = jnp.concatenate([prompt_bias, later_bias], axis=3)
    key_positions = jnp.concatenate([jnp.tile(jnp.arange(length), (batch, 1)), later_positions], axis=1)
    is_near = positions[:, None, :, None] - key_positions[:, None, None, :] < (config.window or 0)
    return _outlook(config, positions, View(Mask(), bias), View(Mask(), jnp.where(is_near, bias, MASKED)))


class Llama(nnx.Module):
    def __init__(self, config: LlamaConfig, rngs: nnx.Rngs) -> None:
        width, labels = config.emb_dim, len(config.labels)
        self.embedding = nnx.Param(jax.random.normal(rngs.params(), (config.vocab_size, width)) * INITIAL_DEVIATION)
        self.layers = stack_layers(functools.partial(Layer, config), config.num_layers, rngs)
        self.norm = make_norm(config)
        has_own_output = config.head == "causal_lm" and not config.is_tied
        self.output = Dense(width, config.vocab_size, rngs, deviation=INITIAL_DEVIATION) if has_own_output else None
        tags = config.head == "tagging"
        self.head = LabelHead(width, labels, rngs, has_tanh_layer=False, has_bias=tags) if labels else None
        self.config = config

    @property
    def is_windowed(self) -> Bool[np.ndarray, " layers"]:
        return np.isin(np.arange(self.config.num_layers), self.config.windowed_layers)

    def embed(self, tokens: Tokens) -> Hidden:
        x = sharding.keep_by_row(look_up(self.embedding, tokens))
        return x * self.config.emb_dim**0.5 if self.config.is_gemma else x

    def output_kernel(self) -> Float[Array, "width vocabulary"]:
        return self.embedding[...].T if self.output is None else self.output.kernel[...]

    def hidden(
        self,
        tokens: Tokens,
        positions: Tokens,
        segments: Tokens | None,
        *,
        dropout: Dropout = Dropout(),
        compute: Compute = Compute(),
    ) -> Hidden:
        outlook = _over_rows(self.config, positions, segments)

        def apply(layer: tuple[Layer, Array], x: Hidden, dropout: Dropout) -> Hidden:
            return layer[0](x, *outlook(layer[1]), dropout, compute)

        layers = self.layers, jnp.asarray(self.is_windowed)
        return self.norm(scan_layers(apply, layers, self.embed(tokens), dropout.at(0), compute), compute)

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
        hidden = self.hidden(tokens, positions, segments, dropout=dropout, compute=compute)
        picked = jnp.take_along_axis(hidden, picks[..., None], axis=1)
        if self.head is None:
            return apply_kernel(picked, self.output_kernel(), compute, to_float32=True)
        return self.head(
            picked, self.config.dropout_of_part(dropout, self.config.head_dropout_rate or 0.0).at(1), compute
        )

    def read(self, tokens: Tokens, outlook: Outlook, past: Cache | None, compute: Compute) -> tuple[Hidden, Cache]:
        """Runs all layers on tokens that follow `past`, and gives their states with their own keys and values."""

        def one_layer(x: Hidden, given: tuple) -> tuple[Hidden, KeysAndValues]:
            layer, is_windowed, layers_past = given
            (view, rotation), slot = outlook(is_windowed), EndSlot(layers_past)
            return layer(x, view._replace(slot=slot), rotation, Dropout(), compute), slot.contents

        stacked_past = past and jax.tree.map(lambda *layers: jnp.stack(layers), *past)
        x, cache = jax.lax.scan(one_layer, self.embed(tokens), (self.layers, self.is_windowed, stacked_past))
        return self.norm(x, compute), unstack_layers(cache)

    def hidden_after(self, past: Memory, tokens: Tokens, positions: Tokens, visible: Array, compute: Compute) -> Hidden:
        outlook = _after_prompt(self.config, past, positions, positions, jnp.where(visible, 0, MASKED)[:, None])
        return self.read(tokens, outlook, past.layers, compute)[0]

    def stepper(self, compute: Compute) -> "LlamaStepper":
        return LlamaStepper(self, compute)


class LlamaStepper:
    def __init__(self, model: Llama, compute: Compute) -> None:
        self._model, self._compute = model, compute
        self._weights = SteppingWeights(model.layers, model.output_kernel(), compute)

    def prefill(self, inputs: Tokens) -> Memory:
        outlook = _over_rows(self._model.config, jnp.arange(inputs.shape[1])[None], segments=None)
        return Memory(self._model.read(inputs, outlook, None, self._compute)[1], inputs != NO_TOKEN)

    def step(
        self, tokens: Array, position: Array, ancestors: Array, cache: Cache, memory: Memory
    ) -> tuple[Float[Array, "batch beams vocabulary"], Cache]:
        model, (_, beams, length) = self._model, ancestors.shape
        first = memory.is_token.sum(axis=1, keepdims=True)
        positions, cached_positions = jnp.tile(first + position, beams), first + jnp.arange(length * beams) // beams
        bias = ancestors_bias(ancestors, position, jnp.zeros((1, length)))
        outlook = _after_prompt(model.config, memory, positions, cached_positions, bias)

        x, slots = model.embed(tokens), [CacheSlot(past, position, memory.is_token.shape[1]) for past in cache]
        for layer, is_windowed, slot in zip(self._weights.layers, model.is_windowed, slots, strict=True):
            view, rotation = outlook(is_windowed)
            x = layer(x, view._replace(slot=slot), rotation, Dropout(), self._weights.compute)
        return self._weights.logits(model.norm(x, self._compute)), [slot.contents for slot in slots]
