"""A model as a flat dictionary of named weights, which is how optimizers and checkpoints see it."""

from typing import Any

import jax
from flax import nnx, traverse_util

from nguni_jax.models.t5 import T5, T5Config

Weights = dict[str, jax.Array]


def is_stacked(name: str) -> bool:
    """Whether a weight's first axis counts layers."""
    return "/layers/" in name


def _flatten(state: nnx.State) -> dict:
    return traverse_util.flatten_dict(nnx.to_pure_dict(state), sep="/")


class Network:
    """An architecture without its weights."""

    def __init__(self, config: T5Config) -> None:
        self.config = config
        self._graph, state = nnx.split(nnx.eval_shape(lambda: T5(config, nnx.Rngs(0))))
        self.shapes: dict[str, Any] = _flatten(state)  # Stand-ins for the weights, with no values.

    @property
    def parameter_count(self) -> int:
        return sum(shape.size for shape in self.shapes.values())

    def random_weights(self, seed: int | jax.Array) -> Weights:
        # XLA's own generator compiles in a fraction of the time that threefry takes.
        return _flatten(nnx.state(T5(self.config, nnx.Rngs(jax.random.key(seed, impl="unsafe_rbg")))))

    def bind(self, weights: Weights) -> T5:
        return nnx.merge(self._graph, traverse_util.unflatten_dict(weights, sep="/"))
