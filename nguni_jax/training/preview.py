"""What a run would do, worked out by the run's own code: its recipe, examples, memory and hours."""

import itertools
import math
from collections.abc import Iterator

import jax
import numpy as np

from nguni_jax import console, devices
from nguni_jax.buckets import as_path
from nguni_jax.data.batches import Batch, row_count
from nguni_jax.data.noise import NoiseScheme, noise_scheme
from nguni_jax.data.vocabularies import EOS_ID, ByteVocabulary, PieceVocabulary, Vocabulary
from nguni_jax.models.xlmr import XlmrConfig
from nguni_jax.settings import Recipe, Settings
from nguni_jax.training import fitting, summary
from nguni_jax.training.job import Job, plan_job
from nguni_jax.training.run_folder import require_ours
from nguni_jax.training.targets import Target

_SHARE_OF_PEAK = 0.4
_SHARE_OF_CEILING = 0.6
_EXAMPLES = 2
_SHOWN_CHARACTERS = 400


def _show_recipe(job: Job) -> None:
    defaults = Recipe.defaults()
    always = (
        "OPTIMIZER",
        "WARMUP_STEPS",
        "MAX_GRADIENT_NORM",
        "RANDOM_SEED",
        *["SCHEDULE"] * (not job.record.recipe["SCHEDULE_FACTORS"]),
    )
    console.report("\nRecipe", style="bold")
    for name, value in job.record.recipe.items():
        if name in always or value != defaults.get(name):
            console.report(f"  {name} = {value!r}")
    console.report(f"  TRAIN_STEPS = {job.record.last_step}  # From step {job.record.first_step}.")


def _readable(ids: np.ndarray, vocabulary: Vocabulary, noise: NoiseScheme | None) -> str:
    """Sentinels are numbered <1>, <2> and so on."""
    names = {EOS_ID: "</s>"}
    if noise:
        names |= {noise.first_sentinel + n * noise.sentinel_step: f"<{n + 1}>" for n in range(noise.sentinel_count)}
    runs = itertools.groupby(ids.tolist(), names.__contains__)
    return "".join(
        "".join(map(names.__getitem__, run)) if is_named else vocabulary.decode(run) for is_named, run in runs
    )


def _example(job: Job, batch: Batch, row: int) -> Iterator[tuple[str, str]]:
    """The first that a row holds."""

    def first(tokens: str, segments: str) -> np.ndarray:
        return batch[tokens][row][batch[segments][row] == 1] if segments in batch else batch[tokens][row]

    vocabulary, config = job.vocabulary, job.curriculum.config
    if not isinstance(config, XlmrConfig):
        sides = (
            first("encoder_input_tokens", "encoder_segment_ids"),
            first("decoder_target_tokens", "decoder_segment_ids"),
        )
        # A task of the user's may corrupt spans too. No text has the byte 255, which is Google's first sentinel.
        has_sentinels = isinstance(vocabulary, ByteVocabulary) and 258 in sides[1]
        noise = job.record.noise or (noise_scheme(vocabulary) if has_sentinels else None)
        yield from zip(("inputs", "targets"), (_readable(ids, vocabulary, noise) for ids in sides), strict=True)
        return
    assert isinstance(vocabulary, PieceVocabulary)
    tokens, rows = first("tokens", "segments"), job.curriculum.embedding_rows
    yield "inputs", "".join(vocabulary.pieces(tokens if rows is None else rows[tokens])).replace("▁", " ")
    labels = batch["labels"][row][(batch["picks"][row] < len(tokens)) & (batch["weights"][row] > 0)]
    yield (
        "targets",
        " ".join([config.labels[label] for label in labels] if config.labels else vocabulary.pieces(labels)),
    )


def _show_examples(job: Job, batch: Batch) -> None:
    console.report("\nExamples from the first step", style="bold")
    for row in np.unique(np.linspace(0, row_count(batch) - 1, _EXAMPLES).astype(int)):
        for side, text in _example(job, batch, row):
            if text:
                console.report(f"  {side:8}{text[:_SHOWN_CHARACTERS]!r}{' ...' * (len(text) > _SHOWN_CHARACTERS)}")


def _show_costs(job: Job, settings: Settings, batch: Batch, target: Target | None) -> None:
    if target:
        usable = settings.device_memory_gb or target.device.gigabytes * 2**30 / 1e9 * target.usable_share
        dtype = target.device.dtype if settings.dtype == "auto" else settings.dtype
        settings = settings.model_copy(update={"device_memory_gb": usable, "dtype": dtype})
    console.report("\nCost", style="bold")
    largest, objective = job.curriculum.batches.largest_batch(), job.curriculum.objective
    trainer = fitting.fit_trainer(job.network, objective, settings, largest, as_accelerator=target is not None)
    summary.show_layout(trainer, row_count(largest), f"{target.count} x {target.name}" if target else "")
    room = settings.device_memory_gb or devices.memory_bytes() / 1e9
    console.report(
        f"Memory: {fitting.step_bytes(trainer, largest) / 1e9:.3g} GB of {room:.3g} on each device, of which "
        f"{fitting.fixed_bytes(trainer) / 1e9:.3g} is weights, gradients and optimizer state."
    )
    where = "simulated CPU devices. Real ones will differ" if target else "this step"
    console.report(f"  That is the compiler's count for {where}.")

    flops = objective.work(job.curriculum.config, batch).flops * (job.record.last_step - job.record.step)
    if target:
        speed = _SHARE_OF_PEAK * target.count * target.device.teraflops * 1e12
        basis = f"{_SHARE_OF_PEAK:.0%} of the data sheet's {target.device.teraflops:g} TFLOP/s in {target.device.dtype}"
    else:
        speed = _SHARE_OF_CEILING * devices.matrix_ceiling(trainer.compute.dtype)
        basis = (
            f"{_SHARE_OF_CEILING:.0%} of the speed of a large matrix product on this {jax.default_backend().upper()}"
        )
    hours = flops / speed / 3600
    duration = f"about {hours:,.1f} hours" if hours >= 1 else f"under {math.ceil(60 * hours) or 1} min"
    console.report(f"Time: {duration}, for {flops:.2g} FLOP.")
    console.report(f"  That assumes {basis}, and leaves out compiling, validating and saving. Small steps run slower.")


def preview(settings: Settings, target: Target | None) -> None:
    """It writes only to the caches, which the run then finds filled."""
    require_ours(as_path(settings.model_dir))
    job = plan_job(settings, as_path(settings.model_dir))
    summary.show_job(job, settings)
    if job.resume_from:
        console.report(f"It {'is complete' if job.record.is_finished else 'resumes'} at {job.resume_from}.")
    _show_recipe(job)
    batch = job.curriculum.batches.training_batch(job.record.first_step * job.curriculum.continues_initial_run)
    _show_examples(job, batch)
    devices.keep_compiled_programs()
    _show_costs(job, settings, batch, target)
