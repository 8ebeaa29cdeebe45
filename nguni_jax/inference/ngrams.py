"""A baseline with no pretraining: a CRF for tags, and a linear model for labels, both on character n-grams."""

import itertools
import tempfile
from collections.abc import Sequence
from typing import Any

from nguni_jax.data.task import Example, Task, text_key
from nguni_jax.inference.trained_model import Model
from nguni_jax.metrics.signed_score import library

NAME = "ngrams"
REVISION = "ngrams-1"
"""It stands for the weights in a sweep. Raise it when the same data would come to give other predictions."""

_CRF = {"c1": 0.05, "c2": 0.05, "max_iterations": 100, "feature.possible_transitions": True}


def _shape(word: str) -> str:
    classes = ("X" if x.isupper() else "x" if x.isalpha() else "9" if x.isdigit() else x for x in word)
    return "".join(kind for kind, _ in itertools.groupby(classes))


def _affixes(word: str, longest: int) -> list[str]:
    sizes = range(1, min(longest, len(word)) + 1)
    return [*(f"prefix={word[:n]}" for n in sizes), *(f"suffix={word[-n:]}" for n in sizes)]


def _features(words: Sequence[str]) -> list[list[str]]:
    """Describes each word by its affixes, its inner n-grams and its shape, and by its neighbours."""
    words = [text_key(word) for word in words]
    outlines = [[f"word={x.lower()}", f"shape={_shape(x)}", *_affixes(x.lower(), 3)] for x in words]
    outlines = [["start"], *outlines, ["end"]]

    def of_word(place: int, word: str) -> list[str]:
        inner = (f"inner={word[start : start + n]}" for n in (3, 4) for start in range(len(word) - n + 1))
        neighbours = (f"{offset:+}:{x}" for offset in (-1, 1) for x in outlines[place + offset])
        return list(dict.fromkeys(["bias", *outlines[place], *_affixes(word, 6), *inner, *neighbours]))

    return [of_word(place, word.lower()) for place, word in enumerate(words, 1)]


class _Tagger(Model):
    kind = "tagging"

    def __init__(self, examples: Sequence[Example]) -> None:
        import pycrfsuite

        super().__init__(NAME)
        trainer = pycrfsuite.Trainer(params=_CRF, verbose=False)
        for example in examples:
            trainer.append(_features(example.inputs), example.targets)
        self._crf = pycrfsuite.Tagger()
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(f"{folder}/crf")
            self._crf.open(f"{folder}/crf")

    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        return [self._crf.tag(_features(words)) for words in inputs]

    def protocol(self) -> dict[str, Any]:
        return {"weights": REVISION, "library": library("python-crfsuite")}


class _Classifier(Model):
    kind = "classification"

    def __init__(self, examples: Sequence[Example]) -> None:
        from sklearn.dummy import DummyClassifier
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        super().__init__(NAME)
        labels = [example.targets[0] for example in examples]
        counts = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        linear = LinearSVC(class_weight="balanced", random_state=0) if len(set(labels)) > 1 else DummyClassifier()
        self._pipeline = make_pipeline(counts, linear).fit([example.key for example in examples], labels)

    def answer(self, inputs: Sequence[Sequence[str]], task: Task | None = None) -> list[list[str]]:
        return [[str(label)] for label in self._pipeline.predict([text_key(text) for (text,) in inputs])]

    def protocol(self) -> dict[str, Any]:
        return {"weights": REVISION, "library": library("scikit-learn")}


def train_ngrams(tasks: Sequence[Task]) -> Model:
    """Fits the baseline on the tasks' train splits together. Nothing in it is random."""
    examples = [example for task in tasks for example in task.examples("train")]
    return (_Tagger if tasks[0].kind == "tagging" else _Classifier)(examples)
