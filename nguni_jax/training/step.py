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

from nguni_jax.checkpoints.shares import put_weight
from nguni_jax.config.settings import TOKEN_MEAN
from nguni_jax.data.batches import Batch, in_parts, pad_rows, round_up, row_count
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout, row_keys
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Network, Weights
from nguni_jax.platform import devices, sharding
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
    dropout: Dropout
    """It has no keys, since each row of a batch brings its own."""
    mesh: Mesh
    compute: Compute
    loss_divisor: float | str | None = TOKEN_MEAN
    microbatches: int = 1
    most_rows: int | None = None
    """The most rows that one device can hold in a microbatch. A rare step with more takes more microbatches."""

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        shapes: Any = {
            name: jax.ShapeDtypeStruct(x.shape, self._dtype_of(name)) for name, x in self.network.shapes.items()
        }
        optimizer = jax.eval_shape(self.optimizer.init, self.network.trained(shapes))
        return sharding.shard_state(self.mesh, TrainState(shapes, optimizer), self.network.tensor_axes)

    def _dtype_of(self, name: str) -> str:
        """A frozen matrix is only ever multiplied, so it needs no more precision than the products have."""
        is_matrix = name == "embedding" or name.endswith("kernel")
        return self.compute.dtype if is_matrix and not self.network.trains(name) else "float32"

    def computing(self, **changes: Any) -> "Trainer":
        """Gives a copy with these changes to its `compute`."""
        return dataclasses.replace(self, compute=dataclasses.replace(self.compute, **changes))

    def random_state(self, seed: int) -> TrainState:
        shardings = sharding.shardings_of(self.state_shapes.weights)
        return self._with_optimizer(jax.jit(self.network.random_weights, out_shardings=shardings)(seed))

    def put_weights(self, weights: NamedArrays) -> Weights:
        shapes = self.state_shapes.weights
        return {name: put_weight(x, shapes[name].sharding).astype(shapes[name].dtype) for name, x in weights}

    def state_from(self, weights: NamedArrays) -> TrainState:
        return self._with_optimizer(self.put_weights(weights))

    def _with_optimizer(self, weights: Weights) -> TrainState:
        shardings = sharding.shardings_of(self.state_shapes.optimizer)
        return TrainState(weights, jax.jit(self.optimizer.init, out_shardings=shardings)(self.network.trained(weights)))

    def rows_per_device(self, batch_size: int) -> int:
        """In one microbatch."""
        rows = math.ceil(batch_size / (self.microbatches * sharding.row_shards(self.mesh)))
        return min(rows, self.most_rows or rows)

    def _microbatch_rows(self, batch_size: int) -> int:
        return self.rows_per_device(batch_size) * sharding.row_shards(self.mesh)

    def own_rows(self, batch_size: int) -> np.ndarray:
        """Lists the rows of a batch that go to this host's devices. `put` reads no others."""
        rows = self._microbatch_rows(batch_size)
        return np.flatnonzero(np.isin(np.arange(batch_size) % rows, sharding.own_rows(self.mesh, rows)))

    def _lay_out(self, batch: Batch, seed: int, step: int) -> Batch:
        """Adds dropout keys, pads with empty rows, and splits the rows as [microbatch, row, ...]."""
        count = row_count(batch)
        rows = self._microbatch_rows(count)
        padded = pad_rows(batch | {"dropout_keys": row_keys(seed, step, count)}, round_up(count, rows))
        return {name: x.reshape(-1, rows, *x.shape[1:]) for name, x in padded.items()}

    def put(self, batch: Batch, seed: int, step: int) -> DeviceBatch:
        """Sends a step's rows to the devices."""
        return sharding.put(self._lay_out(batch, seed, step), sharding.by_row(self.mesh, axis=1))

    def _loss(self, weights: Weights, rows: DeviceBatch) -> tuple[jax.Array, jax.Array]:
        """Gives the summed training loss of some rows, and its weight."""
        dropout = dataclasses.replace(self.dropout, keys=rows["dropout_keys"])
        return self.objective.loss(self.network.bind(weights), rows, dropout, self.compute)

    def trace_loss(self, batch: Batch) -> None:
        """Passes once through the model's code with this batch's shapes, and computes nothing."""
        rows = {name: x[0] for name, x in self._lay_out(batch, seed=0, step=0).items()}
        jax.eval_shape(self._loss, self.network.shapes, rows)

    def _sums_on_a_replica(self, weights: Weights, batch: DeviceBatch) -> tuple[jax.Array, Weights]:
        trained, shapes = map(self.network.trained, (weights, self.state_shapes.weights))
        zeros = sharding.split_like(jax.tree.map(jnp.zeros_like, trained), shapes)
        # Each layer adds its gradient straight into these. Returning it instead would hold a second copy of all.
        gradients = jax.tree.map(jax.new_ref, zeros)

        def accumulate(_: None, rows: DeviceBatch) -> tuple[None, jax.Array]:
            loss, backward, weight = jax.vjp(lambda w: self._loss(weights | w, rows), trained, has_aux=True)
            backward.with_refs(gradients)(jnp.ones_like(loss))  # type: ignore[attr-defined]
            return None, jnp.stack([loss, weight])

        return jax.lax.scan(accumulate, None, batch)[1].sum(axis=0), jax.tree.map(jax.freeze, gradients)

    def sums(self, weights: Weights, batch: DeviceBatch) -> tuple[jax.Array, Weights, jax.Array]:
        """Gives the loss and its gradients summed over all rows, and the weight to divide them by."""
        with sharding.tracing_on(self.mesh):
            (loss, weight), gradients = sharding.summed_over_replicas(self.mesh, self._sums_on_a_replica)(
                weights, batch
            )
        return loss, gradients, jnp.maximum(weight, 1)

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
            trained = self.network.trained(state.weights)
            directions, optimizer = self.optimizer.update(gradients, state.optimizer, trained)
            weights = state.weights | {name: weight - rate * directions[name] for name, weight in trained.items()}
            return TrainState(weights, optimizer), StepMetrics(loss / divisor, norm, loss / weight)

        shardings = sharding.shardings_of(self.state_shapes), sharding.replicated(self.mesh)
        options = devices.compiler_options(self.mesh)
        return jax.jit(train_step, donate_argnums=0, out_shardings=shardings, compiler_options=options)

    def lower(self, batch: Batch) -> jax.stages.Lowered:
        """Lowers the step for this batch's shapes, and puts nothing on a device."""
        by_row = sharding.by_row(self.mesh, axis=1)
        shapes = {
            name: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=by_row)
            for name, x in self._lay_out(batch, seed=0, step=0).items()
        }
        lowered = self.step.lower(self.state_shapes, shapes, 0.0)
        if not devices.is_at_hand(self.mesh):
            devices.mock_cudnn_calls(lowered)
        return lowered

    @functools.cached_property
    def _validation_step(self) -> jax.stages.Wrapped:
        def validation_step(weights: Weights, rows: DeviceBatch) -> tuple[jax.Array, jax.Array]:
            # Its rows may be padded where training's are not, and a fused kernel is checked only on training's.
            with sharding.tracing_on(self.mesh):
                return self.objective.loss(
                    self.network.bind(weights), rows, Dropout(), Compute(dtype=self.compute.dtype)
                )

        options = devices.compiler_options(self.mesh)
        return jax.jit(validation_step, out_shardings=sharding.replicated(self.mesh), compiler_options=options)

    def validation_loss(self, weights: Weights, examples: Batch, batch_size: int) -> float:
        """The mean over `examples`, without dropout, a microbatch at a time."""
        rows, by_row = self._microbatch_rows(batch_size), sharding.by_row(self.mesh)
        sums = [self._validation_step(weights, sharding.put(part, by_row)) for part in in_parts(examples, rows)]
        loss, weight = np.array(jax.device_get(sums), np.float64).sum(axis=0)
        return float(loss / weight)
