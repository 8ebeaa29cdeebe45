"""Tells the user what a run is about to do."""

import jax

from nguni_jax import console
from nguni_jax.settings import Settings
from nguni_jax.training.job import Job
from nguni_jax.training.step import Trainer

_MANY_EPOCHS = 100


def show_job(job: Job, settings: Settings) -> None:
    record, examples = job.record, job.examples
    steps = record.last_step - record.first_step
    inputs, targets = examples.noise.lengths(examples.window)
    console.say(f"Model: {job.network.parameter_count:,} parameters, from {record.base_model or 'random weights'}")
    console.say(f"Noise: {examples.noise}")
    console.say(
        f"Steps: {steps:,} of {settings.batch_size:,} examples, with {inputs} input and {targets} target tokens"
    )
    trained = examples.tokens_trained(record.first_step, record.last_step)
    rows = [
        (
            name,
            f"{len(text.train):,}",
            f"{len(text.validation):,}",
            f"{share:.1%}",
            f"{trained[name] / len(text.train):,.2f}",
        )
        for (name, text), share in zip(examples.streams.items(), examples.shares, strict=True)
    ]
    console.show_table(("language", "tokens", "held out", "share", "epochs"), rows)
    for name, text in examples.streams.items():
        if len(text.validation) < 2:
            console.warn(f"The corpus for {name} has too few lines or records to hold any out for validation.")
    if (epochs := steps * settings.batch_size / examples.per_epoch) > _MANY_EPOCHS:
        console.warn(f"The run passes over this corpus {epochs:,.0f} times, and will learn it by heart. Set EPOCHS.")
    if 0 < steps <= settings.warmup_steps:
        console.warn(f"The run ends inside its {settings.warmup_steps:,} WARMUP_STEPS, before reaching LEARNING_RATE.")


def show_layout(trainer: Trainer, batch_size: int) -> None:
    details = [
        f"{trainer.mesh.size} x {jax.devices()[0].device_kind}",
        *(["fully sharded" if trainer.mesh.shape["fsdp"] > 1 else "data-parallel"] if trainer.mesh.size > 1 else []),
        trainer.compute.dtype,
        f"{trainer.microbatches} x {trainer.rows_per_device(batch_size)} rows a device each step",
        f"rematerialisation {trainer.compute.remat}",
        *(["cuDNN attention"] if trainer.compute.fused_attention else []),
    ]
    console.say(f"Devices: {', '.join(details)}")
