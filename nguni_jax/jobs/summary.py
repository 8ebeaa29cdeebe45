"""Tells the user what a run is about to do."""

import jax

from nguni_jax.jobs.job import Job
from nguni_jax.methods.method import Validation
from nguni_jax.models.network import Network
from nguni_jax.platform import console, hosts
from nguni_jax.training.step import Trainer


def show_job(job: Job) -> None:
    settings, record, count = job.settings, job.record, Network(job.curriculum.config).parameter_count
    steps = record.last_step - record.first_step
    console.say(f"Model: {count:,} parameters, from {record.base_model or 'random weights'}")
    if lora := job.network.lora:
        trained = sum(shape.size for shape in job.network.trained(job.network.shapes).values())
        console.say(f"LoRA: rank {lora.rank} and alpha {lora.alpha:g}, which trains {trained:,} parameters")
    if job.initial and job.initial.ngrams:
        console.say(f"The run takes the network of {job.initial.name}, and not its n-gram model.")
    if job.initial and job.initial.config.averages_pieces and not job.curriculum.config.averages_pieces:
        console.say(f"{job.initial.name} averaged each word's pieces, and without AVERAGE_PIECES this run does not.")
    job.curriculum.data.show(record.first_step, record.last_step)
    for text, unknown in job.curriculum.data.unknown_shares.items():
        if unknown.share:
            console.say(f"{unknown.describe(text)}.")
    if screening := job.curriculum.data.screening:
        screening.show()
    elif record.texts:
        console.warn("DROP_TEST_OVERLAP is False for this run, so any test text in the corpus is trained on.")
    factors = f" in {settings.schedule_factors!r}" * bool(settings.schedule_factors)
    console.say(f"Optimizer: {settings.optimizer}, at a rate of {settings.learning_rate:g}{factors}")
    if record.task and settings.eval_period and not job.curriculum.validator.tasks:
        console.say(f"{record.task.name} has no validation split, so nothing is scored during training.")
    if (patience := settings.early_stopping_patience) and settings.eval_period and job.curriculum.validator.tasks:
        when = "a validation brings" if patience == 1 else f"{patience} validations in a row bring"
        gain = f"higher {job.curriculum.validator.metric}" if job.curriculum.validator.metric else "lower loss"
        console.say(f"The run keeps its best weights, and stops early when {when} no {gain}.")
    elif settings.select_by:
        console.say(f"The run keeps the weights with the best validation {job.curriculum.validator.metric or 'loss'}.")
    if settings.use_seqio and job.initial and not record.first_step and steps >= 1_000_000:
        console.warn(
            f"{job.initial.name} is at step 0, where T5X's public checkpoints are at 1,000,000, so this run takes all "
            f"{steps:,} steps. If you meant fewer, lower TRAIN_STEPS."
        )
    if 0 < steps <= settings.warmup_steps and not settings.schedule_factors:
        console.warn(f"The run ends inside its {settings.warmup_steps:,} WARMUP_STEPS, before reaching LEARNING_RATE.")


def show_layout(trainer: Trainer, rows: int, device: str = "") -> None:
    kernel = trainer.compute.attention_kernel
    ways = {"data": "data-parallel", "fsdp": "fully sharded", "tensor": "tensor-parallel"}
    details = [
        device
        or f"{trainer.mesh.size} x {jax.devices()[0].device_kind}" + f" on {hosts.count()} hosts" * (hosts.count() > 1),
        *(f"{ways[axis]} {size} ways" for axis, size in trainer.mesh.shape.items() if size > 1),
        trainer.compute.dtype,
        f"{trainer.microbatches} x {trainer.rows_per_device(rows)} rows a device each step",
        f"rematerialisation {trainer.compute.remat}",
        *(["layers unrolled"] if trainer.compute.unrolled else []),
        f"{kernel.name if kernel else 'plain'} attention",
    ]
    console.say(f"Devices: {', '.join(details)}")


def show_validation(step: int, results: Validation, mixture: str) -> None:
    parts = []
    for task, metrics in results.items():
        language = task.removeprefix(mixture.removesuffix("*")).lstrip("_")
        parts.append(f"{language} {metrics['loss']:.3f}".strip())
        parts += [f"{name} {value:.2f}" for name, value in metrics.items() if name != "loss"]
    console.say(f"step {step:,}  validation loss  {'  '.join(parts)}")
