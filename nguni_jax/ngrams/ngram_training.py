"""Fits a model of n-grams to some tasks' train splits. Nothing in it is random."""

import collections
import itertools
import tempfile
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from nguni_jax.data.task import Example, Task, digest
from nguni_jax.ngrams.ngram_model import NgramModel, text_features, text_vector, word_features
from nguni_jax.platform.errors import UserError

MAX_CHARACTERS = {"tagging": 10_000_000, "classification": 200_000_000}

# A change to the fit must raise the baseline's REVISION, and TRAINER_REVISION for the sweeps' other cells.
_CRF = {"c1": 0.05, "c2": 0.4, "max_iterations": 60, "feature.possible_transitions": True}
_NEVER_SEEN = -20.0  # The bias of a label that no example has.
_MARGIN_TO_LOGIT = 4  # An SVM's margins lie around -1 and 1, and are much less sure than a network's logits.

_latest: dict[tuple, NgramModel] = {}


def _fit_tagger(examples: Sequence[Example], labels: list[str]) -> NgramModel:
    import pycrfsuite

    # CRFsuite gets numbers for names, since its weights are read back from text that a name could break.
    rows = collections.defaultdict[str, int](itertools.count().__next__)
    columns = {label: column for column, label in enumerate(labels)}
    trainer, crf = pycrfsuite.Trainer(params=_CRF, verbose=False), pycrfsuite.Tagger()
    for example in examples:
        words = [[str(rows[feature]) for feature in features] for features in word_features(example.inputs)]
        trainer.append(words, [str(columns[label]) for label in example.targets])
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/crf")
        with crf.open(f"{folder}/crf"):
            fitted = crf.info()

    def as_matrix(weights: dict[tuple[str, str], float], height: int) -> scipy.sparse.csr_array:
        places = np.array(list(weights), np.int32).reshape(-1, 2).T
        return scipy.sparse.csr_array((list(weights.values()), places), (height, len(labels)), np.float32)

    weights, names = as_matrix(fitted.state_features, len(rows)), list(rows)
    in_use = np.flatnonzero(weights.count_nonzero(axis=1))  # The L1 penalty leaves most features with no weight.
    return NgramModel(
        labels=labels,
        features={names[row]: number for number, row in enumerate(in_use)},
        weights=weights[in_use],
        bias=np.array([0 if str(column) in fitted.labels else _NEVER_SEEN for column in columns.values()]),
        transitions=as_matrix(fitted.transitions, len(labels)).toarray(),
    )


def _fit_classifier(examples: Sequence[Example], labels: list[str]) -> NgramModel:
    from sklearn.svm import LinearSVC

    texts_with = collections.Counter(ngram for example in examples for ngram in text_features(example.text))
    features = {ngram: row for row, ngram in enumerate(texts_with)}
    rarity = (1 + np.log((1 + len(examples)) / (1 + np.array(list(texts_with.values()))))).astype(np.float32)
    targets = [labels.index(example.targets[0]) for example in examples]
    seen = sorted(set(targets))
    weights, bias = np.zeros((len(features), len(labels)), np.float32), np.full(len(labels), _NEVER_SEEN)
    bias[seen] = 0
    if len(seen) > 1:
        vectors = scipy.sparse.vstack([text_vector(example.text, features, rarity) for example in examples])
        svm = LinearSVC(class_weight="balanced", random_state=0).fit(vectors, targets)
        signs = [-1, 1] if len(seen) == 2 else 1  # Two classes share one margin.
        weights[:, seen], bias[seen] = (_MARGIN_TO_LOGIT * x * signs for x in (svm.coef_.T, svm.intercept_))
    return NgramModel(
        labels=labels,
        features=features,
        weights=scipy.sparse.csr_array(weights),
        bias=bias,
        transitions=np.zeros((1, 1)),
        rarity=rarity,
    )


def training_examples(tasks: Sequence[Task]) -> list[Example]:
    """Reads the train splits, and refuses more text than the fit could hold in memory."""
    examples, limit, characters = [], MAX_CHARACTERS[tasks[0].kind], 0
    for example in (example for task in tasks for example in task.examples("train")):
        examples.append(example)
        if (characters := characters + len(example.text)) > limit:
            raise UserError(
                f"The n-gram model trains on at most {limit:,} characters for {tasks[0].kind}, and "
                f"{', '.join(task.name for task in tasks)} has more. Set MAX_TRAIN_EXAMPLES, or go without it."
            )
    return examples


def fit_ngrams(examples: Sequence[Example], kind: str, labels: Sequence[str]) -> NgramModel:
    """Fits a tagger or a classifier. The latest is kept, since all of a sweep's seeds ask for the same one."""
    if (key := (digest(examples), kind, tuple(labels))) not in _latest:
        _latest.clear()
        _latest[key] = (_fit_tagger if kind == "tagging" else _fit_classifier)(examples, list(labels))
    return _latest[key]
