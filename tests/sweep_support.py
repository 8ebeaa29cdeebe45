"""What the tests of sweeps and of reports share."""

import csv
import json
import shutil
import statistics
from pathlib import Path

import pytest

from nguni_jax.platform.storage import sha256
from nguni_jax.sweep.records import CellResult
from tests import support

SHORT = ["--gin.EPOCHS=3", "--gin.text_to_text/TASK_FEATURE_LENGTHS={'inputs': 64, 'targets': 16}"]


def perturbed(model, folder):
    import safetensors.torch

    shutil.copytree(model, folder)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file(
        {name: 0.8 * x for name, x in tensors.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    return folder


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def rewrite_predictions(cell, task, change):
    """Makes a finished cell look as if its model had predicted `change(record)`, and had not been scored."""
    result = CellResult.read(cell / "result.json")
    path = result.used.predictions(cell, task)
    text = "".join(json.dumps(x | {"prediction": change(x)}) + "\n" for x in support.json_lines(path))
    path.write_text(text), (cell / path.name).write_text(text)
    result.used.tests[task].circumstances["predictions_sha256"] = sha256(path)
    result.used.tests[task].scorer = "another"
    result.write(cell / "result.json")


def is_midway(sweep):
    """Whether a run has saved its first checkpoint, and no later one."""
    try:
        return any(Path(sweep).glob("models/*/*/*/*/*/run/checkpoint_4"))
    except FileNotFoundError:
        return False


def assert_recomputable(sweep, t5x, *flags):
    """Every figure of results.csv, from `t5x score` on the saved predictions."""

    def score(task, *arguments):
        output = t5x("score --details", task, *arguments, *flags)
        return json.JSONDecoder().raw_decode(output)[0]

    runs, summaries = (rows(sweep / "report" / name) for name in ("runs.csv", "results.csv"))
    files, by_place = {}, {}
    for run in runs:
        if run["used"] == "True":
            files.setdefault((run["model"].lstrip("'"), run["trained_on"], run["task"]), {})[
                sweep / run["predictions"]
            ] = None
    for row in summaries:
        if row["source"] != "paper":
            by_place.setdefault((row["model"].lstrip("'"), row["trained_on"], row["task"]), []).append(row)
    assert by_place.keys() == files.keys()

    def pattern(place):
        return next(iter(files[place])).parents[2] / "seed-*" / f"{place[2]}.jsonl"

    for (model, training, task), of_place in by_place.items():
        found = [score(task, path) for path in files[model, training, task]]
        majority = score(task, sweep / "majority" / training / f"{task}.jsonl") if of_place[0]["majority"] else None
        baseline = next((row["baseline"].lstrip("'") for row in of_place if row["baseline"]), None)
        compared = baseline and score(
            task, pattern((model, training, task)), "--baseline", pattern((baseline, training, task))
        )
        for row in of_place:
            metric, values = row["metric"], [x["scores"][row["metric"]] for x in found]
            recomputed = {"n": len(values), "mean": statistics.mean(values)}
            if len(values) > 1:
                recomputed["deviation"] = statistics.stdev(values)
            if row["mean_without_leaked"] and training == task:
                recomputed["mean_without_leaked"] = statistics.mean(x["unseen_scores"][metric] for x in found)
            if row["mean_with_first_reference"]:
                singles = [score(task, path, "--references=1") for path in files[model, training, task]]
                recomputed["mean_with_first_reference"] = statistics.mean(x["scores"][metric] for x in singles)
            if majority:
                recomputed["majority"] = majority["scores"][metric]
            if compared and metric in compared["against_baseline"]:
                recomputed["p_value"] = compared["against_baseline"][metric]["p_value"]
            assert {name: float(row[name]) for name in recomputed} == pytest.approx(recomputed), row
            assert row["signature"] == found[0]["signatures"][metric]
