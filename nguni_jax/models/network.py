"""A model as a flat dictionary of named weights, which is how optimizers and checkpoints see it."""

from typing import Any

import jax
from flax import nnx, traverse_util

from nguni_jax.models.t5 import T5, T5Config
from nguni_jax.models.xlmr import Xlmr, XlmrConfig

ModelConfig = T5Config | XlmrConfig
Weights = dict[str, jax.Array]


def is_stacked(name: str) -> bool:
    """Whether a weight's first axis counts layers."""
    return "layers" in name.split("/")


def _build(config: ModelConfig, rngs: nnx.Rngs) -> nnx.Module:
    return T5(config, rngs) if isinstance(config, T5Config) else Xlmr(config, rngs)


def _flatten(state: nnx.State) -> dict:
    return traverse_util.flatten_dict(nnx.to_pure_dict(state), sep="/")


class Network:
    """An architecture without its weights."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self._graph, state = nnx.split(nnx.eval_shape(lambda: _build(config, nnx.Rngs(0))))
        self.shapes: dict[str, Any] = _flatten(state)  # Stand-ins for the weights, with no values.

    @property
    def parameter_count(self) -> int:
        return sum(shape.size for shape in self.shapes.values())

    def random_weights(self, seed: int | jax.Array) -> Weights:
        # XLA's own generator compiles in a fraction of the time that threefry takes.
        return _flatten(nnx.state(_build(self.config, nnx.Rngs(jax.random.key(seed, impl="unsafe_rbg")))))

    def bind(self, weights: Weights) -> Any:
        return nnx.merge(self._graph, traverse_util.unflatten_dict(weights, sep="/"))
