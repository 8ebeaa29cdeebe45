"""Training on unlabelled text: span corruption for T5, and masked LM for XLM-R."""

import dataclasses
import math
from typing import Any

from nguni_jax import console, registry
from nguni_jax.checkpoints.stored import RunRecord, TextRecord
from nguni_jax.data.corpus import Corpus
from nguni_jax.data.masking import Masking
from nguni_jax.data.noise import NoiseScheme, noise_scheme
from nguni_jax.data.unlabelled import UnlabelledExamples
from nguni_jax.data.vocabularies import ByteVocabulary, PieceVocabulary, Vocabulary
from nguni_jax.errors import UserError
from nguni_jax.models.network import ModelConfig, Weights
from nguni_jax.models.t5 import T5Config
from nguni_jax.models.xlmr import XlmrConfig
from nguni_jax.settings import Settings
from nguni_jax.training.curriculum import Curriculum, Validation
from nguni_jax.training.objectives import Objective, PickedTokens, TextToText
from nguni_jax.training.step import Trainer

_MANY_EPOCHS = 100
_SUSPICIOUS_BYTE_LOSS = 4.0  # A trained ByT5 starts near 1. Knowing only how common each letter is gives about 3.


class Adaptation(Curriculum):
    continues_initial_run = True

    def __init__(
        self,
        settings: Settings,
        corpus: Corpus,
        config: ModelConfig,
        vocabulary: Vocabulary,
        *,
        known_noise: NoiseScheme | None,
        previous: RunRecord | None,
    ) -> None:
        """`known_noise` is what the model was last trained with, and `previous` is this run before a restart."""
        self._settings = settings
        self._vocabulary = vocabulary
        self.config = config
        self.objective: Objective
        noise: NoiseScheme | Masking
        batching = settings.batching()
        if corpus.objective == "span_corruption" and isinstance(config, T5Config):
            self.objective = TextToText(settings.z_loss, settings.label_smoothing)
            noise = self._span_noise(known_noise if previous or not settings.noise_scheme else None)
        elif (
            corpus.objective == "masked_lm"
            and isinstance(config, XlmrConfig)
            and isinstance(vocabulary, PieceVocabulary)
        ):
            self.objective = PickedTokens(settings.z_loss, settings.label_smoothing)
            self.config = dataclasses.replace(config, head="masked_lm", labels=(), input_length=config.usable_length)
            noise = Masking.for_vocabulary(vocabulary, settings.noise_density)
            batching["lengths"] = {"inputs": min(settings.task_feature_lengths["inputs"], config.usable_length)}
        else:
            suits = "nguni_byt5.gin" if isinstance(config, T5Config) else "nguni_xlmr.gin"
            raise UserError(f"{corpus.name} does not suit this model's architecture. Adapt it with {suits}.")

        self._dropped_overlap_with = []
        if settings.drop_test_overlap:
            # Test sets that were fetched since the run began must not change its text.
            test_sets = registry.test_sets_to_drop(settings, previous.dropped_overlap_with if previous else None)
            corpus, self._dropped_overlap_with = corpus.without_overlap(test_sets), test_sets.names
        self.batches: UnlabelledExamples = UnlabelledExamples(corpus, vocabulary, noise, **batching)
        self._validation_sets = self.batches.validation_sets()
        self.validation_tasks = list(self._validation_sets)

    def _span_noise(self, known: NoiseScheme | None) -> NoiseScheme:
        noise = self._settings.adjust_noise(known or noise_scheme(self._vocabulary, self._settings.noise_scheme))
        last_sentinel = noise.first_sentinel + noise.sentinel_step * (noise.sentinel_count - 1)
        if (highest := max(noise.first_sentinel, last_sentinel)) >= self.config.vocab_size:
            raise UserError(f"The sentinels go up to {highest}, but the model has {self.config.vocab_size} embeddings.")
        return noise

    def validate(self, task: str, trainer: Trainer, weights: Weights) -> dict[str, float]:
        return {"loss": trainer.validation_loss(weights, self._validation_sets[task], self._settings.batch_size)}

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
        how = {"noise": noise} if isinstance(noise, NoiseScheme) else {"masking": str(noise)}
        return {"texts": texts, "dropped_overlap_with": self._dropped_overlap_with, **how}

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
        guessing = math.log(self.config.vocab_size)
        if loss > guessing or (isinstance(self._vocabulary, ByteVocabulary) and loss > _SUSPICIOUS_BYTE_LOSS):
            verdict = "worse than" if loss > guessing else "not much better than"
            cause = (
                "was trained with other sentinels (see NOISE_SCHEME), or not on span corruption"
                if isinstance(self.config, T5Config)
                else "has no trained masked-LM head, or came with the wrong tokenizer"
            )
            console.warn(
                f"The first loss, {loss:.2f}, is {verdict} uniform guessing ({guessing:.2f}). "
                f"The likely cause is that {model_name} {cause}."
            )
