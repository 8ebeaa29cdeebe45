"""`t5x train`, through the command."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import support
from tests.support import SHORT_RUN

pytestmark = pytest.mark.system


@support.needs_data
def test_the_papers_recipe_on_real_text(t5x, tmp_path):
    support.write_random_t5(tmp_path / "base")
    codes = {"xh": "xho", "zu": "zul", "nr": "nbl", "ss": "ssw"}
    files = {language: support.FEERSUM / code / f"improved_{code}.txt" for language, code in codes.items()}
    t5x(
        "train --gin_file=nguni_byt5.gin --gin.INITIAL_CHECKPOINT_PATH=base --gin.BATCH_SIZE=4 --gin.TRAIN_STEPS=30",
        "--gin.WARMUP_STEPS=3",
        "--gin.LEARNING_RATE=1e-2",
        "--gin.EVAL_EXAMPLES=4",
        f"--gin.CORPUS={ {language: str(path) for language, path in files.items()} }",
    )
    validation = support.json_lines("runs/nguni_byt5/training_eval/metrics.jsonl")
    for language in codes:
        first, last = (record["loss"] for record in validation if record["task"].endswith(language))
        assert last < first - 2

    t5x("export runs/nguni_byt5 out")
    support.assert_same_logits("runs/nguni_byt5", support.torch_model("out"))
    texts = json.loads(Path("out/nguni_jax.json").read_text())["history"][0]["texts"]
    trained = np.array([texts[language]["tokens_trained"] for language in files])
    weights = np.array([path.stat().st_size for path in files.values()]) ** 0.3
    assert trained.sum() == 30 * 4 * 1193
    np.testing.assert_allclose(trained / trained.sum(), weights / weights.sum(), atol=0.015)


def test_the_run_folder(finished_run):
    import tensorflow as tf

    def events(name):
        (file,) = (finished_run / name).glob("events.out.tfevents.*")
        stored = tf.compat.v1.train.summary_iterator(str(file))
        return [
            (event.step, value.simple_value) for event in stored for value in event.summary.value if value.tag == "loss"
        ]

    assert sorted(path.name for path in finished_run.glob("check*")) == [
        "checkpoint_12",
        "checkpoint_4",
        "checkpoint_8",
    ]
    assert "TRAIN_STEPS = 12\n" in (finished_run / "config.gin").read_text()
    assert events("train") == list(enumerate(support.losses(finished_run), 1))
    assert [step for step, _ in events("training_eval/demo_span_corruption_zu")] == [0, 6, 12]
    assert len(support.json_lines(finished_run / "training_eval/metrics.jsonl")) == 3 * 4


@pytest.mark.parametrize(
    ("devices", "flags"),
    [(1, "--gin.NUM_MICROBATCHES=4"), (8, "--gin.SHARDING=data"), (8, "--gin.SHARDING=full --gin.NUM_MICROBATCHES=3")],
)
def test_devices_and_microbatches_give_the_same_losses(devices, flags, finished_run, tmp_path):
    """Dropout is on, which is the harder case."""
    env = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    output = support.command(f"{SHORT_RUN} {flags}", f"--gin.MODEL_DIR={tmp_path}", env=env)
    assert f"{devices} x cpu" in output
    for log in "metrics.jsonl", "training_eval/metrics.jsonl":
        ours, expected = (
            [record["loss"] for record in support.json_lines(run / log)] for run in (tmp_path, finished_run)
        )
        np.testing.assert_allclose(ours, expected, rtol=2e-5)
    assert (
        support.relative_error(support.weights_of(tmp_path)["embedding"], support.weights_of(finished_run)["embedding"])
        < 1e-5
    )


def test_a_sentencepiece_model_trains_and_exports(t5x):
    import transformers

    name = support.hub_model("google/flan-t5-small")
    output = t5x(
        "train --gin_file=nguni_byt5.gin --gin.MIXTURE_OR_TASK_NAME=demo_span_corruption_xh --gin.TRAIN_STEPS=2",
        "--gin.BATCH_SIZE=2",
        "--gin.OPTIMIZER=adafactor",
        "--gin.TASK_FEATURE_LENGTHS={'inputs': 32, 'targets': 16}",
        f"--gin.INITIAL_CHECKPOINT_PATH={name}",
    )
    assert "sentinels 32099, 32098" in output
    t5x("export runs/nguni_byt5 out")
    support.assert_same_logits("runs/nguni_byt5", support.torch_model("out"))
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(x)("Molo <extra_id_0> é") for x in ("out", name))
    assert ours == theirs
    assert f"base_model: {name}" in Path("out/README.md").read_text()


def test_steps_count_from_the_initial_checkpoint(t5x, finished_run):
    start = f"train --gin_file=demo.gin --gin.INITIAL_CHECKPOINT_PATH={finished_run}/checkpoint_8 --gin.WARMUP_STEPS=2"
    assert "includes the initial checkpoint's 8 steps" in t5x(start, "--gin.TRAIN_STEPS=4", fails=True)
    t5x(start, "--gin.TRAIN_STEPS=12", "--gin.MODEL_DIR=absolute")
    t5x(start, "--gin.TRAIN_STEPS_RELATIVE=4", "--gin.MODEL_DIR=relative")
    support.assert_same_weights("absolute", "relative")
    logged = [(record["step"], record["learning_rate"]) for record in support.json_lines("relative/metrics.jsonl")]
    assert logged == [(9, 0), (10, 0.0015), (11, 0.003), (12, 0.0015)]


def test_epochs_and_retention(t5x):
    t5x(
        "train --gin_file=demo.gin --gin.EPOCHS=3.5 --gin.SAVE_MINUTES=1e-9 --gin.KEEP_CHECKPOINTS=2",
        "--gin.KEEP_PERIOD=3",
    )
    steps = sorted(int(path.name.removeprefix("checkpoint_")) for path in Path("runs/demo").glob("checkpoint*"))
    assert steps == [3, 6, 8, 9]  # The sample holds 40 examples, and a step takes 16.


def test_the_presets_warm_up_shrinks_with_a_short_run_and_stays_when_it_is_extended(t5x, random_byt5):
    run = (
        f"train --gin_file=nguni_byt5.gin --gin.INITIAL_CHECKPOINT_PATH={random_byt5} --gin.BATCH_SIZE=2 "
        "--gin.MIXTURE_OR_TASK_NAME=demo_span_corruption_xh --gin.EVAL_PERIOD=0"
    )
    lengths = "--gin.TASK_FEATURE_LENGTHS={'inputs': 64, 'targets': 16}"
    assert "ends inside" not in t5x(run, lengths, "--gin.TRAIN_STEPS=4")
    t5x(run, lengths, "--gin.TRAIN_STEPS=6")
    rates = [record["learning_rate"] for record in support.json_lines("runs/nguni_byt5/metrics.jsonl")]
    assert rates == pytest.approx([0, 5e-5, 1e-4, 5e-5, 5e-5, 2.5e-5])
    assert "WARMUP_STEPS = 2\n" in Path("runs/nguni_byt5/config.gin").read_text()
    t5x(run, lengths, "--gin.TRAIN_STEPS=2", "--gin.WARMUP_STEPS=100", "--gin.MODEL_DIR=chosen")
    assert support.json_lines("chosen/metrics.jsonl")[1]["learning_rate"] == pytest.approx(1e-6)


def test_a_suspicious_first_loss_is_reported_and_the_noise_scheme_is_inherited(t5x, random_byt5):
    short = "train --gin_file=demo.gin --gin.TRAIN_STEPS_RELATIVE=1 --gin.EVAL_PERIOD=0"
    output = t5x(short, f"--gin.INITIAL_CHECKPOINT_PATH={random_byt5}", "--gin.NOISE_SCHEME=afribyt5")
    assert "worse than uniform guessing" in output
    t5x("export runs/demo first")
    assert "sentinels 259, 260" in t5x(short, "--gin.INITIAL_CHECKPOINT_PATH=first", "--gin.MODEL_DIR=second")
    t5x("export second out")
    assert Path("out/README.md").read_text().count("## Training from") == 2


def test_a_diverging_run_stops_and_keeps_only_finite_checkpoints(t5x):
    output = t5x(SHORT_RUN, "--gin.LEARNING_RATE=1e30", "--gin.SAVE_PERIOD=1", fails=True)
    assert "is not finite" in output
    assert Path("runs/demo/checkpoint_1").exists()
    assert all(np.isfinite(weight).all() for weight in support.weights_of("runs/demo").values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No file matches mine.txt"),
        (b"\n \n", "holds no text"),
        (b"a\n\xe9", "line 2, is not UTF-8"),
        (b"Molo", "one example takes 148"),
    ],
)
def test_a_bad_corpus_gets_one_message(content, message, t5x):
    if content is not None:
        Path("mine.txt").write_bytes(content)
    output = t5x(SHORT_RUN, "--gin.CORPUS={'xh': 'mine.txt'}", fails=True)
    assert message in output.splitlines()[-1]


def test_an_unknown_model_gets_one_message(tmp_path):
    with support.loopback_server(lambda *_: (404, b"")) as address:
        flag = "--gin.INITIAL_CHECKPOINT_PATH=nobody/byt5"
        output = support.command(SHORT_RUN, flag, env={"HF_ENDPOINT": address}, cwd=tmp_path, fails=True)
    assert output.startswith("error: nobody/byt5 is not a folder here")
    assert len(output.splitlines()) == 1


def test_a_terminal_gets_a_bar_and_tensorflow_is_never_imported(tmp_path):
    report = "atexit.register(lambda: print('TF', 'tensorflow' in sys.modules))"
    program = f"import atexit, sys, nguni_jax.cli.main as m; {report}; m.main()"
    reader, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", program, *SHORT_RUN.split()], stdout=terminal, stderr=terminal, cwd=tmp_path, env=env
    ):
        shown = b""
        while b"TF " not in shown or not shown.endswith(b"\n"):
            shown += os.read(reader, 4096)
    os.close(reader), os.close(terminal)
    for part in "━", "step 12/12  loss", "tokens/s", "% utilised", " left", "TF False":
        assert part in shown.decode()


def test_help_imports_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nguni_jax", "--help"], capture_output=True, text=True
    )
    assert "export" in result.stdout
    assert "numpy" not in result.stderr
