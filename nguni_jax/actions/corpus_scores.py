"""Scores a model on unlabelled text: how well it predicts each language, and how well its tokenizer suits it."""

import collections
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import InferenceSettings
from nguni_jax.config.screening import Screening
from nguni_jax.data.batches import Batch, in_parts
from nguni_jax.data.corpus.cache import split_documents
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.packing import Segment, pack
from nguni_jax.data.sampling import cut_into_windows
from nguni_jax.inference.device_model import put_weights
from nguni_jax.models import architectures
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.network import Network, Weights
from nguni_jax.platform import console, devices, sharding
from nguni_jax.platform.errors import UserError
from nguni_jax.training.objectives import NextToken, Objective, PickedTokens, TextToText

FORMAT_VERSION = 1
SPLITS = ("validation", "all")

_USUAL_LENGTH = 512
_TOKENS_ON_CPU = 1024
_TOKENS_ON_ACCELERATOR = 16_384


def _objective_of(model: StoredModel) -> tuple[str, Objective, NoiseScheme | Masking | None]:
    config, usual_scheme = model.config, architectures.of(model.config).noise_scheme
    if config.head == "causal_lm":
        return "causal LM", NextToken(), None
    if config.head == "masked_lm":
        return "masked LM", PickedTokens(), Masking.for_vocabulary(model.vocabulary)
    if config.head == "generation" and usual_scheme:
        return "span corruption", TextToText(), model.noise or usual_scheme(model.vocabulary, None)
    raise UserError(f"{model.name} does not predict unlabelled text. Name a labelled task, or an adapted model.")


class CorpusScorer:
    def __init__(self, model: StoredModel, settings: InferenceSettings) -> None:
        self._name, objective, self._noise = _objective_of(model)
        self._vocabulary, self._mesh = model.vocabulary, sharding.local_mesh()
        self._length = min(settings.task_feature_lengths.get("inputs", _USUAL_LENGTH), model.config.usable_length)
        network, compute = Network(model.config), Compute(dtype=devices.resolve_dtype(settings.dtype))
        devices.keep_compiled_programs()
        self._weights, digest = put_weights(model, self._mesh, compute.dtype)
        self.protocol = {"objective": self._name, "weights": digest, "dtype": compute.dtype, "length": self._length}

        def summed_loss(weights: Weights, rows: Batch) -> jax.Array:
            with sharding.tracing_on(self._mesh):
                return objective.loss(network.bind(weights), rows, Dropout(), compute)[0]  # type: ignore[arg-type]

        self._summed_loss = jax.jit(summed_loss, compiler_options=devices.compiler_options(self._mesh))

    def _continued(self, documents: Sequence[np.ndarray]) -> Iterator[Segment]:
        """Has every token predicted once: the first from the start token, and that of a later part from one token."""
        for ids in documents:
            tokens = [*(self._vocabulary.opening or [self._vocabulary.special.start])[-1:], *ids.tolist()]
            for start in range(0, len(ids), self._length):
                part = tokens[start : start + self._length + 1]
                yield Segment(part[:-1], list(range(len(part) - 1)), part[1:])

    def _rows(self, texts: Sequence[str], documents: Sequence[np.ndarray]) -> tuple[Batch, float]:
        """Gives the rows to score, and how many tokens of the text they ask for."""
        if self._noise is None:
            return pack(list(self._continued(documents)), self._length)[0], sum(map(len, documents))
        window = self._noise.window({"inputs": self._length, "targets": self._length})
        windows = cut_into_windows(
            np.resize(stream := self._vocabulary.encode_joined(texts), max(2, len(stream))), window
        )
        return self._noise.batch(windows, np.random.default_rng(0), window), windows.size * self._noise.density

    def _totals(self, texts: Sequence[str]) -> dict[str, float]:
        documents = list(map(self._vocabulary.encode, texts))
        totals = {
            "bytes": sum(len(text.encode()) for text in texts),
            "words": sum(len(text.split()) for text in texts),
            "tokens": sum(map(len, documents)),
            "unknown": sum(int(np.sum(ids == self._vocabulary.special.unknown)) for ids in documents),
        }
        if not totals["tokens"]:
            return dict(totals)
        batch, predicted = self._rows(texts, documents)
        rows = max(1, (_TOKENS_ON_CPU if devices.on_cpu() else _TOKENS_ON_ACCELERATOR) // self._length)
        parts = in_parts(batch, rows * sharding.row_shards(self._mesh))
        losses = [self._summed_loss(self._weights, sharding.put(x, sharding.by_row(self._mesh))) for x in parts]
        return totals | {"predicted": predicted, "loss": sum(map(float, losses))}

    def score(self, language: str, corpus: Corpus, split: str) -> dict[str, Any]:
        totals, digest = collections.Counter[str](), hashlib.sha256()
        with console.progress() as update:
            for trained_on, held_out in split_documents(language, corpus.sources[language]):
                texts = held_out + trained_on if split == "all" else held_out
                totals.update(self._totals(texts))
                digest.update("".join(f"{text}\n" for text in texts).encode())
                update(0, f"{language}: {totals['bytes']:,} bytes scored")
        if not totals["tokens"]:
            raise UserError(f"The corpus for {language} is too small to hold any text out. Set SPLIT = 'all'.")
        per_byte = totals["loss"] / totals["predicted"] * totals["tokens"] / totals["bytes"]
        score = {"loss_per_byte": per_byte} if self._noise else {"bits_per_byte": per_byte / math.log(2)}
        return score | {
            "tokens_per_word": totals["tokens"] / totals["words"],
            "share_unknown": totals["unknown"] / totals["tokens"],
            "bytes": totals["bytes"],
            "text": corpus.sources[language].title,
            "digest": digest.hexdigest()[:12],
        }


def _as_a_run_reads_it(model: StoredModel, corpus: Corpus, settings: InferenceSettings) -> Corpus:
    """Takes out test text as the model's own adaptation did, since that decides which passages were held out."""
    run = next((run for run in reversed(model.history) if run.texts), None)
    if settings.drop_test_overlap not in (False, []):
        if run:
            screening = Screening.recorded(run.dropped_overlap_with, run.unchecked, settings.own_tasks)
        else:
            screening = Screening.of([corpus], settings.own_tasks, settings.drop_test_overlap)
        corpus = corpus.without_overlap(screening.test_sets)
    if run is None:
        return corpus
    for language in corpus.sources:
        if (
            language not in run.texts
            or corpus.prepare_language(language, model.vocabulary).digest != run.texts[language].digest
        ):
            raise UserError(
                f"{model.name} was not adapted on this corpus for {language}, so no part of it is known to be held "
                "out. Give the run's config.gin, or for text that it has not seen set SPLIT = 'all'."
            )
    return corpus


def score_corpus(model: StoredModel, corpus: Corpus, settings: InferenceSettings, split: str) -> dict[str, Any]:
    """Scores the text that a run with these settings holds out, or for the split `all` the whole text as it is."""
    scorer = CorpusScorer(model, settings)
    corpus = _as_a_run_reads_it(model, corpus, settings) if split == "validation" else corpus
    languages = {language: scorer.score(language, corpus, split) for language in corpus.sources}
    return {"format_version": FORMAT_VERSION, "split": split, **scorer.protocol, "languages": languages}


def show_corpus_scores(record: dict[str, Any]) -> None:
    metric = "bits_per_byte" if record["objective"] == "causal LM" else "loss_per_byte"
    rows = [
        (name, f"{x[metric]:.3f}", f"{x['tokens_per_word']:.2f}", f"{x['share_unknown']:.2%}", f"{x['bytes']:,}")
        for name, x in record["languages"].items()
    ]
    console.report_table(("language", metric.replace("_", " "), "tokens per word", "unknown", "bytes"), rows)
    if metric == "loss_per_byte":
        console.report(
            f"The loss is that of {record['objective']}, in nats for each hidden byte. It cannot be compared with "
            "bits per byte, or with another objective's loss."
        )
