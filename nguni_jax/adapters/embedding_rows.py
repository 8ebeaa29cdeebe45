"""Trains only the embedding rows that a task uses, while checkpoints still hold the whole model."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from nguni_jax.adapters.all_weights import Adapter
from nguni_jax.checkpoints import native
from nguni_jax.data.batches import round_up
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Network, Weights
from nguni_jax.platform import sharding
from nguni_jax.training.step import Trainer


class EmbeddingRows(Adapter):
    """The whole table waits on the host. In a multilingual model that is about half of the weights."""

    def __init__(self, config: ModelConfig, ids: np.ndarray) -> None:
        size = round_up(len(ids), 1024)  # So that it shards evenly.
        super().__init__(Network(dataclasses.replace(config, vocab_size=size)))
        self._ids = ids

    def _narrowed(self, weights: NamedArrays) -> NamedArrays:
        for name, array in weights:
            if name == "embedding":
                self._table = np.asarray(array)
                spare_rows = self.network.config.vocab_size - len(self._ids)
                array = np.pad(self._table[self._ids], ((0, spare_rows), (0, 0)))
            yield name, array

    def starting_weights(self, weights: NamedArrays, seed: int) -> NamedArrays:
        return self._narrowed(weights)

    def resumed_weights(self, checkpoint: Path, trainer: Trainer) -> Weights:
        return trainer.put_weights(self._narrowed(native.open_checkpoint(checkpoint).read_weights()))

    def weights_to_save(self, weights: Weights) -> dict[str, Any]:
        table = self._table.copy()
        table[self._ids] = sharding.to_host(weights["embedding"])[: len(self._ids)]
        return {**weights, "embedding": table}
