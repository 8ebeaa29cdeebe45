"""A sweep that is killed, and finished by two workers."""

import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests import support, sweep_support

pytestmark = pytest.mark.system


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["part", "whole"])
def test_killed_and_rerun_with_two_workers_gives_the_same_tables(whole, real_data, random_xlmr, random_byt5, t5x):
    models = [random_xlmr, sweep_support.perturbed(random_xlmr, Path("xlmr-2"))]
    flags = [
        "--seeds=2",
        "--gin.SAVE_PERIOD=4",
        *sweep_support.SHORT,
        "--gin.TRAIN_STEPS=12",
        "--gin.LEARNING_RATE=1e-2",
    ]
    if whole:
        models += [random_byt5, sweep_support.perturbed(random_byt5, Path("byt5-2"))]
    command = ["nglueni", *models, *flags, *([] if whole else ["--tasks=nchlt_pc_xh"])]
    output = t5x(*command, "--out=straight")
    total = len(list(Path("straight").rglob("result.json")))
    assert total == (168 if whole else 4)
    assert ("nchlt_genre_xh (train)" in output) == whole

    first = subprocess.Popen(support.argv(*command, "--out=broken"), stderr=subprocess.DEVNULL)
    while len(list(Path("broken").glob("models/*/*/*/*/result.json"))) < total // 2 or not sweep_support.is_midway(
        "broken"
    ):
        assert first.poll() is None
        time.sleep(0.005)
    first.send_signal(signal.SIGKILL)
    first.wait()
    with Path("workers.log").open("a") as shared:
        workers = [subprocess.Popen(support.argv(*command, "--out=broken"), stderr=shared) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    log = Path("workers.log").read_text()
    assert log.count(", seed ") == total - total // 2
    assert "Resuming from" in log

    assert t5x("report straight").replace("straight", "broken") == t5x("report broken")
    for name in "results.csv", "runs.csv", "index.html":
        assert Path("straight/report", name).read_text() == Path("broken/report", name).read_text()
    sweep_support.assert_recomputable(Path("broken"), t5x)
