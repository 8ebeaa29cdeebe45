"""Adapts a model to unlabelled text, by span corruption, masked LM or next-token prediction."""

import math
from typing import Any

from nguni_jax.checkpoints.history import TextRecord
from nguni_jax.data.batches import Batch
from nguni_jax.data.corpus.continuation import Continuation
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.corpus.unlabelled import Noise, UnlabelledExamples
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.data.vocabularies import ByteVocabulary
from nguni_jax.methods.method import Curriculum, LossValidator, Start, TrainingSet, Validation
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError
from nguni_jax.training.objectives import NextToken, Objective, PickedTokens, TextToText, Work
from nguni_jax.training.step import Trainer

_MANY_EPOCHS = 100
_SUSPICIOUS_BYTE_LOSS = 4.0  # A trained model starts near 1. Knowing only how common each letter is gives about 3.


def span_corruption(start: Start, corpus: Corpus) -> Curriculum:
    settings, config = start.settings, start.config
    usual_scheme = architectures.of(config).noise_scheme
    assert usual_scheme is not None
    known = start.noise if start.previous or not settings.noise_scheme else None
    noise = settings.adjust_noise(known or usual_scheme(start.vocabulary, settings.noise_scheme))
    last_sentinel = noise.first_sentinel + noise.sentinel_step * (noise.sentinel_count - 1)
    if (highest := max(noise.first_sentinel, last_sentinel)) >= config.vocab_size:
        raise UserError(f"The sentinels go up to {highest}, but the model has {config.vocab_size} embeddings.")
    objective = TextToText(settings.z_loss, settings.label_smoothing)
    return _adaptation(start, config, objective, UnlabelledSet(start, corpus, noise))


def masked_lm(start: Start, corpus: Corpus) -> Curriculum:
    settings = start.settings
    data = UnlabelledSet(start, corpus, Masking.for_vocabulary(start.vocabulary, settings.noise_density))
    objective = PickedTokens(settings.z_loss, settings.label_smoothing)
    return _adaptation(start, start.config.with_head("masked_lm"), objective, data)


def causal_lm(start: Start, corpus: Corpus) -> Curriculum:
    data = UnlabelledSet(start, corpus, Continuation(start.vocabulary.special.end))
    objective = NextToken(start.settings.z_loss, start.settings.label_smoothing)
    return _adaptation(start, start.config.with_head("causal_lm"), objective, data)


def _adaptation(start: Start, config: ModelConfig, objective: Objective, data: "UnlabelledSet") -> Curriculum:
    validator = LossValidator(data.batches.validation_sets(), start.settings.batch_size)
    return Curriculum(config=config, objective=objective, data=data, validator=validator)


class UnlabelledSet(TrainingSet):
    continues_initial_run = True

    def __init__(self, start: Start, corpus: Corpus, noise: Noise) -> None:
        self._start, self._settings = start, start.settings
        self._work: Work | None = None
        self.screening = start.screening_for([corpus])
        if self.screening:
            corpus = corpus.without_overlap(self.screening.test_sets)
        batching = self._settings.batching()
        batching["lengths"] = {side: min(x, start.config.usable_length) for side, x in batching["lengths"].items()}
        self.batches: UnlabelledExamples = UnlabelledExamples(corpus, start.vocabulary, noise, **batching)
        self.unknown_shares = {
            f"the {language} corpus": UnknownShare.sampled_from(streams.train, start.vocabulary)
            for language, streams in self.batches.streams.items()
        }

    def step_on_host(self, step: int, trainer: Trainer) -> tuple[Batch, Work]:
        # Every step is the same size.
        self._work = self._work or trainer.objective.work(trainer.network.config, self.batches.largest_batch())
        return self.batches.training_batch(step, trainer.own_rows(self._settings.batch_size)), self._work

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        corpus, noise, trained = (
            self.batches.corpus,
            self.batches.noise,
            self.batches.tokens_trained(first_step, step),
        )
        texts = {
            language: TextRecord(
                title=corpus.sources[language].title,
                licence=corpus.sources[language].licence,
                digest=streams.digest,
                tokens=len(streams.train),
                tokens_trained=trained[language],
                validation_loss=validation.get(corpus.task_name(language), {}).get("loss"),
            )
            for language, streams in self.batches.streams.items()
        }
        how = {
            "noise": noise if isinstance(noise, NoiseScheme) else None,
            "masking": str(noise) if isinstance(noise, Masking) else None,
        }
        return {"texts": texts, **how, **(self.screening.record() if self.screening else {})}

    def show(self, first_step: int, last_step: int) -> None:
        examples, batch_size, steps = self.batches, self._settings.batch_size, last_step - first_step
        inputs, targets = examples.noise.lengths(examples.window)
        console.say(f"Noise: {examples.noise}")
        console.say(f"Steps: {steps:,} of {batch_size:,} examples, with {inputs} input and {targets} target tokens")
        trained = examples.tokens_trained(first_step, last_step)
        rows = [
            (
                name,
                f"{len(x.train):,}",
                f"{len(x.validation):,}",
                f"{share:.1%}",
                f"{trained[name] / len(x.train):,.2f}",
            )
            for (name, x), share in zip(examples.streams.items(), examples.shares, strict=True)
        ]
        console.show_table(("language", "tokens", "held out", "share", "epochs"), rows)
        for name, text in examples.streams.items():
            if len(text.validation) < 2:
                console.warn(f"The corpus for {name} has too few lines or records to hold any out for validation.")
        if (epochs := steps * batch_size / examples.per_epoch) > _MANY_EPOCHS:
            console.warn(f"The run passes over this corpus {epochs:,.0f} times, and may learn it by heart. See EPOCHS.")

    def check_first_loss(self, loss: float, model_name: str) -> None:
        guessing = math.log(self._start.config.vocab_size)
        if loss > guessing or (isinstance(self._start.vocabulary, ByteVocabulary) and loss > _SUSPICIOUS_BYTE_LOSS):
            verdict = "worse than" if loss > guessing else "not much better than"
            cause = (
                "was trained with other sentinels (see NOISE_SCHEME), or not on span corruption"
                if isinstance(self.batches.noise, NoiseScheme)
                else "has no trained output layer, or came with the wrong tokenizer"
            )
            console.warn(
                f"The first loss, {loss:.2f}, is {verdict} uniform guessing ({guessing:.2f}). "
                f"The likely cause is that {model_name} {cause}."
            )
