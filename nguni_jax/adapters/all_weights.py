"""Trains every weight. The other adapters change only what they must of this."""

from pathlib import Path
from typing import Any

from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.stored import LoraRecord
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Network, Weights
from nguni_jax.training.step import Trainer


class Adapter:
    share_of_flops = 1.0
    """Of a step in which every weight gets a gradient."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def starting_weights(self, weights: NamedArrays, seed: int) -> NamedArrays:
        """Turns a whole model's weights into the network's."""
        return weights

    def resumed_weights(self, checkpoint: Path, trainer: Trainer) -> Weights:
        return native.restore(checkpoint, "weights", trainer.state_shapes.weights)

    def weights_to_save(self, weights: Weights) -> dict[str, Any]:
        return dict(weights)

    def lora_record(self) -> LoraRecord | None:
        """Says what a checkpoint needs besides its own weights, if anything."""
        return None
