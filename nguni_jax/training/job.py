"""Works out what a run's settings ask for: the model, the examples, the objective and the steps."""

import dataclasses
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path

import pydantic

from nguni_jax import __version__, console, devices, registry
from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.stored import RunRecord, StoredModel, TextRecord
from nguni_jax.data.corpus import Corpus
from nguni_jax.data.denoising import DenoisingExamples
from nguni_jax.data.noise import NoiseScheme, noise_scheme
from nguni_jax.data.vocabularies import ByteVocabulary, Vocabulary
from nguni_jax.errors import UserError, suggestion
from nguni_jax.gin_files import describe_invalid
from nguni_jax.models.network import Network
from nguni_jax.models.t5 import T5Config
from nguni_jax.settings import Settings
from nguni_jax.training import resuming
from nguni_jax.training.objectives import Objective, TextToText


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    network: Network
    vocabulary: Vocabulary
    examples: DenoisingExamples
    objective: Objective
    resume_from: Path | None
    """This run's newest checkpoint."""
    initial: StoredModel | None
    """The pretrained weights to start from, if the run is new and not from scratch."""
    earlier_runs: tuple[RunRecord, ...]
    record: RunRecord
    """This run, as it stands at the start."""

    def history(self, step: int, validation_step: int | None, losses: Mapping[str, float]) -> list[RunRecord]:
        """What a checkpoint at `step` says of its making."""
        trained = self.examples.tokens_trained(self.record.first_step, step)
        texts = {
            language: text.model_copy(
                update={
                    "tokens_trained": trained[language],
                    "validation_loss": losses.get(self.examples.corpus.task_name(language)),
                }
            )
            for language, text in self.record.texts.items()
        }
        update = {"step": step, "texts": texts, "validation_step": validation_step}
        return [*self.earlier_runs, self.record.model_copy(update=update)]


def plan_job(settings: Settings, folder: Path) -> Job:
    """A restart takes all it needs from its own checkpoint, and never opens the initial one again."""
    corpus = registry.find_corpus(settings)
    resume_from = next(reversed(native.checkpoints_in(folder).values()), None)
    source = native.open_checkpoint(resume_from) if resume_from else _initial_model(settings)
    previous = source.history[-1] if source and resume_from else None
    config = source.config if source else _architecture(settings)
    vocabulary = source.vocabulary if source else ByteVocabulary()
    recipe = _resolved_recipe(settings, config, corpus)
    if previous and resume_from:
        resuming.require_same_recipe(previous, recipe, settings.dtype, resume_from)

    decontaminated = []
    if settings.drop_test_overlap:
        # Test sets that were fetched since the run began must not change its text.
        test_sets = registry.test_sets_to_drop(settings, previous.dropped_overlap_with if previous else None)
        corpus, decontaminated = corpus.without_overlap(test_sets), test_sets.names
    noise = _noise(settings, source, config, vocabulary, is_resumed=bool(previous))
    examples = DenoisingExamples(corpus, vocabulary, noise, **settings.batching())

    initial = None if previous or settings.from_scratch else source
    first_step = previous.first_step if previous else initial.step if initial else 0
    record = RunRecord(
        base_model=initial.name if initial else None,
        base_revision=initial.revision if initial else None,
        recipe=recipe,
        dtypes=[devices.resolve_dtype(settings.dtype)],
        noise=noise,
        texts=_text_records(examples),
        dropped_overlap_with=decontaminated,
        first_step=first_step,
        step=first_step,
        last_step=settings.last_step(first_step, examples.per_epoch),
        software=f"nguni-jax {__version__} and JAX {importlib.metadata.version('jax')}",
    )
    return Job(
        network=Network(config),
        vocabulary=vocabulary,
        examples=examples,
        objective=TextToText(settings.z_loss),
        resume_from=resume_from,
        initial=initial,
        earlier_runs=source.history[:-1] if source and previous else initial.history if initial else (),
        record=resuming.continued(previous, record, resume_from) if previous and resume_from else record,
    )


def _initial_model(settings: Settings) -> StoredModel | None:
    if not settings.initial_checkpoint_path:
        return None
    model = open_model(settings.initial_checkpoint_path)
    if settings.architecture:
        console.warn(f"The model's shape comes from {model.name}, so the network.T5Config bindings are unused.")
    return model


def _resolved_recipe(settings: Settings, config: T5Config, corpus: Corpus) -> dict[str, object]:
    """With values in place of spellings, so that a restart compares what was meant."""
    path = settings.initial_checkpoint_path
    shape = {} if path else {f"network.T5Config.{name}": value for name, value in settings.architecture.items()}
    return settings.recipe() | {
        "INITIAL_CHECKPOINT_PATH": path and str(Path(path).expanduser()),
        "SAMPLING_ALPHA": corpus.alpha,
        "DROPOUT_RATE": config.dropout_rate if settings.dropout_rate is None else settings.dropout_rate,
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


def _noise(
    settings: Settings, source: StoredModel | None, config: T5Config, vocabulary: Vocabulary, *, is_resumed: bool
) -> NoiseScheme:
    """The scheme that the settings name, else the one the model was last trained with, else Google's."""
    recorded = source.noise if source and (is_resumed or not settings.noise_scheme) else None
    noise = settings.adjust_noise(recorded or noise_scheme(vocabulary, settings.noise_scheme))
    last_sentinel = noise.first_sentinel + noise.sentinel_step * (noise.sentinel_count - 1)
    if (highest := max(vocabulary.size - 1, noise.first_sentinel, last_sentinel)) >= config.vocab_size:
        raise UserError(
            f"The tokenizer has ids up to {highest}, but the model has only {config.vocab_size} embeddings."
        )
    return noise


def _text_records(examples: DenoisingExamples) -> dict[str, TextRecord]:
    return {
        language: TextRecord(
            title=examples.corpus.sources[language].title,
            licence=examples.corpus.sources[language].licence,
            digest=streams.digest,
            tokens=len(streams.train),
            tokens_trained=0,
        )
        for language, streams in examples.streams.items()
    }
