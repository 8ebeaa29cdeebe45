"""Works out what a run's settings ask for: the model, the examples, the objective and the steps."""

import dataclasses
import importlib.metadata
import math
from collections.abc import Mapping
from pathlib import Path

import pydantic

from nguni_jax import __version__, catalogue, console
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
    corpus = _corpus(settings)
    resume_from = next(reversed(native.checkpoints_in(folder).values()), None)
    source = native.open_checkpoint(resume_from) if resume_from else None
    previous = source.history[-1] if source else None
    recipe = settings.recipe() | {"SAMPLING_ALPHA": corpus.alpha}
    if not settings.initial_checkpoint_path:
        recipe |= {f"network.T5Config.{name}": value for name, value in settings.architecture.items()}
    if previous:
        _refuse_changes(folder, _differences(previous.recipe, recipe))
    elif settings.initial_checkpoint_path:
        source = open_model(settings.initial_checkpoint_path)
        if settings.architecture:
            console.warn(f"The model's shape comes from {source.name}, so the network.T5Config bindings are unused.")

    config = source.config if source else _architecture(settings)
    vocabulary = source.vocabulary if source else ByteVocabulary()
    noise = previous.noise if previous else _noise(settings, vocabulary, source)
    highest_id = max(
        vocabulary.size - 1, noise.first_sentinel + max(noise.sentinel_step, 0) * (noise.sentinel_count - 1)
    )
    if highest_id >= config.vocab_size:
        raise UserError(
            f"The tokenizer has ids up to {highest_id}, but the model has only {config.vocab_size} embeddings."
        )
    examples = DenoisingExamples(
        corpus,
        vocabulary,
        noise,
        lengths={str(feature): length for feature, length in settings.task_feature_lengths.items()},
        batch_size=settings.batch_size,
        seed=settings.random_seed,
        validation_examples=settings.eval_examples,
    )

    initial = None if previous or settings.from_scratch else source
    first_step = previous.first_step if previous else initial.step if initial else 0
    record = RunRecord(
        base_model=initial.name if initial else None,
        base_revision=initial.revision if initial else None,
        recipe=recipe,
        dtype=settings.dtype,
        noise=noise,
        texts=_text_records(examples),
        first_step=first_step,
        step=first_step,
        last_step=_last_step(settings, first_step, examples.per_epoch),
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
        record=_continue(previous, record, folder) if previous else record,
    )


def _corpus(settings: Settings) -> Corpus:
    """The named mixture or one language's task, over the user's files if there are any."""
    name = settings.mixture_or_task_name
    choices = {}
    for corpus in catalogue.CORPORA:
        if settings.corpus and name.startswith(corpus.name):
            corpus = corpus.with_files(settings.corpus, settings.corpus_column, settings.corpus_licence)
        if settings.sampling_alpha is not None:
            corpus = dataclasses.replace(corpus, alpha=settings.sampling_alpha)
        choices[corpus.name] = corpus
        choices |= {corpus.task_name(language): corpus.only(language) for language in corpus.sources}
    if name not in choices:
        raise UserError(f"There is no task or mixture {name}.{suggestion(name, choices)}")
    return choices[name]


def _architecture(settings: Settings) -> T5Config:
    if not settings.architecture:
        raise UserError(
            "There is no model. Set INITIAL_CHECKPOINT_PATH, or add a shape, as in --gin_file=byt5/small.gin."
        )
    try:
        return pydantic.TypeAdapter(T5Config).validate_python(settings.architecture)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error, prefix="network.T5Config.")) from error


def _noise(settings: Settings, vocabulary: Vocabulary, source: StoredModel | None) -> NoiseScheme:
    """The scheme that the settings name, else the one the model was last trained with, else Google's."""
    recorded = source.noise if source and not settings.noise_scheme else None
    noise = recorded or noise_scheme(vocabulary, settings.noise_scheme)
    return dataclasses.replace(
        noise,
        density=settings.noise_density or noise.density,
        mean_span=settings.mean_noise_span_length or noise.mean_span,
    )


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


def _last_step(settings: Settings, first_step: int, examples_per_epoch: int) -> int:
    if settings.train_steps is not None:
        if settings.train_steps < first_step or 0 < first_step == settings.train_steps:
            raise UserError(
                f"TRAIN_STEPS is {settings.train_steps:,}, but it includes the initial checkpoint's {first_step:,} "
                "steps. Raise it, or use TRAIN_STEPS_RELATIVE."
            )
        return settings.train_steps
    if settings.train_steps_relative is not None:
        return first_step + settings.train_steps_relative
    if settings.epochs is not None:
        return first_step + math.ceil(settings.epochs * examples_per_epoch / settings.batch_size)
    raise UserError("The run has no length. Set TRAIN_STEPS, TRAIN_STEPS_RELATIVE or EPOCHS.")


def _differences(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return [f"{name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in names]


def _refuse_changes(folder: Path, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"The run in {folder} cannot resume, because {'; '.join(changes)}. Undo that, or choose another MODEL_DIR."
        )


def _continue(previous: RunRecord, now: RunRecord, folder: Path) -> RunRecord:
    """The record of a resumed run. It may grow longer, but its text must be the same."""
    changes = _differences({"the list of languages": list(previous.texts)}, {"the list of languages": list(now.texts)})
    for language, text in now.texts.items():
        if language in previous.texts and (before := previous.texts[language]).digest != text.digest:
            changes.append(
                f"the corpus for {language} has changed ({before.tokens:,} tokens then, {text.tokens:,} now)"
            )
    if now.last_step < previous.last_step:
        changes.append(f"its last step (TRAIN_STEPS) was {previous.last_step:,} and is now {now.last_step:,}")
    _refuse_changes(folder, changes)
    extensions = list(previous.extensions)
    if now.last_step > previous.last_step:
        extensions.append((previous.step, previous.last_step))
        console.warn(
            f"The run is extended from {previous.last_step:,} to {now.last_step:,} steps, and its learning rate now "
            "follows the longer schedule. The model card will say so."
        )
    return previous.model_copy(update={"texts": now.texts, "last_step": now.last_step, "extensions": extensions})
