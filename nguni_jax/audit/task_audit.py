"""Audits a labelled task: leakage, the score of always giving one answer, and lengths."""

import array
import collections
from typing import Any

import numpy as np

from nguni_jax.data.task import Task
from nguni_jax.metrics.scoring import compute_scores, values
from nguni_jax.platform import console

_PERCENTILES = {"median": 50, "90%": 90, "99%": 99, "max": 100}


def _describe_split(task: Task, split: str) -> tuple[dict[str, Any], np.ndarray]:
    """Reads a split once, and gives its facts and a hash of each input."""
    lengths: dict[str, array.array] = collections.defaultdict(lambda: array.array("i"))
    keys = array.array("q")
    labels: collections.Counter[str] = collections.Counter()
    for example in task.examples(split):
        keys.append(hash(example.key))
        lengths["input_words"].append(len(example.inputs if task.kind == "tagging" else example.text.split()))
        lengths["input_bytes"].append(len(example.text.encode()))
        if task.kind == "text_to_text":
            lengths["target_bytes"].extend(len(text.encode()) for text in example.targets)
        else:
            labels.update(example.targets)
    facts = {
        "examples": len(keys),
        "in_train": None,
        "labels": dict(labels.most_common()),
        "lengths": {
            measure: {name: int(np.percentile(found, q, method="inverted_cdf")) for name, q in _PERCENTILES.items()}
            for measure, found in lengths.items()
        },
    }
    return facts, np.frombuffer(keys, np.int64)


def audit_task(task: Task) -> dict[str, Any]:
    """Audits the splits that are on this machine."""
    described = {split: _describe_split(task, split) for split in task.splits if task.has(split)}
    splits = {split: facts for split, (facts, _) in described.items()}
    if "train" in described:
        train = described.pop("train")[1]
        train.sort()
        for facts, keys in described.values():
            facts["in_train"] = int((train.searchsorted(keys, "right") > train.searchsorted(keys)).sum())
    majority = None
    if task.kind != "text_to_text" and "test" in splits:
        chosen_on = next(iter(splits))
        label = next(iter(splits[chosen_on]["labels"]))
        gold = [example.targets for example in task.examples("test")]
        scores = compute_scores(task, gold, [[label] * len(targets) for targets in gold])
        majority = {"label": label, "chosen_on": chosen_on, "scores": values(scores)}
    return {"splits": splits, "missing_splits": [x for x in task.splits if x not in splits], "majority": majority}


def show_task_audit(name: str, audit: dict[str, Any]) -> None:
    def leaked(split: dict[str, Any]) -> str:
        return (
            "-" if split["in_train"] is None else f"{split['in_train']:,} ({split['in_train'] / split['examples']:.1%})"
        )

    splits = audit["splits"].items()
    console.report(name, style="bold")
    if splits:
        console.report_table(
            ("split", "examples", "also in train"), [(x, f"{y['examples']:,}", leaked(y)) for x, y in splits]
        )
        lengths = [
            (f"{split} {measure.replace('_', ' ')}", *(f"{length:,}" for length in found.values()))
            for split, facts in splits
            for measure, found in facts["lengths"].items()
        ]
        console.report_table(("length", *_PERCENTILES), lengths)
    if majority := audit["majority"]:
        scores = ", ".join(f"{metric} {value:.1f}" for metric, value in majority["scores"].items())
        answer = f"{majority['label']}, the commonest in {majority['chosen_on']},"
        console.report(f"  Always answering {answer} scores {scores} on test.")
    if audit["missing_splits"]:
        console.report(f"  Not on this machine: {', '.join(audit['missing_splits'])}. See `t5x data fetch {name}`.")
