"""Audits an adaptation corpus: its size, its duplicates, what a run would make of it, and test text within it."""

import collections
import itertools
from typing import Any

import numpy as np

from nguni_jax.config import registry
from nguni_jax.config.screening import Screening, Unchecked, describe
from nguni_jax.config.settings import Settings
from nguni_jax.data.corpus.continuation import Continuation
from nguni_jax.data.corpus.duplicates import RepeatFinder
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.corpus.overlap import TestSets
from nguni_jax.data.corpus.sources import TextSource
from nguni_jax.data.corpus.unlabelled import Noise, UnlabelledExamples
from nguni_jax.data.files.readers import in_chunks
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform import console


def _scan(
    language: str, source: TextSource, test_sets: TestSets, vocabulary: Vocabulary
) -> tuple[dict[str, Any], set[int]]:
    """Counts a language's text in one pass, and gathers the test sets' runs of words that it holds."""
    counts, finder, shared = collections.Counter[str](), RepeatFinder(), set()
    with console.progress() as update:
        for chunk in in_chunks(source.documents()):
            found, repeats, size = test_sets.search(chunk), finder.add(chunk), len("".join(chunk).encode())
            counts.update(documents=len(chunk), bytes=size, tokens=len(vocabulary.encode_joined(chunk)))
            for name, is_repeat in zip(("duplicate", "near_duplicate"), repeats, strict=True):
                counts[f"{name}s"] += int(is_repeat.sum())
                counts[f"{name}_tokens"] += len(vocabulary.encode_joined(list(itertools.compress(chunk, is_repeat))))
            counts["overlapping"] += int(found.overlaps.sum())
            counts["overlapping_bytes"] += size - len("".join(test_sets.remainder(chunk, found)).encode())
            shared.update(found.shared.tolist())
            update(0, f"{language}: {counts['bytes']:,} bytes searched")
    return dict(counts), shared


def _vocabulary_and_noise(corpus: Corpus, settings: Settings) -> tuple[Vocabulary, Noise]:
    from nguni_jax.checkpoints.loading import open_vocabulary  # Only an audit of a corpus waits for JAX.
    from nguni_jax.models import architectures

    vocabulary = open_vocabulary(registry.tokenizer_of(corpus, settings))
    if corpus.objective == "span_corruption":
        noise_scheme = next(filter(None, (architecture.noise_scheme for architecture in architectures.known())))
        return vocabulary, settings.adjust_noise(noise_scheme(vocabulary, settings.noise_scheme))
    is_masked = corpus.objective == "masked_lm"
    return vocabulary, Masking.for_vocabulary(vocabulary) if is_masked else Continuation(vocabulary.special.end)


def audit_corpus(settings: Settings) -> dict[str, Any]:
    """Describes the corpus as it is given. Shares and epochs are of what a run keeps, in its model's tokens."""
    as_given = settings.model_copy(update={"drop_duplicates": False})
    corpus = registry.find_corpus(settings.mixture_or_task_name, as_given, settings.sampling_alpha)
    screening = Screening.of([corpus], settings.own_tasks, settings.drop_test_overlap)
    test_sets, is_filtered = screening.test_sets, settings.drop_test_overlap not in (False, [])
    kept = corpus.without_duplicates(settings.drop_duplicates)
    kept = kept.without_overlap(test_sets) if is_filtered else kept
    vocabulary, noise = _vocabulary_and_noise(corpus, settings)
    examples = UnlabelledExamples(kept, vocabulary, noise, **settings.batching())
    unchecked = screening.unchecked or Unchecked()
    steps = settings.last_step(0, lambda: examples.per_epoch)
    trained = examples.tokens_trained(0, steps)
    languages, shared = {}, set()
    for (language, streams), share in zip(examples.streams.items(), examples.shares, strict=True):
        counts, runs = _scan(language, corpus.sources[language], test_sets, vocabulary)
        if language in unchecked.languages and not counts["overlapping"]:
            counts |= {"overlapping": None, "overlapping_bytes": None}
        languages[language] = counts | {"share": float(share), "epochs": trained[language] / len(streams.train)}
        shared |= runs
    touched = test_sets.examples_touched(np.fromiter(shared, np.uint64))
    overlap = {name: {"overlapping": count, "examples": total} for name, (count, total) in touched.items()}
    basis = {
        "steps": steps,
        "tokens_of": registry.tokenizer_of(corpus, settings) or "bytes",
        "filtered": is_filtered,
        "drops_duplicates": settings.drop_duplicates,
    }
    return basis | {"languages": languages, "test_sets": overlap, "unchecked": unchecked.model_dump()}


def show_corpus_audit(name: str, audit: dict[str, Any]) -> None:
    def part(count: int | None, total: int) -> str:
        return "unchecked" if count is None else f"{count:,} ({count / total:.1%})"

    console.report(f"{name}, over {audit['steps']:,} steps in the tokens of {audit['tokens_of']}", style="bold")
    rows = [
        (
            language,
            f"{x['documents']:,}",
            f"{x['bytes']:,}",
            part(x["overlapping"], x["documents"]),
            part(x["overlapping_bytes"], x["bytes"]),
            f"{x['share']:.1%}",
            f"{x['epochs']:,.2f}",
        )
        for language, x in audit["languages"].items()
    ]
    header = "language", "documents", "bytes", "with test text", "bytes to drop", "share", "epochs"
    console.report_table(header, rows)
    wholes = {
        "duplicates": "documents",
        "duplicate_tokens": "tokens",
        "near_duplicates": "documents",
        "near_duplicate_tokens": "tokens",
    }
    repeats = [
        (language, f"{x['tokens']:,}", *(part(x[name], x[whole]) for name, whole in wholes.items()))
        for language, x in audit["languages"].items()
    ]
    console.report_table(
        ("language", "tokens", "duplicates", "their tokens", "near duplicates", "their tokens"), repeats
    )
    if not audit["drops_duplicates"] and any(
        x["duplicates"] + x["near_duplicates"] for x in audit["languages"].values()
    ):
        console.report("  DROP_DUPLICATES = True leaves both kinds out of a run.")
    found = [
        (task, part(x["overlapping"], x["examples"])) for task, x in audit["test_sets"].items() if x["overlapping"]
    ]
    if found:
        console.report_table(("test set", "examples in the corpus"), found)
    for sentence in describe(list(audit["test_sets"]), Unchecked(**audit["unchecked"]), "was searched for"):
        console.report(f"  {sentence}")
    if found:
        outcome = "A run drops those passages." if audit["filtered"] else "DROP_TEST_OVERLAP = False trains on them."
        console.report(f"  The corpus overlaps {len(found)} of the {len(audit['test_sets'])} test sets. {outcome}")
