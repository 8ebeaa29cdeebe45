"""Runs a model that writes text over many inputs on all devices: in batches of like length, with results in order."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from nguni_jax.data.batches import NO_TOKEN, power_of_two_from, power_of_two_within, round_up
from nguni_jax.decoding import search
from nguni_jax.decoding.rules import Rules
from nguni_jax.decoding.search import Search
from nguni_jax.models.interfaces import WriterConfig
from nguni_jax.models.layers.beam_cache import Memory
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.output_layer import log_probabilities
from nguni_jax.models.network import Network, Weights
from nguni_jax.platform import devices, sharding


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Sizes:
    examples: int
    """In a batch, on each device."""
    tokens_read: int
    """By the encoder at once."""
    first_room: int
    """Each step reads all of the cache, so that starts small and doubles. But each size costs a compilation."""


_ON_CPU = _Sizes(examples=32, tokens_read=2048, first_room=64)
_ON_ACCELERATOR = _Sizes(examples=128, tokens_read=16_384, first_room=256)


def _padded(sequences: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Four lengths are in use between one power of two and the next."""
    longest = max(map(len, sequences))
    array = np.full((rows, round_up(longest, max(32, power_of_two_within(longest) // 4))), NO_TOKEN, np.int32)
    for row, ids in enumerate(sequences):
        array[row, : len(ids)] = ids
    return array


class Decoder:
    def __init__(self, config: WriterConfig, mesh: Mesh, compute: Compute, rules: Rules) -> None:
        self._rules = rules
        self._config, self._network, self._mesh, self._compute = config, Network(config), mesh, compute
        self._continues_inputs = config.head == "causal_lm"
        self._sizes = _ON_CPU if devices.on_cpu() else _ON_ACCELERATOR
        self._programs: dict[tuple, Callable[..., Any]] = {}

    def _run(self, function: Callable[..., Any], shared: Any, by_row: Any, **fixed: int) -> Any:
        """Each device works through its own rows, and waits for no other."""
        key = function, *fixed.items()
        if key not in self._programs:
            mapped = sharding.on_each_device(self._mesh, functools.partial(function, **fixed))
            self._programs[key] = jax.jit(mapped, compiler_options=devices.compiler_options(self._mesh))
        return self._programs[key](shared, jax.device_put(by_row, sharding.by_row(self._mesh)))

    def _in_parts(self, function: Callable[..., Any], *arrays: jax.Array) -> Any:
        """Applies `function` to a few rows at a time, to bound its memory, and passes over rows of padding."""
        rows = min(len(arrays[0]), power_of_two_within(self._sizes.tokens_read / sum(x.shape[1] for x in arrays)))
        parts = [x.reshape(-1, rows, x.shape[1]) for x in arrays]
        shapes = jax.eval_shape(function, *(x[0] for x in parts))

        def one_part(part: list[jax.Array]) -> Any:
            has_tokens = (part[0] != NO_TOKEN).any()
            return jax.lax.cond(has_tokens, function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *part)

        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.lax.map(one_part, parts))

    def _read(self, weights: Weights, inputs: jax.Array, beams: int) -> tuple[Memory, Search]:
        prefill, counts = self._network.bind(weights).stepper(self._compute).prefill, (inputs != NO_TOKEN).sum(axis=1)
        extra = 0, power_of_two_from(inputs.shape[1]) - inputs.shape[1]  # The search then has fewer shapes.
        # The search's first step reads a prompt's last token.
        is_read = jnp.arange(inputs.shape[1]) < counts[:, None] - self._continues_inputs
        memory = self._in_parts(prefill, jnp.where(is_read, inputs, NO_TOKEN))
        layers = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, 0), extra, (0, 0)]), memory.layers)
        is_token = jnp.pad(memory.is_token, [(0, 0), extra])
        if self._continues_inputs:
            context = jax.vmap(jnp.roll)(jnp.pad(inputs, [(0, 0), extra], constant_values=NO_TOKEN), -counts)
            return Memory([], is_token), search.start(context, layers, beams)
        context = jnp.where(counts[:, None] > 0, self._rules.start_id, NO_TOKEN).astype(jnp.int32)
        return Memory(layers, is_token), search.start(context, jax.tree.map(lambda x: x[:, :, :0], layers), beams)

    def _advance(self, shared: tuple[Weights, jax.Array, jax.Array], state: tuple[Memory, Search], room: int) -> Search:
        weights, max_tokens, length_penalty = shared
        decoder = self._network.bind(weights).stepper(self._compute)
        return search.advance(decoder, *state, self._rules, room, max_tokens, length_penalty)

    def _log_likelihoods(self, weights: Weights, arrays: Sequence[jax.Array]) -> jax.Array:
        def of_rows(inputs: jax.Array, targets: jax.Array) -> jax.Array:
            earlier = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=self._rules.start_id)
            is_target = targets != NO_TOKEN
            logits = self._network.bind(weights)(inputs, earlier, inputs != NO_TOKEN, is_target, compute=self._compute)
            return -optax.softmax_cross_entropy_with_integer_labels(logits, targets).sum(axis=1, where=is_target)

        def of_continuations(tokens: jax.Array, labels: jax.Array) -> jax.Array:
            model, places = self._network.bind(weights), jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
            hidden = model.hidden(tokens, places, None, compute=self._compute)
            found = log_probabilities(hidden, model.output_kernel(), places, labels, self._compute)
            return found.sum(axis=1, where=labels != NO_TOKEN)

        return self._in_parts(of_continuations if self._continues_inputs else of_rows, *arrays)

    def _rows_for(self, examples: int) -> int:
        return power_of_two_from(examples / self._mesh.size) * self._mesh.size

    def _batches(self, inputs: Sequence[np.ndarray], size: Callable[[int], int]) -> Iterator[np.ndarray]:
        """Indices, longest input first, so that a lack of memory shows at once."""
        order = np.argsort([-len(ids) for ids in inputs], kind="stable")
        while len(order):
            batch, order = np.split(order, [size(len(inputs[order[0]]))])
            yield batch

    def generate(
        self,
        weights: Weights,
        inputs: Sequence[np.ndarray],
        *,
        beams: int,
        max_tokens: int,
        length_penalty: float = 1.0,
        batch_size: int | None = None,
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> list[np.ndarray]:
        """The ids of each input's output. They end in a stop id unless `max_tokens` cut them short."""
        token_bytes = self._config.cache_width * jnp.dtype(self._compute.dtype).itemsize
        # A cache that grows is held twice for a moment, and the decoder's weights always are.
        spare = (devices.memory_bytes() - 1.5 * sum(x.nbytes for x in weights.values())) / 3

        def size(longest: int) -> int:
            fits = power_of_two_within(spare / (token_bytes * (2 * longest + beams * max_tokens)))
            return batch_size or min(fits, self._sizes.examples) * self._mesh.size

        outputs: dict[int, np.ndarray] = {}
        for batch in self._batches(inputs, size):
            padded = _padded([inputs[index] for index in batch], self._rows_for(len(batch)))
            for row, ids in self._search(weights, padded, beams, max_tokens, length_penalty):
                if row < len(batch):
                    outputs[batch[row]] = ids
            on_progress(len(outputs))
        return [outputs[index] for index in range(len(inputs))]

    def _search(
        self, weights: Weights, inputs: np.ndarray, beams: int, max_tokens: int, length_penalty: float
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yields rows with their outputs as they finish."""
        memory, state = self._run(self._read, weights, inputs, beams=beams)
        shared = weights, np.int32(max_tokens), np.float32(length_penalty)
        rows, room = np.arange(len(inputs)), min(self._sizes.first_room, power_of_two_from(max_tokens))
        while True:
            state = self._run(self._advance, shared, (memory, state), room=room)
            done, best, lengths = jax.device_get((state.done, state.best, state.best_length))
            yield from ((rows[i], best[i, : lengths[i]]) for i in np.flatnonzero(done))
            if done.all():
                return
            # A few long outputs must not hold a whole batch's rows. Quartering keeps the shapes few.
            fewer = len(rows)
            while fewer % (4 * self._mesh.size) == 0 and fewer >= 4 * (~done).sum():
                fewer //= 4
            if fewer < len(rows):
                kept = np.argsort(done, kind="stable")[:fewer]
                rows, (memory, state) = rows[kept], _take_rows((memory, state), kept)
            room *= 2

    def log_likelihoods(
        self, weights: Weights, inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray]
    ) -> list[float]:
        """Of each target given its input, summed over its tokens."""
        if self._continues_inputs:
            pairs = list(zip(inputs, targets, strict=True))
            inputs = [np.concatenate(pair)[:-1] for pair in pairs]
            targets = [np.pad(y, (len(x) - 1, 0), constant_values=NO_TOKEN) for x, y in pairs]
        scores = np.zeros(len(inputs))
        for batch in self._batches(inputs, lambda _: self._sizes.examples * self._mesh.size):
            arrays = [_padded([side[i] for i in batch], self._rows_for(len(batch))) for side in (inputs, targets)]
            scores[batch] = np.asarray(self._run(self._log_likelihoods, weights, arrays))[: len(batch)]
        return scores.tolist()


@jax.jit
def _take_rows(tree: Any, rows: jax.Array) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)


shared_decoder = functools.lru_cache(maxsize=2)(Decoder)
"""Models of one shape share their compiled programs."""
