"""Defines a corpus: unlabelled text in several languages, and the rule for mixing them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from nguni_jax.data.corpus.cache import TokenStreams, prepare
from nguni_jax.data.corpus.duplicates import WithoutDuplicates
from nguni_jax.data.corpus.overlap import TestSets, WithoutOverlap
from nguni_jax.data.corpus.sources import FilteredText, LocalText, TextSource
from nguni_jax.data.files.downloads import DownloadError
from nguni_jax.data.files.file import find_files
from nguni_jax.data.vocabularies import DocumentVocabulary, PieceVocabulary, Vocabulary
from nguni_jax.platform.errors import UserError

DEFAULT_SOURCE = "default"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corpus:
    """Declares a mixture with one task for each language."""

    name: str
    objective: Literal["span_corruption", "masked_lm", "causal_lm"] = "span_corruption"
    tokenizer: str | None = None
    """A hub model whose tokenizer applies where no model is given, as in SeqIO and the audit. None stands for bytes."""
    vocabulary_size: int = 0
    """The size of that tokenizer's vocabulary, which SeqIO must know before anything is downloaded."""
    preset: str
    """The gin file that trains on it."""
    sources: Mapping[str, TextSource]
    alpha: float
    """A language's share of the tokens trained on is proportional to its size to this power."""
    fetches_test_sets: bool = True
    """Whether a run downloads the test sets that it keeps out of the text, or uses only those at hand."""

    def task_name(self, language: str) -> str:
        return f"{self.name}_{language.replace('-', '_')}"

    def only(self, language: str) -> Self:
        return dataclasses.replace(self, sources={language: self.sources[language]})

    def with_files(
        self, files: Mapping[str, str | Sequence[str]], column: str = "text", licence: str = "not stated"
    ) -> Self:
        """Gives the same mixture over just these languages, each from the user's files or its `default` source."""

        def source(language: str, patterns: str | Sequence[str]) -> TextSource:
            if patterns == DEFAULT_SOURCE:
                if language not in self.sources:
                    raise UserError(
                        f"{self.name} has no default text for {language}, only for {', '.join(self.sources)}."
                    )
                return self.sources[language]
            patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
            find_files(patterns)  # Reports a slip now, before any long download.
            title = ", ".join(Path(pattern).name for pattern in patterns)  # Model cards show no private folders.
            return LocalText(title=title, licence=licence, patterns=patterns, column=column)

        return dataclasses.replace(self, sources={language: source(language, files[language]) for language in files})

    def _filtered(self, kind: type[FilteredText], **options: Any) -> Self:
        sources = {
            name: kind(title=x.title, licence=x.licence, source=x, **options) for name, x in self.sources.items()
        }
        return dataclasses.replace(self, sources=sources)

    def without_overlap(self, test_sets: TestSets) -> Self:
        return self._filtered(WithoutOverlap, test_sets=test_sets) if test_sets.names else self

    def without_duplicates(self, which: bool | str) -> Self:
        """Takes the value of DROP_DUPLICATES."""
        return self._filtered(WithoutDuplicates, drops_near=which != "exact") if which else self

    @contextlib.contextmanager
    def _downloading(self) -> Iterator[None]:
        """Adds to a failed download the steps for fetching each missing source by hand."""
        try:
            yield
        except DownloadError as error:
            steps = [f"  {name}: {step}" for name, source in self.sources.items() if (step := source.instructions())]
            advice = "Point CORPUS at your own files, or fetch these by hand:"
            raise UserError("\n".join([str(error), advice, *steps])) from error

    def prepare_language(self, language: str, vocabulary: Vocabulary) -> TokenStreams:
        if self.objective == "causal_lm" and isinstance(vocabulary, PieceVocabulary):
            vocabulary = DocumentVocabulary(vocabulary.file, vocabulary.special)
        with self._downloading():
            return prepare(language, self.sources[language], vocabulary)

    def prepare(self, vocabulary: Vocabulary) -> dict[str, TokenStreams]:
        """Gives each language's tokens, in alphabetical order so that the order of CORPUS changes nothing."""
        with self._downloading():  # A host that is down then shows before the long downloads, and not after them.
            for source in self.sources.values():
                source.fetch_if_small()
        prepared = {language: self.prepare_language(language, vocabulary) for language in self.sources}
        return dict(sorted(prepared.items()))
