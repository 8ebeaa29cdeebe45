"""Chooses the sharding, microbatches and rematerialisation with which a step fits the devices."""

import dataclasses
import math

import jax

from nguni_jax import console, devices, hosts, sharding
from nguni_jax.data.batches import Batch, row_count
from nguni_jax.errors import UserError, is_out_of_memory
from nguni_jax.models.layers import Compute, Remat
from nguni_jax.models.network import Network
from nguni_jax.settings import Settings
from nguni_jax.training.fused import fused_attention_agrees
from nguni_jax.training.objectives import Objective
from nguni_jax.training.optimizers import make_optimizer
from nguni_jax.training.step import Trainer

# Past these, a larger microbatch costs memory and makes the matrix products no faster.
_ENOUGH_TOKENS_ON_CPU = 4096
_ENOUGH_TOKENS_ON_ACCELERATOR = 32_768
_DEVICES_IN_A_HOST = 8

_latest: dict[tuple, Trainer] = {}


def _bytes_per_device(shapes: object) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def fixed_bytes(trainer: Trainer) -> int:
    """Weights, optimizer state and gradients, which no microbatch size changes."""
    return _bytes_per_device(trainer.state_shapes) + _bytes_per_device(trainer.state_shapes.weights)


def step_bytes(trainer: Trainer, batch: Batch) -> float:
    """The memory of a step on each device, by the compiler's count. The compiled step is kept for training."""
    try:
        compiled = trainer.step.lower(trainer.state_shapes, trainer.put(batch, seed=0, step=0), 0.0).compile()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return math.inf
    memory = compiled.memory_analysis()
    assert memory is not None
    outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + outputs


def _shard_counts(settings: Settings) -> list[int]:
    """How many ways to split the state, cheapest first: not at all, over a host, and over ever more hosts."""
    groups, rest = divmod(jax.device_count(), settings.tensor_parallelism)
    if rest:
        raise UserError(f"TENSOR_PARALLELISM must divide the number of devices, which is {jax.device_count()}.")
    in_a_host = min(jax.local_device_count(), _DEVICES_IN_A_HOST) // settings.tensor_parallelism
    larger = [count for count in range(max(2, in_a_host), groups + 1) if groups % count == 0]
    return {"data": [1], "full": [groups], "auto": [1, *larger]}[settings.sharding]


def fit_trainer(
    network: Network, objective: Objective, settings: Settings, batch: Batch, *, as_accelerator: bool = False
) -> Trainer:
    """The fastest layout that fits, within whatever the settings fix. `batch` is the largest step's."""
    memory = settings.device_memory_gb * 1e9 if settings.device_memory_gb else devices.memory_bytes()
    budget = 0.95 * min(hosts.gather(memory))  # The rest is for the allocator's gaps and the prefetched batches.
    trainer = Trainer(
        network=network,
        objective=objective,
        optimizer=make_optimizer(settings),
        max_gradient_norm=settings.max_gradient_norm,
        dropout_rate=settings.dropout_for(network.config.dropout_rate),
        mesh=sharding.make_mesh(),
        loss_divisor=settings.loss_normalizing_factor,
        compute=Compute(dtype=devices.resolve_dtype(settings.dtype)),
    )
    for fsdp in _shard_counts(settings):
        trainer = dataclasses.replace(trainer, mesh=sharding.make_mesh(fsdp, settings.tensor_parallelism))
        if fixed_bytes(trainer) <= budget / 3:
            break
    fixed = fixed_bytes(trainer)
    if fixed > budget:
        raise _does_not_fit("The weights, gradients and optimizer state need", fixed, budget, settings)

    if settings.inference_eval_split:
        # Decoding has a whole copy on each device, and the decoder's weights a second time.
        copy = 1.5 * network.parameter_count * jax.numpy.dtype(trainer.compute.dtype).itemsize
        if (needed := _bytes_per_device(trainer.state_shapes) + copy) > budget:
            raise UserError(
                f"Scoring a task's metrics during training needs {needed / 1e9:.3g} GB on each device, and "
                f"{budget / 1e9:.3g} GB is usable. Set INFERENCE_EVAL_SPLIT = None."
            )

    fused = settings.fused_attention and not trainer.dropout_rate and fused_attention_agrees(trainer, batch)
    share = math.ceil(row_count(batch) / sharding.row_shards(trainer.mesh))
    enough = _ENOUGH_TOKENS_ON_CPU if devices.on_cpu() and not as_accelerator else _ENOUGH_TOKENS_ON_ACCELERATOR
    row_tokens = max(x.shape[1] for x in batch.values())
    remats: list[Remat] = ["minimal", "full"] if settings.remat == "auto" else [settings.remat]
    for remat in remats:
        compute = dataclasses.replace(trainer.compute, remat=remat, fused_attention=fused)
        most_rows = max(1, enough // row_tokens)
        while True:
            microbatches = settings.num_microbatches or _fewest_microbatches(share, most_rows)
            trainer = dataclasses.replace(
                trainer, compute=compute, microbatches=microbatches, most_rows=math.ceil(share / microbatches)
            )
            needed = step_bytes(trainer, batch)
            if needed <= budget:
                return trainer
            rows = trainer.rows_per_device(row_count(batch))
            if rows == 1 or settings.num_microbatches:
                break
            # Activations grow in proportion to the rows.
            fraction = 0.5 if math.isinf(needed) else (budget - fixed) / (needed - fixed)
            most_rows = max(1, int(rows * fraction))
    raise _does_not_fit("The smallest step needs", needed, budget, settings)


def shared_trainer(network: Network, objective: Objective, settings: Settings, batch: Batch) -> Trainer:
    """Runs in a row that differ only in their seed, rate or weights use the same compiled programs."""
    unused = {"random_seed", "learning_rate", "initial_checkpoint_path", "model_dir"}
    key = network.config, objective, settings.model_dump_json(exclude=unused), *(x.shape for x in batch.values())
    if key not in _latest:
        console.say("Compiling the training step")
        for stale in list(_latest)[:-1]:  # One more is kept, for a run that is repeated at another batch size.
            del _latest[stale]
        _latest[key] = fit_trainer(network, objective, settings, batch)
    return _latest[key]


def _fewest_microbatches(rows: int, most_rows: int) -> int:
    """The fewest that keep within `most_rows` each and add under 3% of padding."""
    counts = range(math.ceil(rows / most_rows), rows + 1)
    return next(count for count in counts if count * math.ceil(rows / count) <= 1.03 * rows)


def _does_not_fit(what: str, needed: float, budget: float, settings: Settings) -> UserError:
    remedies = {
        "more devices": True,
        "a smaller model": True,
        "shorter TASK_FEATURE_LENGTHS": True,
        "OPTIMIZER = 'adafactor'": settings.optimizer == "adamw",
        "SHARDING = 'full'": settings.sharding == "data",
        "NUM_MICROBATCHES = None": settings.num_microbatches,
        "REMAT = 'auto'": settings.remat in ("none", "minimal"),
    }
    size = f"{needed / 1e9:.3g} GB" if math.isfinite(needed) else "more memory"
    advice = ", ".join(remedy for remedy, applies in remedies.items() if applies)
    return UserError(f"{what} {size} on each device, and {budget / 1e9:.3g} GB is usable. Try one of: {advice}.")
