"""Chooses the sharding, microbatches and rematerialisation with which a step fits the devices."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax

from nguni_jax.config.settings import Settings
from nguni_jax.config.usage import STEP
from nguni_jax.data.batches import Batch, row_count
from nguni_jax.models.layers.compute import Compute, Remat
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.network import Network
from nguni_jax.platform import console, devices, hosts, sharding
from nguni_jax.platform.errors import UserError, first_line, is_out_of_memory
from nguni_jax.platform.storage import fingerprint
from nguni_jax.training.fused import choose_kernel
from nguni_jax.training.objectives import Objective
from nguni_jax.training.optimizers import make_optimizer
from nguni_jax.training.step import Trainer

# Past these, a larger microbatch costs memory and makes the matrix products no faster.
_ENOUGH_TOKENS_ON_CPU = 4096
_ENOUGH_TOKENS_ON_ACCELERATOR = 32_768
# Below this, reading the weights again for each microbatch costs more than computing whole layers twice.
_TOO_FEW_TOKENS_ON_ACCELERATOR = 2048
_DEVICES_IN_A_HOST = 8
_FLOPS_WORTH_UNROLLING = 1e18  # On each device: about an hour on an H100, of which unrolling saves more than it costs.

_TRAINERS_KEPT = 2  # The second is for a run that is repeated at another batch size.

_latest: dict[tuple, Trainer] = {}


def _bytes_per_device(shapes: object) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def fixed_bytes(trainer: Trainer) -> int:
    """Weights, optimizer state and gradients, which no microbatch size changes."""
    gradients = trainer.network.trained(trainer.state_shapes.weights)
    return _bytes_per_device(trainer.state_shapes) + _bytes_per_device(gradients)


def compiled_bytes(compiled: jax.stages.Compiled) -> int:
    """Gives the memory that a program takes on each device, by the compiler's count."""
    memory = compiled.memory_analysis()
    assert memory is not None
    outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + outputs


def step_bytes(trainer: Trainer, batch: Batch) -> float:
    """Compiles the step, which is then kept for training, and gives its memory on each device."""
    needed: float
    try:
        needed = compiled_bytes(trainer.lower(batch).compile())
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        needed = math.inf
    return max(hosts.gather(needed))  # Each host tunes its own kernels, and all must choose the same layout.


def _shard_counts(settings: Settings, stand_ins: Sequence[Any]) -> list[int]:
    """Lists the ways to split the state, cheapest first: not at all, over a host, and over ever more hosts."""
    count, local_count = len(stand_ins) or jax.device_count(), len(stand_ins) or jax.local_device_count()
    groups, rest = divmod(count, settings.tensor_parallelism)
    if rest:
        raise UserError(f"TENSOR_PARALLELISM must divide the number of devices, which is {count}.")
    in_a_host = min(local_count, _DEVICES_IN_A_HOST) // settings.tensor_parallelism
    larger = [ways for ways in range(max(2, in_a_host), groups + 1) if groups % ways == 0]
    return {"data": [1], "full": [groups], "auto": [1, *larger]}[settings.sharding]


def fit_trainer(
    network: Network,
    objective: Objective,
    settings: Settings,
    batch: Batch,
    *,
    flops: int = 0,
    stand_ins: Sequence[Any] = (),
) -> Trainer:
    """Finds the fastest layout that fits, within whatever the settings fix.

    `batch` is the largest step's, and `flops` the whole run's. With `stand_ins` for another machine's devices, the step
    can only be compiled.
    """
    memory = settings.device_memory_gb * 1e9 if settings.device_memory_gb else devices.memory_bytes()
    budget = 0.95 * min(hosts.gather(memory))  # The rest is for the allocator's gaps and the prefetched batches.
    trainer = Trainer(
        network=network,
        objective=objective,
        optimizer=make_optimizer(settings),
        max_gradient_norm=settings.max_gradient_norm,
        dropout=Dropout(
            settings.dropout_for(network.config.dropout_rate),
            shares_attention_masks=settings.attention_dropout == "shared",
        ),
        mesh=sharding.make_mesh(),
        loss_divisor=settings.loss_normalizing_factor,
        compute=Compute(dtype=devices.resolve_dtype(settings.dtype)),
    )
    for fsdp in _shard_counts(settings, stand_ins):
        trainer = dataclasses.replace(trainer, mesh=sharding.make_mesh(fsdp, settings.tensor_parallelism, stand_ins))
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

    kernel = choose_kernel(trainer, batch, check=not stand_ins) if settings.fused_attention else None
    on_cpu = devices.on_cpu() and not stand_ins
    try:
        trainer = _fit_microbatches(trainer.computing(attention_kernel=kernel), settings, batch, budget, on_cpu=on_cpu)
    except jax.errors.JaxRuntimeError as error:
        if kernel is None:
            raise
        console.say(
            f"Using plain attention, since the step with {kernel.name}'s does not compile: {first_line(error)}."
        )
        trainer = _fit_microbatches(trainer, settings, batch, budget, on_cpu=on_cpu)
    return _unrolled_if_it_pays(trainer, batch, flops, budget)


def _fit_microbatches(trainer: Trainer, settings: Settings, batch: Batch, budget: float, *, on_cpu: bool) -> Trainer:
    """Finds the least rematerialisation, and with it the largest microbatch, that fit the budget."""
    share, fixed = math.ceil(row_count(batch) / sharding.row_shards(trainer.mesh)), fixed_bytes(trainer)
    row_tokens = max(x.shape[1] for x in batch.values())
    remats: list[Remat] = ["minimal", "full"] if settings.remat == "auto" else [settings.remat]
    for remat in remats:
        most_rows = max(1, (_ENOUGH_TOKENS_ON_CPU if on_cpu else _ENOUGH_TOKENS_ON_ACCELERATOR) // row_tokens)
        while True:
            microbatches = settings.num_microbatches or _fewest_microbatches(share, most_rows)
            trainer = dataclasses.replace(
                trainer.computing(remat=remat), microbatches=microbatches, most_rows=math.ceil(share / microbatches)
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
            if remat != remats[-1] and not on_cpu and most_rows * row_tokens < _TOO_FEW_TOKENS_ON_ACCELERATOR:
                break
    raise _does_not_fit("The smallest step needs", needed, budget, settings)


def _unrolled_if_it_pays(trainer: Trainer, batch: Batch, flops: int, budget: float) -> Trainer:
    """Compiles the layers one by one for a long run on GPUs that each hold the whole model, if that fits too."""
    mesh = trainer.mesh
    if sharding.platform(mesh) != "gpu" or mesh.shape["data"] < mesh.size or flops < _FLOPS_WORTH_UNROLLING * mesh.size:
        return trainer
    unrolled = trainer.computing(unrolled=True)
    return unrolled if step_bytes(unrolled, batch) <= budget else trainer


def shared_trainer(network: Network, objective: Objective, settings: Settings, batch: Batch, flops: int) -> Trainer:
    """Fits a trainer, or reuses the compiled programs of a recent run whose step was the same."""
    is_long = flops >= _FLOPS_WORTH_UNROLLING * jax.device_count()
    shapes = tuple(x.shape for x in batch.values())
    key = network.config, network.lora, objective, fingerprint(settings.deciding(STEP)), is_long, shapes
    if key not in _latest:
        console.say("Compiling the training step")
        for stale in list(_latest)[: 1 - _TRAINERS_KEPT]:
            del _latest[stale]
        _latest[key] = fit_trainer(network, objective, settings, batch, flops=flops)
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
