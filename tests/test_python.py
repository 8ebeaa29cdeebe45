"""Training, evaluating and exporting from Python, and the trackers."""

import json
import sqlite3
from pathlib import Path

import pytest

from nguni_jax import api
from tests import support, xlmr_support


def test_the_functions_do_what_the_commands_do(random_xlmr, t5x, one_shape):
    xlmr_support.write_tasks()
    files, settings = ["finetune.gin", Path("tasks.gin")], {"mixture_or_task_name": "ner", "model_dir": Path("run")}
    run = api.train(files, **settings, initial_checkpoint_path=random_xlmr, epochs=2, learning_rate=1e-2)
    assert (run["step"], run["finished"]) == (3, True)
    flags = f"--gin.INITIAL_CHECKPOINT_PATH={random_xlmr} --gin.EPOCHS=2 --gin.LEARNING_RATE=1e-2 --gin.MODEL_DIR=typed"
    t5x(f"train --gin_file=finetune.gin --gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME=ner {flags}")
    support.assert_same_weights("typed", api.export("run", "out"))
    assert api.evaluate("run/config.gin")["ner"]["accuracy"] == pytest.approx(run["validation"]["accuracy"])
    with pytest.raises(api.UserError, match="LEARNING_RATE"):
        api.train(files, **settings, learning_rat=1)
    with pytest.raises(api.UserError, match="dtype"):
        api.export("run", "other", dtype="float16")


def test_a_tracker_that_is_not_installed_is_named_before_any_work(t5x, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(api.UserError, match="pip install wandb"):
        api.train("demo.gin", report_to="wandb")
    assert not Path("runs").exists()


@pytest.mark.system
@pytest.mark.parametrize("tracker", ["wandb", "trackio"])
def test_a_tracker_gets_every_loss(tracker, tmp_path):
    folders = {name: str(tmp_path) for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "TRACKIO_DIR")}
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
    support.command(support.SHORT_RUN, f"--gin.REPORT_TO={tracker}", env=folders | offline, cwd=tmp_path)
    losses = support.losses(tmp_path / "runs/demo")
    if tracker == "wandb":
        stored = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
        assert all(repr(loss).encode() in stored for loss in losses)
    else:
        rows = sqlite3.connect(tmp_path / "nguni-jax.db").execute("select metrics from metrics order by step")
        assert [x["train/loss"] for x in (json.loads(row) for (row,) in rows) if "train/loss" in x] == losses
