"""Shows what a run would do, as worked out by the run's own code: its recipe, examples and costs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nguni_jax.config.settings import Settings, recipe_defaults
from nguni_jax.data.batches import Batch, row_count
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.vocabularies import ByteVocabulary, Vocabulary
from nguni_jax.jobs import summary
from nguni_jax.jobs.job import Job, plan_job
from nguni_jax.jobs.run_folder import require_ours
from nguni_jax.models import architectures
from nguni_jax.plan import costs
from nguni_jax.plan.targets import Target
from nguni_jax.platform import console, devices
from nguni_jax.platform.buckets import as_path
from nguni_jax.platform.storage import replace_text

_EXAMPLES = 2
_SHOWN_CHARACTERS = 400


def _show_recipe(job: Job) -> None:
    defaults = recipe_defaults()
    always = ["OPTIMIZER", "WARMUP_STEPS", "MAX_GRADIENT_NORM", "RANDOM_SEED"]
    if not job.record.recipe["SCHEDULE_FACTORS"]:
        always.append("SCHEDULE")
    console.report("\nRecipe", style="bold")
    for name, value in job.record.recipe.items():
        if name in always or value != defaults.get(name):
            console.report(f"  {name} = {value!r}")
    console.report(f"  TRAIN_STEPS = {job.record.last_step}  # From step {job.record.first_step}.")


def _readable(ids: np.ndarray, vocabulary: Vocabulary, noise: NoiseScheme | None) -> str:
    """Decodes ids for display, with the sentinels numbered <1>, <2> and so on."""
    names = {vocabulary.special.end: "</s>"}
    if noise:
        names |= {noise.first_sentinel + n * noise.sentinel_step: f"<{n + 1}>" for n in range(noise.sentinel_count)}
    runs = itertools.groupby(ids.tolist(), names.__contains__)
    return "".join(
        "".join(map(names.__getitem__, run)) if is_named else vocabulary.decode(run) for is_named, run in runs
    )


def _example(job: Job, batch: Batch, row: int) -> Iterator[tuple[str, str]]:
    """Yields the name and the text of each side of the first example that a row holds."""

    def first(tokens: str, segments: str) -> np.ndarray:
        return batch[tokens][row][batch[segments][row] == 1] if segments in batch else batch[tokens][row]

    vocabulary, config = job.vocabulary, job.curriculum.config
    if "tokens" not in batch:
        sides = (
            first("encoder_input_tokens", "encoder_segment_ids"),
            first("decoder_target_tokens", "decoder_segment_ids"),
        )
        # A task of the user's may corrupt spans too. No text has the byte 255, which is Google's first sentinel.
        has_sentinels = isinstance(vocabulary, ByteVocabulary) and 258 in sides[1]
        usual_scheme = architectures.of(config).noise_scheme
        noise = job.record.noise or (usual_scheme(vocabulary, None) if has_sentinels and usual_scheme else None)
        yield from zip(("inputs", "targets"), (_readable(ids, vocabulary, noise) for ids in sides), strict=True)
        return
    tokens, rows = first("tokens", "segments"), job.curriculum.data.embedding_rows
    yield "inputs", vocabulary.spell(tokens if rows is None else rows[tokens])
    if "picks" not in batch:
        return
    labels = batch["labels"][row][(batch["picks"][row] < len(tokens)) & (batch["weights"][row] > 0)]
    if config.writes_text:
        yield "targets", vocabulary.spell(labels)
    elif config.labels:
        yield "targets", " ".join(config.labels[label] for label in labels)
    else:
        yield "targets", " ".join(vocabulary.spell([label]) for label in labels)


def _show_examples(job: Job, batch: Batch) -> None:
    console.report("\nExamples from the first step", style="bold")
    for row in np.unique(np.linspace(0, row_count(batch) - 1, _EXAMPLES).astype(int)):
        for side, text in _example(job, batch, row):
            if text:
                ellipsis = " ..." if len(text) > _SHOWN_CHARACTERS else ""
                console.report(f"  {side:8}{text[:_SHOWN_CHARACTERS]!r}{ellipsis}")


def preview(settings: Settings, target: Target | None, hlo_file: Path | None = None) -> None:
    """Prints the plan. It writes only to `hlo_file` and to the caches, which the run then finds filled."""
    if hlo_file and target:
        costs.require_real_compiler(target)
    require_ours(as_path(settings.model_dir))
    job = plan_job(settings, as_path(settings.model_dir))
    summary.show_job(job)
    if job.resume_from:
        console.report(f"It {'is complete' if job.record.is_finished else 'resumes'} at {job.resume_from}.")
    _show_recipe(job)
    data_step = job.record.first_step if job.curriculum.data.continues_initial_run else 0
    batch = job.curriculum.batches.training_batch(data_step)
    _show_examples(job, batch)
    devices.keep_compiled_programs()
    console.report("\nCost", style="bold")
    step = costs.compile_step(job, target)
    costs.show(job, step, batch, target)
    costs.show_disk(job, step.trainer)
    if hlo_file:
        replace_text(hlo_file, step.program)
        console.report(f"Wrote the compiled step to {hlo_file}.")
