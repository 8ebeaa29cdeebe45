"""Presents a model as a flat dictionary of named weights, which is how optimizers and checkpoints see it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
from flax import nnx, traverse_util

from nguni_jax.models import architectures
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.layers.dense import Dense, LowRank

Weights = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Lora:
    """The size of the low-rank additions that train in place of the layers' kernels."""

    rank: int
    alpha: float

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


def is_stacked(name: str) -> bool:
    """Says whether a weight's first axis counts layers."""
    return "layers" in name.split("/")


def is_head(name: str) -> bool:
    """Says whether a weight comes after the last layer, and may be drawn afresh for a new task."""
    return name.startswith(("head/", "pooler/"))


def is_lora(name: str) -> bool:
    return "lora" in name.split("/")


def _flatten(state: nnx.State) -> dict:
    return traverse_util.flatten_dict(nnx.to_pure_dict(state), sep="/")


def _build(config: ModelConfig, lora: Lora | None, rngs: nnx.Rngs) -> nnx.Module:
    model = architectures.of(config).build(config, rngs)
    for path, module in list(nnx.iter_modules(model)):
        if lora and isinstance(module, Dense) and "layers" in path:
            module.lora = LowRank(module.kernel.shape, lora.rank, lora.scale)
    return model


@functools.lru_cache(maxsize=32)
def _without_values(config: ModelConfig, lora: Lora | None) -> tuple[nnx.GraphDef, nnx.State]:
    """Traces a model's construction. That takes a tenth of a second, and a sweep asks several times for each cell."""
    return nnx.split(nnx.eval_shape(lambda: _build(config, lora, nnx.Rngs(0))))


class Network:
    """An architecture without its weights."""

    def __init__(self, config: ModelConfig, lora: Lora | None = None) -> None:
        self.config, self.lora = config, lora
        self._graph, state = _without_values(config, lora)
        self.shapes: dict[str, Any] = _flatten(state)  # Stand-ins for the weights, with no values.
        self.tensor_axes: dict[str, int] = {
            "/".join(map(str, path)): axis
            for path, weight in nnx.to_flat_state(state)
            if (axis := weight.get_metadata().get("tensor_axis"))
        }

    def trains(self, name: str) -> bool:
        """Says whether a weight is trained. Under LoRA only the additions are, and a head for labels."""
        return not self.lora or is_lora(name) or (is_head(name) and bool(self.config.labels))

    def trained(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        return {name: weight for name, weight in weights.items() if self.trains(name)}

    @property
    def parameter_count(self) -> int:
        return sum(shape.size for shape in self.shapes.values())

    def random_weights(self, seed: int | jax.Array) -> Weights:
        # XLA's own generator compiles in a fraction of the time that threefry takes.
        rngs = nnx.Rngs(jax.random.key(seed, impl="unsafe_rbg"))
        return _flatten(nnx.state(_build(self.config, self.lora, rngs)))

    def bind(self, weights: Weights) -> Any:
        return nnx.merge(self._graph, traverse_util.unflatten_dict(weights, sep="/"))
