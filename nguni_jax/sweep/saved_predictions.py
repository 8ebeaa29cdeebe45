"""Scores the predictions that a sweep saved. A change to a scorer therefore costs no training."""

import functools
import itertools
from pathlib import Path
from typing import Any

from nguni_jax import __version__, metrics
from nguni_jax.data.files.file import File
from nguni_jax.data.files.readers import json_objects
from nguni_jax.metrics.labels import UNKNOWN
from nguni_jax.metrics.scoring import Gold, Leaks, scores_by_unit, values
from nguni_jax.metrics.signed_score import has_java, library
from nguni_jax.platform.storage import fingerprint, sha256
from nguni_jax.sweep.records import Attempt, Plan, Scores, TestResult, TestSet

_LIBRARIES = ("sacrebleu", "seqeval", "scikit-learn", "pycocoevalcap")

Rows = list[list[str]]


def read_records(path: Path, limit: int | None = None) -> list[dict[str, Any]]:
    return [record for _, record in itertools.islice(json_objects(File(path)), limit)]


def gold_and_predictions(path: Path, test_set: TestSet) -> tuple[Rows, Rows]:
    """Reads a file as the scorers take it, with each label spelt as the test set spells it."""
    records = read_records(path)
    gold, predictions = (
        [[x[name]] if isinstance(x[name], str) else x[name] for x in records] for name in ("target", "prediction")
    )
    if test_set.labels:
        spellings = {label.lower(): label for label in test_set.labels} | {label: label for label in test_set.labels}
        predictions = [[spellings.get(x) or spellings.get(x.lower(), UNKNOWN) for x in row] for row in predictions]
    return gold, predictions


@functools.cache
def _scoring_code() -> str:
    """Digests the scorers' own source, so that no change to them can go unnoticed."""
    sources = sorted(Path(metrics.__file__).parent.glob("*.py"))
    return fingerprint(__version__, list(map(sha256, sources)), list(map(library, _LIBRARIES)))


def _scorer(test_set: TestSet) -> str:
    uses_java = test_set.unit == "text" and has_java()
    return fingerprint(_scoring_code(), uses_java, test_set.unit, test_set.labels, test_set.leaked)


def has_current_scores(test: TestResult, test_set: TestSet) -> bool:
    return test.scorer == _scorer(test_set) and not (test.lacks_scores and has_java())


def _or_earlier(scores: Scores, earlier: Scores) -> Scores:
    """Keeps the scores that needed Java, on a machine that cannot compute them again."""
    return {name: earlier.get(name) if value is None else value for name, value in scores.items()}


def _scored(test: TestResult, path: Path, plan: Plan, task: str) -> TestResult:
    test_set = plan.tests[task]
    targets, predictions = gold_and_predictions(path, test_set)
    leaked = set(test_set.leaked or ())
    leaks = None if test_set.leaked is None else Leaks([plan.training], [n in leaked for n in range(len(targets))])
    gold = Gold(task=task, split="test", digest=test.digest, unit=test_set.unit, targets=targets)
    scored = gold.score(predictions, leaks, test.circumstances.get("prompting")).as_json() | {
        "scorer": _scorer(test_set)
    }
    new = TestResult.model_validate(test.model_dump() | scored)

    new.signatures |= {name: test.signatures[name] for name in test.scores if new.scores.get(name) is None}
    new.scores = _or_earlier(new.scores, test.scores)
    if new.unseen_scores and new.unseen_examples == test.unseen_examples:
        new.unseen_scores = _or_earlier(new.unseen_scores, test.unseen_scores or {})
    # Format 1 does not list the leaked examples. Its count is right only for a model trained on the task alone.
    if plan.format_version == 1 and task == plan.training and new.scores == test.scores:
        new.unseen_examples, new.unseen_scores = test.unseen_examples, test.unseen_scores
    if (test_set.is_translation or test.first_reference_scores) and any(len(texts) > 1 for texts in targets):
        against_first = values(scores_by_unit("text", [texts[:1] for texts in targets], predictions))
        new.first_reference_scores = _or_earlier(against_first, test.first_reference_scores)
    return new


def refresh_scores(attempt: Attempt, cell: Path, plan: Plan) -> None:
    """Computes those of the attempt's scores that are missing or that another scorer gave. It writes nothing."""
    for task, test_set in plan.tests.items():
        if not has_current_scores(attempt.tests[task], test_set):
            attempt.tests[task] = _scored(attempt.tests[task], attempt.predictions(cell, task), plan, task)
