"""Stopping, failing and starting again lose nothing."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import jax
import pytest

from tests import support
from tests.support import SHORT_RUN

pytestmark = pytest.mark.system

LONG_RUN = "train --gin_file=demo.gin --gin.TRAIN_STEPS=150 --gin.SAVE_PERIOD=20 --gin.KEEP_CHECKPOINTS=1"


def signal_when(condition, number, folder):
    with subprocess.Popen(
        support.argv(LONG_RUN, f"--gin.MODEL_DIR={folder}"), stderr=subprocess.PIPE, text=True
    ) as run:
        while not condition():
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.001)
        run.send_signal(number)
        return run.communicate()[1], run.returncode


def logged_steps(folder):
    return (folder / "metrics.jsonl").read_text().count("\n") if (folder / "metrics.jsonl").exists() else 0


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators add in an order that varies")
def test_a_run_killed_in_every_way_ends_bit_identical(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # A run this long earns back its compilation.
    steady, killed = tmp_path / "steady", tmp_path / "killed"
    support.command(LONG_RUN, f"--gin.MODEL_DIR={steady}")

    signal_when(lambda: logged_steps(killed) >= 33, signal.SIGKILL, killed)
    unfinished = killed / "checkpoint_60.orbax-checkpoint-tmp"
    signal_when(unfinished.exists, signal.SIGKILL, killed)
    assert unfinished.exists() and (killed / "checkpoint_40").exists()
    output, status = signal_when(lambda: logged_steps(killed) >= 85, signal.SIGTERM, killed)
    assert status == 143 and "Stopped by SIGTERM" in output
    assert (killed / f"checkpoint_{logged_steps(killed)}").exists()
    assert "Resuming from" in support.command(LONG_RUN, f"--gin.MODEL_DIR={killed}")

    support.assert_same_weights(steady, killed)
    assert support.losses(killed) == support.losses(steady)
    assert support.json_lines(killed / "training_eval/metrics.jsonl") == support.json_lines(
        steady / "training_eval/metrics.jsonl"
    )
    assert [path.name for path in killed.glob("checkpoint*")] == ["checkpoint_150"]


@pytest.fixture
def stopped_run(finished_run, tmp_path):
    """The short run as it stood at step 8, in the folder that SHORT_RUN uses."""
    folder = shutil.copytree(finished_run, tmp_path / "runs/demo")
    shutil.rmtree(folder / "checkpoint_12")
    return folder


def test_a_finished_run_is_left_alone(t5x, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "runs/demo")
    before = support.snapshot(folder)
    assert "already complete" in t5x(SHORT_RUN)
    assert support.snapshot(folder) == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gin.LEARNING_RATE=0.1", "LEARNING_RATE was 0.003 and is now 0.1"),
        ("--gin.network.T5Config.emb_dim=32", "network.T5Config.emb_dim was 64 and is now 32"),
        ("--gin.DTYPE=bfloat16", "DTYPE was 'float32' and is now 'bfloat16'"),
        ("--gin.TRAIN_STEPS=10", "was 12 and is now 10"),
        ("--gin.CORPUS={'xh': 'default'}", "languages was ['nr', 'ss', 'xh', 'zu'] and is now ['xh']"),
        ("--gin.CORPUS={'xh': 'new.txt', 'zu': 'default', 'nr': 'default', 'ss': 'default'}", "for xh has changed"),
    ],
)
def test_a_changed_run_is_refused_with_the_change(flag, message, t5x, stopped_run):
    Path("new.txt").write_text("Molo " * 100)
    before = support.snapshot(stopped_run)
    assert message in t5x(SHORT_RUN, flag, fails=True)
    assert support.snapshot(stopped_run) == before


def test_devices_microbatches_and_logging_may_change(stopped_run, finished_run):
    flags = "--gin.SHARDING=full --gin.NUM_MICROBATCHES=2 --gin.EVAL_PERIOD=0 --gin.SAVE_PERIOD=99"
    support.command(
        f"{SHORT_RUN} {flags}", cwd=stopped_run.parents[1], env={"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    )
    assert support.losses(stopped_run) == pytest.approx(support.losses(finished_run), rel=2e-5)


def test_an_extended_run_says_so_in_its_card(t5x, stopped_run):
    assert "extended from 12 to 14" in t5x(SHORT_RUN, "--gin.TRAIN_STEPS=14", "--gin.DROPOUT_RATE=0.1")
    t5x("export runs/demo out")
    assert "At step 8 the run, planned to end at step 12, was made longer" in Path("out/README.md").read_text()


@pytest.mark.parametrize("keeping", ["--gin.KEEP_CHECKPOINTS=None", "--gin.KEEP_CHECKPOINTS=1 --gin.KEEP_PERIOD=1"])
def test_an_extended_run_keeps_what_it_was_told_to_keep(keeping, t5x):
    run = "train --gin_file=demo.gin --gin.SAVE_PERIOD=1 --gin.EVAL_PERIOD=0"
    t5x(f"{run} --gin.TRAIN_STEPS=4 {keeping}")
    t5x(f"{run} --gin.TRAIN_STEPS=6")
    refusal = t5x(f"{run} --gin.TRAIN_STEPS=8 --gin.KEEP_CHECKPOINTS=4 --gin.KEEP_PERIOD=None", fails=True)
    assert "was told to keep checkpoint_1, checkpoint_2, which" in refusal
    assert len(list(Path("runs/demo").glob("checkpoint_*"))) == 6


def test_a_stored_run_resumes_with_a_setting_that_it_never_used(t5x, stopped_run, finished_run):
    config, metadata = stopped_run / "config.gin", stopped_run / "checkpoint_8/model/metadata"
    config.write_text(config.read_text() + "PACK = True\n")
    stored = json.loads(metadata.read_text())
    stored["history"][0]["recipe"]["PACK"] = True
    metadata.write_text(json.dumps(stored))
    assert "DATA_SEED = 1 would have no effect" in t5x(SHORT_RUN, "--gin.DATA_SEED=1", fails=True)
    t5x(SHORT_RUN, "--gin.PACK=True")
    assert support.losses(stopped_run) == pytest.approx(support.losses(finished_run), rel=2e-5)
    t5x("export runs/demo out")
    assert "PACK" not in Path("out/README.md").read_text()


@pytest.mark.parametrize("item", ["weights", "optimizer", "model"])
def test_a_truncated_checkpoint_is_named_and_nothing_is_touched(item, t5x, stopped_run, finished_run):
    largest = max(
        (path for path in (stopped_run / "checkpoint_8" / item).rglob("*") if path.is_file()),
        key=lambda path: path.stat().st_size,
    )
    os.truncate(largest, largest.stat().st_size // 2)
    before = support.snapshot(stopped_run)
    message = support.command(SHORT_RUN, fails=True).splitlines()[-1]
    assert "checkpoint_8 is damaged" in message and "go on from checkpoint_4" in message
    assert support.snapshot(stopped_run) == before
    (stopped_run / "checkpoint_8").rename("aside")
    t5x(SHORT_RUN)
    assert support.losses(stopped_run) == pytest.approx(support.losses(finished_run), rel=2e-5)


def test_a_checkpoint_changed_in_place_is_noticed(t5x, stopped_run):
    largest = max((stopped_run / "checkpoint_8/weights").rglob("d/*"), key=lambda path: path.stat().st_size)
    with largest.open("rb+") as file:
        file.seek(largest.stat().st_size // 2)
        file.write(bytes(64))
    assert "is damaged" in t5x("export runs/demo out", fails=True)
    assert "is damaged" in t5x(SHORT_RUN, fails=True)


def test_a_run_saves_when_its_terminal_has_gone(tmp_path):
    with subprocess.Popen(support.argv(LONG_RUN, f"--gin.MODEL_DIR={tmp_path}"), stderr=subprocess.PIPE) as run:
        while b"validation loss" not in run.stderr.readline():
            assert run.poll() is None
        run.stderr.close()
        while not logged_steps(tmp_path):
            assert run.poll() is None
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130
    assert (tmp_path / f"checkpoint_{logged_steps(tmp_path)}").exists()


def test_a_failed_save_keeps_the_earlier_checkpoints(t5x, stopped_run, finished_run):
    """A limit on file size fails writes as a full disk does, and needs no privileges."""
    before = support.snapshot(stopped_run / "checkpoint_8")
    limited = ["sh", "-c", 'ulimit -f 60 && exec "$@"', "sh"]
    output = support.command(SHORT_RUN, "--gin.KEEP_CHECKPOINTS=1", wrapper=limited, fails=True)
    assert output.splitlines()[-1].startswith("error: Could not write runs/demo/checkpoint_12: File too large")
    assert sorted(path.name for path in stopped_run.glob("checkpoint*[0-9]")) == ["checkpoint_4", "checkpoint_8"]
    assert support.snapshot(stopped_run / "checkpoint_8") == before
    t5x(SHORT_RUN)
    assert support.losses(stopped_run) == pytest.approx(support.losses(finished_run), rel=2e-5)


def test_two_runs_cannot_share_a_folder(tmp_path):
    from nguni_jax.jobs.run_folder import claim

    with claim(tmp_path):
        assert "Another run is writing" in support.command(SHORT_RUN, f"--gin.MODEL_DIR={tmp_path}", fails=True)


def test_another_programs_folder_is_refused(t5x):
    Path("runs/demo/checkpoint_5").mkdir(parents=True)
    assert "not one of our run folders" in t5x(SHORT_RUN, fails=True)
    assert [path.name for path in Path("runs/demo").iterdir()] == ["checkpoint_5"]


@pytest.mark.parametrize("file", ["run.json", "checkpoint_8/model/metadata"])
def test_a_later_format_asks_for_an_upgrade(file, t5x, stopped_run):
    (stopped_run / file).write_text(json.dumps({"format_version": 99}))
    assert "Upgrade nguni-jax" in t5x(SHORT_RUN, fails=True)
