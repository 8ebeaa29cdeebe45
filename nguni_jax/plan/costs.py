"""Compiles a run's step for this machine or a target, and works out its memory and hours."""

import math
from typing import NamedTuple

import jax

from nguni_jax.data.batches import Batch, round_up, row_count
from nguni_jax.jobs import summary
from nguni_jax.jobs.job import Job
from nguni_jax.models.network import Network
from nguni_jax.plan import roofline, stand_ins
from nguni_jax.plan.targets import Chip, Target
from nguni_jax.platform import console, devices, gpu_check, sharding
from nguni_jax.platform.errors import UserError
from nguni_jax.training import fitting
from nguni_jax.training.ceiling import matrix_ceiling
from nguni_jax.training.step import Trainer

# Steps reach the last of these on a CPU. The first two are assumptions.
_SHARE_OF_BEST = 0.8
_SHARE_OF_PEAK = 0.3
_SHARE_OF_CEILING = 0.6


class CompiledStep(NamedTuple):
    """A run's largest step, as it would be laid out."""

    trainer: Trainer
    rows: int
    device_bytes: float
    room_bytes: float
    program: str
    best: roofline.Estimate | None
    """It is known only where the GPU compiler made the program for a target."""


def _install_advice(chip: Chip) -> str:
    return f'pip install "jax[cuda{gpu_check.newest_cuda(chip.compute_capability)}]". It needs no GPU.'


def require_real_compiler(target: Target) -> None:
    if not stand_ins.has_real_compiler(target):
        chip = target.device.chip
        remedy = f"Run {_install_advice(chip)}" if chip else "Run the command on the TPU, without --target."
        raise UserError(f"This needs the compiler for {target.name}, which is not installed. {remedy}")


def compile_step(job: Job, target: Target | None) -> CompiledStep:
    """Chooses the layout and kernels as a run on the target would, and compiles the step."""
    settings, largest = job.settings, job.curriculum.batches.largest_batch()
    if target:
        usable = settings.device_memory_gb or target.device.gigabytes * 2**30 / 1e9 * target.usable_share
        dtype = target.device.dtype if settings.dtype == "auto" else settings.dtype
        settings = settings.model_copy(update={"device_memory_gb": usable, "dtype": dtype})
    others = stand_ins.stand_ins_for(target) if target else ()
    trainer = fitting.fit_trainer(
        job.network, job.curriculum.objective, settings, largest, flops=job.flops, stand_ins=others
    )
    compiled = trainer.lower(largest).compile()
    program = compiled.as_text() or ""
    is_for_gpus = target is not None and stand_ins.has_real_compiler(target)
    return CompiledStep(
        trainer=trainer,
        rows=row_count(largest),
        device_bytes=fitting.compiled_bytes(compiled),
        room_bytes=settings.device_memory_gb * 1e9 if settings.device_memory_gb else devices.memory_bytes(),
        program=program,
        best=roofline.estimate(program, target.device, trainer.compute.dtype) if target and is_for_gpus else None,
    )


def _seconds_a_step(step: CompiledStep, flops: int, target: Target | None) -> tuple[float, str]:
    """Estimates a step's time, and says what the estimate assumes."""
    if step.best:
        basis = f"{_SHARE_OF_BEST:.0%} of that best speed"
        return step.best.seconds / _SHARE_OF_BEST, basis
    if target:
        peak = target.device.flops_a_second(step.trainer.compute.dtype)
        basis = f"{_SHARE_OF_PEAK:.0%} of a peak of {peak / 1e12:.3g} TFLOP/s in {step.trainer.compute.dtype}"
        return flops / (_SHARE_OF_PEAK * target.count * peak), basis
    basis = f"{_SHARE_OF_CEILING:.0%} of the speed of a large matrix product on this {jax.default_backend().upper()}"
    return flops / (_SHARE_OF_CEILING * matrix_ceiling(step.trainer.compute.dtype)), basis


def show_disk(job: Job, trainer: Trainer) -> None:
    """Prints the most room that the run's checkpoints take, which is while a new one is written beside the others."""
    settings, first, last = job.settings, job.record.first_step, job.record.last_step
    network = job.network if job.network.lora else Network(job.curriculum.config)
    weights = 4 * sum(shape.size for shape in network.trained(network.shapes).values())
    optimizer = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(trainer.state_shapes.optimizer))
    periodic = range(round_up(first + 1, settings.save_period), last, settings.save_period)
    saves = sorted({*periodic, *job.steps_for_curves, last})
    whole = set(saves[-settings.keep_checkpoints - 1 if settings.keep_checkpoints else 0 :])
    whole |= {step for step in saves if settings.keep_period and step % settings.keep_period == 0}
    count, light = len(whole) + settings.keeps_best, len(job.steps_for_curves - whole)
    parts = f"{count} checkpoints of {(weights + optimizer) / 1e9:.3g} GB"
    if light:
        parts += f" and {light} of {weights / 1e9:.3g} GB with weights alone"
    console.report(f"Disk: about {(count * (weights + optimizer) + light * weights) / 1e9:.3g} GB, for {parts}.")


def show(job: Job, step: CompiledStep, batch: Batch, target: Target | None) -> None:
    """Prints the layout, the memory and the hours. `batch` is a typical step's."""
    summary.show_layout(step.trainer, step.rows, f"{target.count} x {target.name}" if target else "")
    console.report(
        f"Memory: {step.device_bytes / 1e9:.3g} GB of {step.room_bytes / 1e9:.3g} on each device, of which "
        f"{fitting.fixed_bytes(step.trainer) / 1e9:.3g} is weights, gradients and optimizer state."
    )
    if target and sharding.platform(step.trainer.mesh) == "cpu":
        console.report("  That is the count for simulated CPU devices, with plain attention. Real ones will differ.")
        if target.device.chip:
            console.report(f"  For the GPU compiler's own figures, run {_install_advice(target.device.chip)}")
    else:
        console.report(f"  That is the {'GPU ' if target else ''}compiler's count for this step.")
    if step.best:
        rate = job.settings.batch_size / step.best.seconds
        console.report(f"Speed: at best {rate:,.1f} examples a second, estimated from the largest step's kernels.")
        if step.best.collective_bytes:
            exchanged = float(f"{step.best.collective_bytes / 1e9:.3g}")
            console.report(f"  Each device exchanges {exchanged:,g} GB with the others in a step.")

    flops, steps = job.step_flops(batch), job.record.last_step - job.record.step
    seconds, basis = _seconds_a_step(step, flops, target)
    hours = steps * seconds / 3600
    duration = f"about {hours:,.1f} hours" if hours >= 1 else f"under {math.ceil(60 * hours) or 1} min"
    console.report(f"Time: {duration} (an estimate), for {steps * flops:.2g} FLOP.")
    console.report(f"  It assumes {basis}, and small steps run slower.")
    console.report("  It leaves out compiling, validating, saving, and the time that devices take to exchange data.")
    if job.settings.with_ngrams:
        console.report("  It also leaves out fitting the n-gram model, which takes one core of the host.")
