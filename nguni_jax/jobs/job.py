"""Works out what a run's settings ask for: the model, what it learns from, and the steps."""

import dataclasses
import functools
import importlib.metadata
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from nguni_jax import __version__
from nguni_jax.adapters.all_weights import Adapter
from nguni_jax.adapters.embedding_rows import EmbeddingRows
from nguni_jax.adapters.low_rank import LowRankAdapter
from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.generation_config import Generation, stop_ids
from nguni_jax.checkpoints.history import EarlyStopping, RunRecord
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.compat.t5x import shapes
from nguni_jax.compat.t5x.names import SHAPE_BINDING
from nguni_jax.config import registry, usage
from nguni_jax.config.settings import Settings
from nguni_jax.config.usage import WEIGHTS
from nguni_jax.data.batches import Batch
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.task import Task
from nguni_jax.data.vocabularies import ByteVocabulary, Vocabulary
from nguni_jax.jobs import resuming
from nguni_jax.jobs.fewer_layers import with_first_layers
from nguni_jax.jobs.new_head import with_head_for
from nguni_jax.jobs.new_languages import with_new_languages
from nguni_jax.methods.choosing import curriculum_for
from nguni_jax.methods.method import Curriculum, Start, Validation
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import NamedArrays
from nguni_jax.models.network import Lora, Network
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.platform import console, devices, sharding
from nguni_jax.platform.buckets import as_path
from nguni_jax.platform.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    settings: Settings
    """The user's, with what they leave open settled for this run."""
    curriculum: Curriculum
    vocabulary: Vocabulary
    generation: Generation
    adapter: Adapter
    resume_from: Path | None
    """This run's newest checkpoint."""
    initial: StoredModel | None
    """The pretrained weights to start from, if the run is new and not from scratch."""
    earlier_runs: tuple[RunRecord, ...]
    record: RunRecord
    """This run, as it stands at the start."""

    @property
    def network(self) -> Network:
        """The model as it is trained, which the adapter may have narrowed or added to."""
        return self.adapter.network

    def step_flops(self, batch: Batch) -> int:
        return round(self.adapter.share_of_flops * self.curriculum.objective.work(self.curriculum.config, batch).flops)

    @property
    def flops(self) -> int:
        """The rough arithmetic of the whole run."""
        steps = self.record.last_step - self.record.first_step
        return steps * self.step_flops(self.curriculum.batches.largest_batch())

    @functools.cached_property
    def steps_for_curves(self) -> set[int]:
        """The steps whose weights KEEP_WEIGHTS keeps, which end equal parts of the run."""
        first, steps, count = (
            self.record.first_step,
            self.record.last_step - self.record.first_step,
            self.settings.keep_weights or 0,
        )
        return {first + math.ceil(steps * part / count) for part in range(1, count + 1)}

    def history(
        self, step: int, validation_step: int | None, validation: Validation, stopping: EarlyStopping | None
    ) -> list[RunRecord]:
        """Gives what a checkpoint at `step` says of its making."""
        update = self.curriculum.data.record(self.record.first_step, step, validation)
        run = self.record.model_copy(
            update=update | {"step": step, "validation_step": validation_step, "early_stopping": stopping}
        )
        if run.task:
            run.task.collapsed = self.curriculum.validator.collapsed
        return [*self.earlier_runs, run]

    def result(self, weights: Mapping[str, Any], history: list[RunRecord], ngrams: NgramModel | None) -> StoredModel:
        """Gives the model that a checkpoint of these weights would open as, held in the host's memory."""
        on_host = {name: sharding.to_host(x) if isinstance(x, jax.Array) else x for name, x in weights.items()}
        return StoredModel(
            name=f"the model of step {history[-1].step:,}",
            config=self.curriculum.config,
            vocabulary=self.vocabulary,
            generation=self.generation,
            noise=history[-1].noise,
            step=history[-1].step,
            history=tuple(history),
            open_weights=lambda: iter(on_host.items()),
            ngrams=ngrams,
        )

    def initial_weights(self, initial: StoredModel, seed: int) -> NamedArrays:
        """Gives the weights to start from, as the adapter trains them."""
        return self.adapter.starting_weights(with_head_for(self.curriculum.config, initial, seed), seed)


def plan_job(settings: Settings, folder: Path, opened: StoredModel | None = None) -> Job:
    """Plans a run. A restart takes all it needs from its own checkpoint, except under LoRA the frozen weights.

    `opened` is the initial checkpoint, if the caller has it at hand.
    """
    data = (
        None if registry.needs_seqio(settings, settings.mixture_or_task_name) else registry.find_training_data(settings)
    )
    resume_from = next(reversed(native.checkpoints_in(folder).values()), None)
    source = native.open_checkpoint(resume_from) if resume_from else opened or _initial_model(settings)
    previous = source.history[-1] if source and resume_from else None
    if source and settings.new_languages and not previous:
        source = with_new_languages(source, settings.new_languages)
    if source and settings.keep_layers and not previous:
        source = with_first_layers(source, settings.keep_layers)
    config = source.config if source else shapes.config_from_bindings(settings.architecture)
    vocabulary = source.vocabulary if source else ByteVocabulary()
    if not vocabulary.fits(config.vocab_size):
        raise UserError(
            f"The tokenizer has {vocabulary.size} ids, but the model has only {config.vocab_size} embeddings."
        )
    generation = source.generation if source else {}
    if vocabulary.special.end not in (stops := stop_ids(vocabulary, generation)):
        raise UserError(
            f"The tokenizer ends a text with id {vocabulary.special.end}, but the model stops at {stops[0]}, so it "
            "would never learn to stop. Make its eos_token and its eos_token_id agree."
        )
    if previous and resume_from:
        settings = resuming.settings_to_resume(settings, previous, folder)
        resuming.require_same_recipe(previous, _resolved_recipe(settings, config, data), settings.dtype, resume_from)

    if not previous:
        _require_usable(settings, data)
    noise = source.noise if source else None
    start = Start(
        settings=settings,
        config=config,
        vocabulary=vocabulary,
        generation=generation,
        noise=noise,
        previous=previous,
        ngrams=source.ngrams if source and previous else None,
    )
    curriculum = curriculum_for(start, data)
    initial = None if previous or settings.from_scratch else source
    first_step = previous.first_step if previous else initial.step if initial else 0
    last_step = settings.last_step(first_step, lambda: curriculum.batches.per_epoch)
    if not previous:
        for text, unknown in curriculum.data.unknown_shares.items():
            unknown.require_within(settings.max_unknown_share, text)
        settings = _settled(settings, curriculum, initial, steps=last_step - first_step)
    settings = _without_unused(settings)
    record = RunRecord(
        base_model=initial.name if initial else None,
        base_revision=initial.revision if initial else None,
        recipe=_resolved_recipe(settings, config, data),
        dtypes=[devices.resolve_dtype(settings.dtype)],
        first_step=first_step,
        step=first_step,
        last_step=last_step,
        software=f"nguni-jax {__version__} and JAX {importlib.metadata.version('jax')}",
        **curriculum.data.record(first_step, first_step, {}),
    )
    return Job(
        settings=settings,
        curriculum=curriculum,
        vocabulary=vocabulary,
        generation=generation if curriculum.generation is None else curriculum.generation,
        adapter=_adapter(settings, curriculum, source),
        resume_from=resume_from,
        initial=initial,
        earlier_runs=source.history[:-1] if source and previous else initial.history if initial else (),
        record=resuming.continued(previous, record, resume_from) if previous and resume_from else record,
    )


def _require_usable(settings: Settings, data: Corpus | list[Task] | None) -> None:
    if settings.lora_rank and (settings.from_scratch or not settings.initial_checkpoint_path):
        raise UserError("LORA_RANK needs pretrained weights to add to. Set INITIAL_CHECKPOINT_PATH, or remove it.")
    if settings.new_languages and (settings.lora_rank or not settings.initial_checkpoint_path):
        raise UserError(
            "NEW_LANGUAGES needs a pretrained model whose embedding trains, which under LORA_RANK it does not."
        )
    if settings.keep_layers and (settings.lora_rank or not settings.initial_checkpoint_path):
        raise UserError("KEEP_LAYERS needs a pretrained model that trains in full, with no LORA_RANK. Set it to None.")
    choosers = {
        "SELECT_BY": settings.select_by,
        "EARLY_STOPPING_PATIENCE": settings.early_stopping_patience and settings.eval_period,
        "WITH_NGRAMS": settings.with_ngrams and settings.eval_period,
    }
    for chooser, chooses in choosers.items():
        if chooses and isinstance(data, list):
            registry.require_own_validation(data, settings.own_tasks, chooser)
    if settings.sampling_alpha is not None and isinstance(data, list) and len(data) == 1:
        raise UserError("SAMPLING_ALPHA would have no effect here. It is used only for several tasks or languages.")


def _lora(settings: Settings) -> Lora | None:
    rank = settings.lora_rank
    return Lora(rank, settings.lora_alpha or 2.0 * rank) if rank else None


def _adapter(settings: Settings, curriculum: Curriculum, source: StoredModel | None) -> Adapter:
    config = curriculum.config
    if (lora := _lora(settings)) and source:
        if not config.labels and config.head != source.config.head:
            raise UserError(f"{source.name} has no trained head for this, and LoRA would leave a new one untrained.")
        return LowRankAdapter(config, lora, source)
    rows = curriculum.data.embedding_rows
    return Adapter(Network(config)) if rows is None else EmbeddingRows(config, rows)


def _settled(settings: Settings, curriculum: Curriculum, initial: StoredModel | None, steps: int) -> Settings:
    """Fits a preset's values to a new run, and refuses those of the user's that its model or data rule out."""
    fitted: dict[str, object] = {}
    if not settings.schedule_factors:  # T5X's schedules count from the start of pretraining, and not of this run.
        fitted["warmup_steps"] = min(settings.warmup_steps, steps // 2)
    if curriculum.data.screening:
        fitted["drop_test_overlap"] = True

    def rule_out(name: str, value: object, reason: str) -> None:
        if name in settings.model_fields_set:
            raise UserError(f"{name.upper()} cannot be honoured, since {reason}. Set it to {value}.")
        fitted[name] = value

    if settings.keeps_best and not (settings.eval_period and curriculum.validator.tasks):
        for name in "early_stopping_patience", "select_by":
            if getattr(settings, name):
                rule_out(name, None, "the run has no validation, which takes EVAL_PERIOD and a split or HOLD_OUT")
        console.say("With no validation the run cannot stop early, and keeps its last weights.")
    has_state = initial is not None and initial.read_adafactor is not None and settings.optimizer == "t5x_adafactor"
    if settings.keep_optimizer_state and settings.lora_rank:
        rule_out("keep_optimizer_state", False, "LoRA trains other weights than the initial checkpoint did")
    elif settings.keep_optimizer_state and not has_state:
        reason = "this run and its initial checkpoint do not both use T5X's Adafactor"
        rule_out("keep_optimizer_state", False, reason)
        if initial:
            console.say(f"The optimizer starts afresh, since {reason}.")
    settings = settings.with_presets(fitted)
    optimizer_step = initial.step if initial and settings.keep_optimizer_state else 0
    if settings.adafactor_step_offset > optimizer_step:
        raise UserError(f"ADAFACTOR_STEP_OFFSET is past the optimizer's first step, which is {optimizer_step:,}.")
    return settings


def _without_unused(settings: Settings) -> Settings:
    """Clears a preset's values that the run does not use, so that its config.gin holds only what applied."""
    run = usage.Run.of(registry.run_kind(settings, settings.mixture_or_task_name), settings)
    cleared = {name: mark.idle_values[0] for name, mark in usage.unused(Settings, run).items()}
    return settings.with_presets(cleared | ({"architecture": {}} if settings.initial_checkpoint_path else {}))


def _initial_model(settings: Settings) -> StoredModel | None:
    if not settings.initial_checkpoint_path:
        return None
    model = open_model(settings.initial_checkpoint_path)
    shapes.require_same_shape(settings, model)
    return model


def _resolved_recipe(settings: Settings, config: ModelConfig, data: Corpus | list[Task] | None) -> dict[str, object]:
    """Gives the recipe with values in place of spellings, so that a restart compares what was meant."""
    path = settings.initial_checkpoint_path
    shape = {} if path else {f"{SHAPE_BINDING}.{name}": value for name, value in settings.architecture.items()}
    return settings.deciding(WEIGHTS) | {
        "INITIAL_CHECKPOINT_PATH": path and str(as_path(path)),
        "SAMPLING_ALPHA": data.alpha
        if isinstance(data, Corpus)
        else settings.sampling_alpha
        if data and data[1:]
        else None,
        "LORA_ALPHA": lora.alpha if (lora := _lora(settings)) else None,
        "DROPOUT_RATE": settings.dropout_for(config.dropout_rate),
        **({"EVAL_PERIOD": settings.eval_period} if settings.keeps_best else {}),
        **shape,
    }
