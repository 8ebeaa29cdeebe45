"""A linear model on character n-grams, which tags words or classifies a text, alone or together with a network.

Each export that needs this file gets a copy, so it imports only NumPy and SciPy. Stored weights depend on the
features: give new ones a new format version, and keep the old ones for the old files.
"""

import collections
import dataclasses
import io
import itertools
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
import scipy.special

FORMAT_VERSION = 1
USUAL_WEIGHT = 0.5


def _shape(word: str) -> str:
    classes = ("X" if x.isupper() else "x" if x.isalpha() else "9" if x.isdigit() else x for x in word)
    return "".join(kind for kind, _ in itertools.groupby(classes))


def _affixes(word: str, longest: int) -> list[str]:
    sizes = range(1, min(longest, len(word)) + 1)
    return [*(f"prefix={word[:n]}" for n in sizes), *(f"suffix={word[-n:]}" for n in sizes)]


def _ngrams(text: str, sizes: Iterable[int]) -> list[str]:
    return [text[start : start + n] for n in sizes for start in range(len(text) - n + 1)]


def _spelling(word: str) -> list[str]:
    """Describes a word by its affixes, alone and in pairs, by its inner n-grams, and by its length."""
    return [
        *_affixes(word, 6),
        *(f"ends={word[:start]} {word[-end:]}" for start in (1, 2, 3, 4) for end in (1, 2)),
        *(f"inner={ngram}" for ngram in _ngrams(word, (3, 4))),
        *(f"at{start}={word[start : start + n]}" for start in (1, 2, 3, 4) for n in (2, 3) if start + n <= len(word)),
        f"length={min(len(word), 12)}",
        f"length={min(len(word), 8)} {word[:2]}",
    ]


def _agreement(word: str, neighbour: str) -> list[str]:
    """Pairs a word with its neighbour, and their beginnings with each other."""
    sizes = (2, 1), (2, 2), (2, 3), (3, 3)
    return [f"pair={word} {neighbour}", *(f"starts={word[:own]} {neighbour[:other]}" for own, other in sizes)]


def word_features(words: Sequence[str]) -> list[list[str]]:
    """Describes each word of a sentence by its own letters and by those of the two words on either side."""
    cased = ["", "", *(unicodedata.normalize("NFC", word) for word in words), "", ""]
    lower = [word.lower() for word in cased]
    outlines = [[f"word={word.lower()}", f"shape={_shape(word)}", *_affixes(word.lower(), 3)] for word in cased]

    def of_word(place: int) -> list[str]:
        features = ["bias", *outlines[place], *_spelling(lower[place])]
        for offset in -1, 1:
            near = [*outlines[place + offset], *_agreement(lower[place], lower[place + offset])]
            far = lower[place + 2 * offset]
            features += (f"{offset:+}:{x}" for x in near)
            features += (f"{2 * offset:+}:{x}" for x in (f"word={far}", f"prefix={far[:2]}", f"suffix={far[-2:]}"))
        return list(dict.fromkeys(features))

    return [of_word(place + 2) for place in range(len(words))]


def text_features(text: str) -> dict[str, float]:
    """Gives the 2- to 5-grams of a text's words, each with one more than the logarithm of its count."""
    words = unicodedata.normalize("NFC", text).lower().split()
    counts = collections.Counter(ngram for word in words for ngram in _ngrams(f" {word} ", range(2, 6)))
    return dict(zip(counts, (1 + np.log(list(counts.values()))).tolist(), strict=True))


def text_vector(text: str, numbers: Mapping[str, int], rarity: np.ndarray) -> scipy.sparse.csr_array:
    """Gives a text's TF-IDF over the numbered n-grams, as one row of length 1."""
    known = {numbers[ngram]: value for ngram, value in text_features(text).items() if ngram in numbers}
    columns = np.array(list(known), np.int32)
    values = np.array(list(known.values())) * rarity[columns]
    ends = np.array([0, len(columns)], np.int32)
    return scipy.sparse.csr_array((values / (np.linalg.norm(values) or 1), columns, ends), (1, len(numbers)))


def log_probabilities(scores: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Gives the log-probability of each label at each place, over all sequences of labels."""
    forward, backward = scores.copy(), np.zeros_like(scores)
    for place in range(1, len(scores)):
        forward[place] += np.logaddexp.reduce(forward[place - 1][:, None] + transitions, axis=0)
        backward[-place - 1] = np.logaddexp.reduce(transitions + scores[-place] + backward[-place], axis=1)
    return scipy.special.log_softmax(forward + backward, axis=1)


def best_sequence(scores: np.ndarray, transitions: np.ndarray) -> list[int]:
    """Finds the likeliest sequence of labels, by Viterbi's algorithm."""
    totals, predecessors = scores[0], []
    for row in scores[1:]:
        extended = totals[:, None] + transitions
        predecessors.append(extended.argmax(axis=0))
        totals = extended.max(axis=0) + row
    backwards = [int(totals.argmax())]
    for best in reversed(predecessors):
        backwards.append(int(best[backwards[-1]]))
    return backwards[::-1]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class NgramModel:
    """A CRF that tags, or a linear classifier, which sees a text as a sequence with one place."""

    labels: list[str]
    features: dict[str, int]
    """The row of `weights` for each feature, in order."""
    weights: scipy.sparse.csr_array
    bias: np.ndarray
    transitions: np.ndarray
    """The score of each label after each other."""
    rarity: np.ndarray | None = None
    """A classifier's inverse document frequency of each feature."""
    network_weight: float = USUAL_WEIGHT
    ngram_weight: float = USUAL_WEIGHT

    @property
    def classifies(self) -> bool:
        return self.rarity is not None

    def scores(self, inputs: Sequence[str]) -> np.ndarray:
        """Gives a row of scores for each of the words, or for a classifier one row for the one text."""
        if self.rarity is not None:
            return (text_vector(inputs[0], self.features, self.rarity) @ self.weights).toarray() + self.bias
        rows = [[self.features[x] for x in features if x in self.features] for features in word_features(inputs)]
        columns, ends = list(itertools.chain(*rows)), np.cumsum([0, *map(len, rows)])
        present = scipy.sparse.csr_array((np.ones(len(columns)), columns, ends), (len(rows), len(self.features)))
        return (present @ self.weights).toarray() + self.bias

    def decode(self, scores: np.ndarray, logits: np.ndarray | None = None) -> tuple[list[int], np.ndarray]:
        """Gives the numbers of the best labels, and the log-probabilities of all, with any logits of a network's."""
        transitions = self.transitions
        if logits is not None:
            scores = self.ngram_weight * scores + self.network_weight * logits
            transitions = self.ngram_weight * transitions
        return best_sequence(scores, transitions), log_probabilities(scores, transitions)

    def answer(self, inputs: Sequence[str], logits: np.ndarray | None = None) -> tuple[list[str], list[float]]:
        """Gives the labels of some words, or of a list of one text, with their probabilities."""
        if not inputs:
            return [], []
        best, chances = self.decode(self.scores(inputs), logits)
        return [self.labels[label] for label in best], np.exp(chances[range(len(best)), best]).tolist()

    def arrays(self) -> dict[str, np.ndarray]:
        """Gives all of the model as named arrays."""
        facts = {"format_version": FORMAT_VERSION, "labels": self.labels, "features": list(self.features)}
        facts |= {"network_weight": self.network_weight, "ngram_weight": self.ngram_weight}
        return {
            "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
            **{part: getattr(self.weights, part) for part in ("data", "indices", "indptr")},
            "bias": self.bias,
            "transitions": self.transitions,
            **({} if self.rarity is None else {"rarity": self.rarity}),
        }

    def to_bytes(self) -> bytes:
        file, arrays = io.BytesIO(), dict[str, Any](self.arrays())
        np.savez_compressed(file, **arrays)
        return file.getvalue()

    @classmethod
    def load(cls, file: Any) -> Self:
        """Reads what `to_bytes` wrote, from a path or an open file."""
        with np.load(file) as arrays:
            facts = json.loads(arrays["facts"].tobytes())
            if (version := facts.pop("format_version")) != FORMAT_VERSION:
                raise ValueError(f"it has format {version}, which needs a newer release")
            features = {feature: row for row, feature in enumerate(facts.pop("features"))}
            parts = arrays["data"], arrays["indices"], arrays["indptr"]
            weights = scipy.sparse.csr_array(parts, (len(features), len(facts["labels"])))
            weights.check_format()
            others = {name: arrays.get(name) for name in ("bias", "transitions", "rarity")}
            return cls(features=features, weights=weights, **others, **facts)
