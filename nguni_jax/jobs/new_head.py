"""Gives a pretrained model the head that a run trains."""

import numpy as np

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.layers.heads import HEAD_DEVIATION
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Network, is_head
from nguni_jax.platform import console


def with_head_for(config: ModelConfig, initial: StoredModel, seed: int) -> NamedArrays:
    """Yields the weights that `config` needs. A head is drawn afresh unless the model already has the one wanted."""
    old, wanted = initial.config, dict(Network(config).shapes)
    keeps_head = (old.head, sorted(old.labels)) == (config.head, sorted(config.labels))
    if old.labels and not keeps_head:
        console.say(f"The labels of {initial.name} are not the task's, so its head is replaced with a new one.")
    for name, weight in initial.open_weights():
        if name in wanted and (keeps_head or not name.startswith("head/")):
            del wanted[name]
            if name.startswith("head/out/"):
                weight = np.asarray(weight)[..., [old.labels.index(label) for label in config.labels]]
            yield name, weight
    random = np.random.default_rng(seed)
    for name, array in wanted.items():
        assert is_head(name), f"{name} is missing"
        mean, deviation = float(name.endswith("scale")), HEAD_DEVIATION if name.endswith("kernel") else 0
        yield name, random.normal(mean, deviation, array.shape).astype(np.float32)
