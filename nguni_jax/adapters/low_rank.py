"""Trains by LoRA: a low-rank addition to each of the layers' kernels, and any head for labels."""

from pathlib import Path
from typing import Any

import numpy as np

from nguni_jax.adapters.all_weights import Adapter
from nguni_jax.checkpoints.pins import pin
from nguni_jax.checkpoints.stored import LoraRecord, StoredModel, weights_digest
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Lora, Network, Weights, is_lora
from nguni_jax.platform import hosts
from nguni_jax.training.step import Trainer


class LowRankAdapter(Adapter):
    share_of_flops = 2 / 3

    def __init__(self, config: ModelConfig, lora: Lora, source: StoredModel) -> None:
        """`source` is the initial model, or the checkpoint that the run resumes from."""
        super().__init__(Network(config, lora))
        self._lora, self._source = lora, source
        self._record: LoraRecord | None = None

    def starting_weights(self, weights: NamedArrays, seed: int) -> NamedArrays:
        """Starts the additions at zero as PEFT does: `down` is uniform, and `up` is empty."""
        base = self._source
        if not base.revision:
            hosts.from_first(lambda: pin(base.location))
        digest = hosts.from_first(lambda: weights_digest(base.read_weights()))
        self._record = LoraRecord(lora=self._lora, base=base.location, base_revision=base.revision, base_digest=digest)
        yield from weights
        random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[2]))
        for name, array in self.network.shapes.items():
            if is_lora(name):
                bound = array.shape[-2] ** -0.5 if name.endswith("down") else 0
                yield name, random.uniform(-bound, bound, array.shape).astype(np.float32)

    def resumed_weights(self, checkpoint: Path, trainer: Trainer) -> Weights:
        stored = self._source.lora
        assert stored is not None
        self._record = stored.record
        return trainer.put_weights(stored.open_unmerged())

    def weights_to_save(self, weights: Weights) -> dict[str, Any]:
        return self.network.trained(weights)

    def lora_record(self) -> LoraRecord | None:
        return self._record
