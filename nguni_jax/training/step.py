"""The compiled programs: one update of the weights, and one pass of validation."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from nguni_jax import devices, sharding
from nguni_jax.checkpoints.stored import NamedArrays
from nguni_jax.data.batches import Batch, in_parts, pad_rows, round_up, row_count
from nguni_jax.models.dropout import Dropout, row_keys
from nguni_jax.models.layers import Compute
from nguni_jax.models.network import Network, Weights
from nguni_jax.settings import TOKEN_MEAN
from nguni_jax.training.objectives import Objective

DeviceBatch = Mapping[str, jax.Array]


class TrainState(NamedTuple):
    weights: Weights
    optimizer: Any


class StepMetrics(NamedTuple):
    loss: jax.Array
    """What is minimised, which is the mean unless the recipe divides by something else."""
    gradient_norm: jax.Array
    loss_per_token: jax.Array


def _sum_of_squares(x: jax.Array) -> jax.Array:
    def whole(x: jax.Array) -> jax.Array:
        return jnp.sum(x * x)

    if x.ndim < 3:
        return whole(x)
    # XLA's CPU backend stores whatever it sums, so there it gets a layer at a time.
    return jax.lax.platform_dependent(x, cpu=lambda x: jax.lax.map(whole, x).sum(), default=whole)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    """A model, an objective and an optimizer, laid out on a mesh."""

    network: Network
    objective: Objective
    optimizer: optax.GradientTransformation
    max_gradient_norm: float | None
    dropout_rate: float
    mesh: Mesh
    compute: Compute
    loss_divisor: float | str | None = TOKEN_MEAN
    microbatches: int = 1
    most_rows: int | None = None
    """That a device has room for at once. A rare step with more takes more microbatches."""

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        shapes = self.network.shapes
        return sharding.shard_state(self.mesh, TrainState(shapes, jax.eval_shape(self.optimizer.init, shapes)))

    def random_state(self, seed: int) -> TrainState:
        shardings = sharding.shardings_of(self.state_shapes.weights)
        return self._with_optimizer(jax.jit(self.network.random_weights, out_shardings=shardings)(seed))

    def put_weights(self, weights: NamedArrays) -> Weights:
        return {name: sharding.put(array, self.state_shapes.weights[name].sharding) for name, array in weights}

    def state_from(self, weights: NamedArrays) -> TrainState:
        return self._with_optimizer(self.put_weights(weights))

    def _with_optimizer(self, weights: Weights) -> TrainState:
        shardings = sharding.shardings_of(self.state_shapes.optimizer)
        return TrainState(weights, jax.jit(self.optimizer.init, out_shardings=shardings)(weights))

    def rows_per_device(self, batch_size: int) -> int:
        """In one microbatch."""
        rows = math.ceil(batch_size / (self.microbatches * sharding.row_shards(self.mesh)))
        return min(rows, self.most_rows or rows)

    def put(self, batch: Batch, seed: int, step: int) -> DeviceBatch:
        """Adds dropout keys, pads with empty rows, and lays the batch out as [microbatch, row, ...] on the devices."""
        count = row_count(batch)
        rows = self.rows_per_device(count) * sharding.row_shards(self.mesh)
        padded = pad_rows(batch | {"dropout_keys": row_keys(seed, step, count)}, round_up(count, rows))
        split = {name: x.reshape(-1, rows, *x.shape[1:]) for name, x in padded.items()}
        return sharding.put(split, sharding.by_row(self.mesh, axis=1))

    def _loss(self, weights: Weights, batch: DeviceBatch, dropout: Dropout) -> tuple[jax.Array, jax.Array]:
        compute = dataclasses.replace(self.compute, place=functools.partial(sharding.keep_by_row, self.mesh))
        return self.objective.loss(self.network.bind(weights), batch, dropout, compute)

    def sums(self, weights: Weights, batch: DeviceBatch) -> tuple[jax.Array, Weights, jax.Array]:
        """The loss and its gradients summed over all microbatches, and the weight to divide them by."""
        shardings = sharding.shardings_of(self.state_shapes.weights)
        zeros = jax.lax.with_sharding_constraint(jax.tree.map(jnp.zeros_like, weights), shardings)
        # Each layer adds its gradient straight into these. Returning it instead would hold a second copy of all.
        gradients = jax.tree.map(jax.new_ref, zeros)

        def accumulate(_: None, rows: DeviceBatch) -> tuple[None, jax.Array]:
            dropout = Dropout(self.dropout_rate, rows["dropout_keys"])
            loss, backward, weight = jax.vjp(lambda w: self._loss(w, rows, dropout), weights, has_aux=True)
            backward.with_refs(gradients)(jnp.ones_like(loss))  # type: ignore[attr-defined]
            return None, jnp.stack([loss, weight])

        loss, weight = jax.lax.scan(accumulate, None, batch)[1].sum(axis=0)
        return loss, jax.tree.map(jax.freeze, gradients), jnp.maximum(weight, 1)

    @functools.cached_property
    def step(self) -> jax.stages.Wrapped:
        """`(state, batch, learning_rate) -> (state, metrics)`. It reuses the old state's memory."""

        def train_step(state: TrainState, batch: DeviceBatch, rate: jax.Array) -> tuple[TrainState, StepMetrics]:
            loss, gradients, weight = self.sums(state.weights, batch)
            divisor = weight if isinstance(self.loss_divisor, str) else self.loss_divisor or 1
            # One factor both averages and clips, to pass over the gradients once.
            norm = jnp.sqrt(sum(_sum_of_squares(gradient) for gradient in gradients.values())) / divisor
            clip = jnp.minimum(1, self.max_gradient_norm / norm) if self.max_gradient_norm else 1
            gradients = optax.tree.scale(clip / divisor, gradients)
            directions, optimizer = self.optimizer.update(gradients, state.optimizer, state.weights)
            weights = jax.tree.map(lambda weight, direction: weight - rate * direction, state.weights, directions)
            return TrainState(weights, optimizer), StepMetrics(loss / divisor, norm, loss / weight)

        shardings = sharding.shardings_of(self.state_shapes), sharding.replicated(self.mesh)
        return jax.jit(
            train_step, donate_argnums=0, out_shardings=shardings, compiler_options=devices.compiler_options()
        )

    @functools.cached_property
    def _validation_step(self) -> jax.stages.Wrapped:
        return jax.jit(
            functools.partial(self._loss, dropout=Dropout()),
            out_shardings=sharding.replicated(self.mesh),
            compiler_options=devices.compiler_options(),
        )

    def validation_loss(self, weights: Weights, examples: Batch, batch_size: int) -> float:
        """The mean over `examples`, without dropout, a microbatch at a time."""
        rows = self.rows_per_device(batch_size) * sharding.row_shards(self.mesh)
        by_row = sharding.by_row(self.mesh)
        sums = [self._validation_step(weights, sharding.put(part, by_row)) for part in in_parts(examples, rows)]
        loss, weight = np.array(jax.device_get(sums), np.float64).sum(axis=0)
        return float(loss / weight)
