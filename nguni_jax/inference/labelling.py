"""Runs a tagger or a classifier over packed examples, on all devices."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from nguni_jax.data.batches import in_parts, power_of_two_from, row_count
from nguni_jax.data.packing import Encoded, pack, row_length_for
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.network import Lora, Network, Weights
from nguni_jax.models.picked_logits import picked_logits
from nguni_jax.platform import devices, sharding

_TOKENS_ON_CPU = 1024
_TOKENS_ON_ACCELERATOR = 16_384


class Labeller:
    def __init__(self, config: ModelConfig, mesh: Mesh, dtype: str, lora: Lora | None = None) -> None:
        network, compute = Network(config, lora), Compute(dtype=dtype)

        def forward(weights: Weights, batch: Mapping[str, jax.Array]) -> jax.Array:
            with sharding.tracing_on(mesh):
                return picked_logits(network.bind(weights), batch, compute)

        self._forward = jax.jit(
            forward, out_shardings=sharding.replicated(mesh), compiler_options=devices.compiler_options(mesh)
        )
        self._mesh = mesh

    def logits(self, weights: Weights, examples: Sequence[Encoded]) -> list[np.ndarray]:
        """Gives, for each example in order, a row of logits for each word, or one for the text."""
        segments = [segment for example in examples for segment in example.segments]
        if not segments:
            return [np.empty((0, 1))] * len(examples)
        length = row_length_for(max(len(segment.tokens) for segment in segments))
        batch, places = pack(segments, length)
        most = max(1, (_TOKENS_ON_CPU if devices.on_cpu() else _TOKENS_ON_ACCELERATOR) // length)
        needed = power_of_two_from(row_count(batch) / sharding.row_shards(self._mesh))
        rows = min(most, needed) * sharding.row_shards(self._mesh)
        by_row = sharding.by_row(self._mesh)
        results = [self._forward(weights, sharding.put(part, by_row)) for part in in_parts(batch, rows)]
        logits = np.concatenate(jax.device_get(results))
        counts = (sum(len(segment.picks) for segment in example.segments) for example in examples)
        return np.split(logits.reshape(-1, logits.shape[-1])[places], list(itertools.accumulate(counts))[:-1])


shared_labeller = functools.lru_cache(maxsize=2)(Labeller)
"""Models of one shape share their compiled programs."""


def best_labels(logits: Sequence[np.ndarray], labels: Sequence[str]) -> list[list[str]]:
    return [[labels[index] for index in example.argmax(axis=-1)] for example in logits]
