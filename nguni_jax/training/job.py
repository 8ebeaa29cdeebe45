"""Works out what a run's settings ask for: the model, what it learns from, and the steps."""

import dataclasses
import importlib.metadata
from pathlib import Path

import numpy as np
import pydantic

from nguni_jax import __version__, console, devices, registry
from nguni_jax.buckets import as_path
from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import EarlyStopping, NamedArrays, RunRecord, StoredModel
from nguni_jax.data.corpus import Corpus
from nguni_jax.data.task import Task
from nguni_jax.data.vocabularies import ByteVocabulary, Vocabulary
from nguni_jax.errors import UserError, suggestion
from nguni_jax.gin_files import describe_invalid
from nguni_jax.models.network import ModelConfig, Network
from nguni_jax.models.t5 import T5Config
from nguni_jax.models.xlmr import INITIAL_DEVIATION, XlmrConfig
from nguni_jax.settings import Settings
from nguni_jax.training import resuming
from nguni_jax.training.adaptation import Adaptation
from nguni_jax.training.curriculum import Curriculum, Validation
from nguni_jax.training.embedding_rows import EmbeddingRows
from nguni_jax.training.finetuning import FineTuning
from nguni_jax.training.text_finetuning import TextFineTuning


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    curriculum: Curriculum
    vocabulary: Vocabulary
    rows: EmbeddingRows | None
    network: Network
    """As it is trained: with only `rows` of the embedding, if they are set."""
    resume_from: Path | None
    """This run's newest checkpoint."""
    initial: StoredModel | None
    """The pretrained weights to start from, if the run is new and not from scratch."""
    earlier_runs: tuple[RunRecord, ...]
    record: RunRecord
    """This run, as it stands at the start."""

    def history(
        self, step: int, validation_step: int | None, validation: Validation, stopping: EarlyStopping | None
    ) -> list[RunRecord]:
        """What a checkpoint at `step` says of its making."""
        update = self.curriculum.record(self.record.first_step, step, validation)
        update |= {"step": step, "validation_step": validation_step, "early_stopping": stopping}
        return [*self.earlier_runs, self.record.model_copy(update=update)]

    def initial_weights(self, initial: StoredModel, seed: int) -> NamedArrays:
        """With a new head, as Transformers would draw it, unless the model already has the one wanted."""
        old, new = initial.config, self.curriculum.config
        if not isinstance(old, XlmrConfig) or not isinstance(new, XlmrConfig):
            yield from initial.read_weights()
            return
        if (old.head, sorted(old.labels)) == (new.head, sorted(new.labels)):
            order = [old.labels.index(label) for label in new.labels]
            yield from (
                (name, x[..., order] if name.startswith("head/out/") else x) for name, x in initial.read_weights()
            )
            return
        if old.labels:
            console.say(f"The labels of {initial.name} are not the task's, so its head is replaced with a new one.")
        yield from ((name, array) for name, array in initial.read_weights() if not name.startswith("head/"))
        random = np.random.default_rng(seed)
        for name, shape in self.network.shapes.items():
            if name.startswith("head/"):
                deviation = INITIAL_DEVIATION * name.endswith("kernel")
                yield name, random.normal(name.endswith("scale"), deviation, shape.shape).astype(np.float32)


def plan_job(settings: Settings, folder: Path, opened: StoredModel | None = None) -> Job:
    """A restart takes all it needs from its own checkpoint, and never opens the initial one again.

    `opened` is the initial checkpoint, if the caller has it at hand.
    """
    data = (
        None if registry.needs_seqio(settings, settings.mixture_or_task_name) else registry.find_training_data(settings)
    )
    resume_from = next(reversed(native.checkpoints_in(folder).values()), None)
    source = native.open_checkpoint(resume_from) if resume_from else opened or _initial_model(settings)
    previous = source.history[-1] if source and resume_from else None
    config = source.config if source else _architecture(settings)
    vocabulary = source.vocabulary if source else ByteVocabulary()
    if vocabulary.size > config.vocab_size:
        raise UserError(
            f"The tokenizer has {vocabulary.size} ids, but the model has only {config.vocab_size} embeddings."
        )
    recipe = _resolved_recipe(settings, config, data)
    if previous and resume_from:
        resuming.require_same_recipe(previous, recipe, settings.dtype, resume_from)

    curriculum: Curriculum
    if data is None:
        from nguni_jax.training.seqio_training import SeqioTraining  # Only such a run waits for TensorFlow.

        curriculum = SeqioTraining(settings, config, vocabulary, previous)
    elif isinstance(data, Corpus):
        known_noise = source.noise if source else None
        curriculum = Adaptation(settings, data, config, vocabulary, known_noise=known_noise, previous=previous)
    elif data[0].kind == "text_to_text":
        curriculum = TextFineTuning(settings, data, config, vocabulary)
    else:
        curriculum = FineTuning(settings, data[0], config, vocabulary)
    optimizer_step = source.step if source and source.read_adafactor and settings.keep_optimizer_state else 0
    if not previous and settings.adafactor_step_offset > optimizer_step:
        raise UserError(f"ADAFACTOR_STEP_OFFSET is past the optimizer's first step, which is {optimizer_step:,}.")
    rows = None if curriculum.embedding_rows is None else EmbeddingRows(curriculum.embedding_rows)

    initial = None if previous or settings.from_scratch else source
    first_step = previous.first_step if previous else initial.step if initial else 0
    record = RunRecord(
        base_model=initial.name if initial else None,
        base_revision=initial.revision if initial else None,
        recipe=recipe,
        dtypes=[devices.resolve_dtype(settings.dtype)],
        first_step=first_step,
        step=first_step,
        last_step=settings.last_step(first_step, lambda: curriculum.batches.per_epoch),
        software=f"nguni-jax {__version__} and JAX {importlib.metadata.version('jax')}",
        **curriculum.record(first_step, first_step, {}),
    )
    return Job(
        curriculum=curriculum,
        vocabulary=vocabulary,
        rows=rows,
        network=Network(dataclasses.replace(curriculum.config, vocab_size=rows.size) if rows else curriculum.config),
        resume_from=resume_from,
        initial=initial,
        earlier_runs=source.history[:-1] if source and previous else initial.history if initial else (),
        record=resuming.continued(previous, record, resume_from) if previous and resume_from else record,
    )


def _initial_model(settings: Settings) -> StoredModel | None:
    if not settings.initial_checkpoint_path:
        return None
    model = open_model(settings.initial_checkpoint_path)
    if unlike := [name for name, value in settings.architecture.items() if getattr(model.config, name, None) != value]:
        console.warn(f"The model's shape comes from {model.name}, so network.T5Config's {', '.join(unlike)} go unused.")
    return model


def _resolved_recipe(settings: Settings, config: ModelConfig, data: Corpus | list[Task] | None) -> dict[str, object]:
    """With values in place of spellings, so that a restart compares what was meant."""
    path = settings.initial_checkpoint_path
    shape = {} if path else {f"network.T5Config.{name}": value for name, value in settings.architecture.items()}
    return settings.recipe() | {
        "INITIAL_CHECKPOINT_PATH": path and str(as_path(path)),
        "SAMPLING_ALPHA": data.alpha if isinstance(data, Corpus) else None,
        "DROPOUT_RATE": settings.dropout_for(config.dropout_rate),
        **({"EVAL_PERIOD": settings.eval_period} if settings.early_stopping_patience else {}),
        **shape,
    }


def _architecture(settings: Settings) -> T5Config:
    if not settings.architecture:
        raise UserError(
            "There is no model. Set INITIAL_CHECKPOINT_PATH, or add a shape, as in --gin_file=byt5/small.gin."
        )
    known = [field.name for field in dataclasses.fields(T5Config)]
    for name in settings.architecture.keys() - known:
        raise UserError(f"network.T5Config has no setting {name}.{suggestion(name, known)}")
    try:
        return pydantic.TypeAdapter(T5Config).validate_python(settings.architecture)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error, prefix="network.T5Config.")) from error
