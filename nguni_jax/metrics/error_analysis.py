"""Shows where a tagger or a classifier goes wrong: by label, by confusion, and on words that it has not seen."""

import collections
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nguni_jax.data.task import Example, Task, Unit, text_key
from nguni_jax.metrics.labels import Labels, in_seqevals_terms


class LabelScore(NamedTuple):
    precision: float
    recall: float
    f1: float
    support: int


class WordScore(NamedTuple):
    words: int
    accuracy: float | None


def unseen_words(trained_on: Iterable[Task], examples: Iterable[Example]) -> set[str]:
    """Finds the examples' words that no training sentence has, in that very spelling."""
    unseen = {text_key(word) for example in examples for word in example.inputs}
    return unseen.difference(text_key(word) for task in trained_on for x in task.examples("train") for word in x.inputs)


def by_label(unit: Unit, gold: Labels, predicted: Labels) -> dict[str, LabelScore]:
    """Scores each label from 0 to 100, or for spans each type, with the libraries that give the totals."""
    if unit == "span":
        from seqeval.metrics import classification_report

        truth, guesses = in_seqevals_terms(gold, predicted)
        if all(tag == "O" for tags in truth + guesses for tag in tags):
            return {}
        report = classification_report(truth, guesses, output_dict=True, zero_division=0)
        rows = {name: x.values() for name, x in report.items() if not name.endswith(" avg")}
    else:
        from sklearn.metrics import precision_recall_fscore_support

        flat = [list(itertools.chain.from_iterable(labels)) for labels in (gold, predicted)]
        names = sorted({*flat[0], *flat[1]})
        columns = precision_recall_fscore_support(*flat, labels=names, average=None, zero_division=0)
        rows = dict(zip(names, zip(*columns, strict=True), strict=True))
    return {
        name: LabelScore(100 * float(p), 100 * float(r), 100 * float(f), int(n)) for name, (p, r, f, n) in rows.items()
    }


def confusion(gold: Labels, predicted: Labels) -> dict[str, dict[str, int]]:
    """Counts each gold label's predictions, leaving out those never given."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for truth, guess in zip(*map(itertools.chain.from_iterable, (gold, predicted)), strict=True):
        counts[truth][guess] += 1
    return {label: dict(counts[label].most_common()) for label in sorted(counts)}


def confusion_rows(counts: dict[str, dict[str, int]], most_labels: int = 24) -> tuple[list[str], list[list[str]]]:
    """Lays the counts out as a matrix, or if that would be too wide as each label's commonest mistakes."""
    labels = sorted({*counts, *itertools.chain.from_iterable(counts.values())})
    if len(labels) <= most_labels:
        return ["gold \\ predicted", *labels], [[x, *(f"{counts[x].get(y, 0):,}" for y in labels)] for x in counts]
    mistakes = {x: [f"{y} ({n:,})" for y, n in counts[x].items() if y != x][:3] for x in counts}
    return ["gold", "most often taken for"], [[x, ", ".join(found)] for x, found in mistakes.items() if found]


def by_novelty(words: Labels, gold: Labels, predicted: Labels, unseen: Collection[str]) -> dict[str, WordScore]:
    """Gives the accuracy of the tags on the words that train has, and on the `unseen` ones."""
    right: dict[str, list[bool]] = {"seen": [], "unseen": []}
    for word, truth, guess in zip(*map(itertools.chain.from_iterable, (words, gold, predicted)), strict=True):
        right["unseen" if text_key(word) in unseen else "seen"].append(truth == guess)
    return {name: WordScore(len(x), 100 * sum(x) / len(x) if x else None) for name, x in right.items()}


class Errors(NamedTuple):
    labels: dict[str, LabelScore]
    confusion: dict[str, dict[str, int]]
    words: dict[str, WordScore]
    """It is empty for classification, and where the train split is not at hand."""

    def as_json(self) -> dict[str, dict]:
        labels, words = ({name: x._asdict() for name, x in part.items()} for part in (self.labels, self.words))
        return {"labels": labels, "confusion": self.confusion, "words": words}


def analyse(task: Task, split: str, examples: Sequence[Example], predicted: Labels) -> Errors:
    gold, words = [example.targets for example in examples], {}
    if task.kind == "tagging" and split != "train" and task.has("train"):
        words = by_novelty([x.inputs for x in examples], gold, predicted, unseen_words([task], examples))
    return Errors(by_label(task.unit, gold, predicted), confusion(gold, predicted), words)
