"""T5X's run files, with the user's own SeqIO tasks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from flax import serialization

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.config.gin_files import load_settings, read_gin
from nguni_jax.jobs.job import plan_job
from nguni_jax.training.objectives import _cross_entropy
from nguni_jax.training.optimizers import learning_rate
from tests import support
from tests.t5_support import PHRASES

pytestmark = pytest.mark.system

MODULE = """
import functools, json, pathlib
import seqio, tensorflow as tf

FEATURES = dict.fromkeys(["inputs", "targets"], seqio.Feature(seqio.ByteVocabulary()))

def add(name, pairs, *steps, splits=("train", "validation", "test"), metrics=()):
    def read(split, shuffle_files, seed=None):
        return tf.data.Dataset.from_tensor_slices({"inputs": [x for x, _ in pairs], "targets": [y for _, y in pairs]})

    seqio.TaskRegistry.add(
        name,
        seqio.FunctionDataSource(read, splits),
        FEATURES,
        [*steps, seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
        postprocess_fn=lambda text, **_: text.lower(),
        metric_fns=list(metrics) or [starts_alike, mean_score],
    )

def starts_alike(targets, predictions):
    return {"starts_alike": 100 * sum(x[:1] == y[:1] for x, y in zip(targets, predictions)) / len(targets)}

def mean_score(targets, scores):
    return {"mean_score": float(sum(scores) / len(scores))}

@seqio.map_over_dataset(num_seeds=1)
def numbered(example, seed):
    number = tf.strings.as_string(tf.random.stateless_uniform([], seed, 0, 10**6, tf.int32))
    return {**example, "inputs": example["inputs"] + " " + number}

@seqio.map_over_dataset
def unseeded(example):
    return {**example, "inputs": tf.strings.as_string(tf.random.uniform([]))}

def first_score(targets, predictions, aux_values):
    return {"first": float(aux_values["scores"][0])}

PAIRS = json.loads(pathlib.Path(__file__).with_name("pairs.json").read_text())
add("mine", PAIRS["mine"])
add("noisy", PAIRS["mine"][:6], numbered)
add("broken", PAIRS["mine"], lambda dataset: dataset.map(lambda x: x["absent"]))
add("oracle", PAIRS["oracle"])
add("unseeded", PAIRS["mine"], unseeded)
add("held_out", PAIRS["mine"][:3], splits=["test"], metrics=[first_score])
seqio.MixtureRegistry.add("both", [("mine", 3), ("noisy", 1), ("held_out", 1)])
"""
MODEL = """
from __gin__ import dynamic_registration
import __main__ as train_script
from t5x import adafactor
from t5x import utils
import my_tasks

include 't5x/examples/t5/byt5/small.gin'
network.T5Config:
  emb_dim = 32
  mlp_dim = 48
  num_heads = 3
  head_dim = 8
  num_encoder_layers = 3
  num_decoder_layers = 1
  mlp_activations = ('gelu', 'linear')
  dtype = 'float32'
adafactor.Adafactor.min_dim_size_to_factor = 16
MIXTURE_OR_TASK_NAME = 'mine'
TASK_FEATURE_LENGTHS = {'inputs': 64, 'targets': 24}
"""
FINETUNE = """
include 'model.gin'
include "t5x/configs/runs/finetune.gin"

INITIAL_CHECKPOINT_PATH = 'public/checkpoint_1000000'
TRAIN_STEPS = 1_000_020
USE_CACHED_TASKS = False
LOSS_NORMALIZING_FACTOR = 193536
MODEL_DIR = 'run'
train/utils.DatasetConfig.batch_size = 4
train_script.train.eval_period = 10
trainer.Trainer.num_microbatches = 2
utils.SaveCheckpointConfig:
  period = 10
"""
TRAIN = "train --gin_file=finetune_mine.gin --alsologtostderr"


@pytest.fixture
def project(t5x, monkeypatch):
    """The user's folder, with the oracle's checkpoint as if it were Google's."""
    if not support.ORACLE.exists():
        pytest.skip("NGUNI_ORACLE_DIR does not hold the T5X oracle")
    monkeypatch.syspath_prepend(Path.cwd())
    oracle = json.loads((support.ORACLE / "config.json").read_text())["text_pairs"]
    Path("pairs.json").write_text(json.dumps({"mine": [(x, x.split()[0]) for x in PHRASES], "oracle": oracle}))
    for name, text in ("my_tasks.py", MODULE), ("model.gin", MODEL), ("finetune_mine.gin", FINETUNE):
        Path(name).write_text(text)
    Path("public").mkdir()
    public = Path("public/checkpoint_1000000")
    subprocess.run(["cp", "-r", "--no-preserve=mode", support.ORACLE / "legacy/checkpoint_5", public], check=True)
    index = serialization.msgpack_restore((public / "checkpoint").read_bytes())
    index["optimizer"]["state"]["step"] = np.array(1_000_000, np.int32)
    (public / "checkpoint").write_bytes(serialization.msgpack_serialize(index))


def test_train_resume_evaluate_and_infer(project, t5x, monkeypatch):
    t5x(TRAIN)
    assert [x["step"] for x in support.json_lines("run/metrics.jsonl")] == list(range(1_000_001, 1_000_021))
    assert {path.name for path in Path("run").glob("checkpoint_*")} == {"checkpoint_1000010", "checkpoint_1000020"}
    assert all(
        list(Path("run", name).glob("events.*")) for name in ("train", "training_eval/mine", "inference_eval/mine")
    )
    during = support.json_lines("run/inference_eval/mine-metrics.jsonl")
    assert [x["step"] for x in during] == [1_000_000, 1_000_010, 1_000_020]
    assert during[-1]["mean_score"] > during[0]["mean_score"]

    subprocess.run("cp -r run again; rm -r again/checkpoint_1000020", shell=True, check=True)
    assert "Resuming" in t5x("train --gin_file=again/config.gin --gin.INFERENCE_EVAL_SPLIT=None")
    support.assert_same_weights("run", "again")

    common = "--gin_file=model.gin --gin.CHECKPOINT_PATH='\"run/checkpoint_1000020\"'"
    t5x(f"eval {common} --gin_file=t5x/configs/runs/eval.gin --gin.EVAL_OUTPUT_DIR=e --gin.TASK_FEATURE_LENGTHS=None")
    (after,) = support.json_lines("e/inference_eval/mine-metrics.jsonl")
    assert {name: after[name] for name in ("step", "starts_alike", "mean_score")} == pytest.approx(
        {x: y for x, y in during[-1].items() if x != "split"}
    )
    evaluated = support.json_lines("e/inference_eval/mine-1000020.jsonl")
    assert evaluated == support.json_lines("run/inference_eval/mine-1000020.jsonl")

    infer = f"infer {common} --gin_file=t5x/configs/runs/infer.gin --gin.INFER_OUTPUT_DIR=i"
    t5x(infer), t5x(infer, "--gin.infer_script.infer.mode=score")
    predicted, scored = (support.json_lines(f"i/mine-{mode}.jsonl-00000-of-00001") for mode in ("predict", "score"))
    assert [x["inputs"]["inputs_pretokenized"] for x in predicted] == PHRASES
    assert [x["prediction"].lower()[:3] for x in predicted] == [x["prediction"][:3] for x in evaluated]
    assert np.mean([x["score"] for x in scored]) == pytest.approx(after["mean_score"], rel=1e-5)

    shutil.copytree("e", "run/eval")
    t5x("export run out")
    t5x("export --format t5x run back")
    ours, back = open_model("run"), open_model("back")
    assert back.step == 1_000_020
    np.testing.assert_equal(back.read_adafactor(), ours.read_adafactor())


@pytest.mark.parametrize("form", ["legacy", "orbax"])
def test_training_on_from_the_oracles_checkpoint_gives_its_losses(form, project, t5x, monkeypatch):
    from nguni_jax.compat.seqio.seqio_batches import SeqioBatches

    oracle = np.load(support.ORACLE / "oracle.npz")
    batch = {x.removeprefix("packed/"): oracle[x] for x in oracle if x.startswith("packed/") and "positions" not in x}
    monkeypatch.setattr(SeqioBatches, "training_batch", lambda self, step: batch)
    flags = "--gin.TRAIN_STEPS=8 --gin.DROPOUT_RATE=0 --gin.LOSS_NORMALIZING_FACTOR=None --gin.train.eval_period=0"
    flags += " --gin.utils.create_learning_rate_scheduler.base_learning_rate=0.01"
    t5x(f"{TRAIN} {flags} --gin.INITIAL_CHECKPOINT_PATH={support.ORACLE / form}/checkpoint_5")
    assert support.losses("run") == pytest.approx(oracle["losses_factored"][5:], rel=1e-5)


def batches_for(*bindings):
    return plan_job(load_settings(["finetune_mine.gin"], bindings), Path("run")).curriculum.batches


def test_rows_are_packed_as_by_seqio(project):
    import seqio

    batch, lengths = batches_for("SHUFFLE_TRAIN_EXAMPLES = False").training_batch(0), {"inputs": 64, "targets": 24}
    rows = seqio.get_dataset("mine", lengths, seqio.EncDecFeatureConverter(pack=True), "train", shuffle=False)
    expected = next(rows.batch(4).as_numpy_iterator())
    np.testing.assert_equal(batch, {name: expected[name] for name in batch})


def test_a_mixture_keeps_its_rates_and_noise_is_fresh_each_epoch_but_the_same_each_run(project):
    def inputs(source, steps):
        rows = (row for step in steps for row in source.training_batch(step)["encoder_input_tokens"])
        return [bytes((row[row > 2] - 3).tolist()).decode() for row in rows]

    flags = "MIXTURE_OR_TASK_NAME = 'both'", "PACK = False", "TASK_FEATURE_LENGTHS = {'inputs': 128, 'targets': 24}"
    texts = inputs(batches_for(*flags), range(18))
    noisy = [text for text in texts if text not in PHRASES]
    assert len(set(noisy)) == len(noisy) == 18
    assert len({text.rpartition(" ")[0] for text in noisy}) == 6
    assert inputs(batches_for(*flags), [17, 2]) == texts[68:] + texts[8:12]


def test_unseeded_draws_repeat(project):
    first, second = (batches_for("MIXTURE_OR_TASK_NAME = 'unseeded'").training_batch(1) for _ in range(2))
    np.testing.assert_equal(first, second)


def test_relative_steps_and_metrics_on_another_task(project, t5x):
    bindings = {
        "train_script.train.relative_steps": 2,
        "train_script.train.train_eval_dataset_cfg": None,
        "infer_eval/utils.DatasetConfig.mixture_or_task_name": "held_out",
        "infer_eval/utils.DatasetConfig.split": "test",
        "utils.DatasetConfig.mixture_or_task_name": "broken",
    }
    t5x(TRAIN, *(f"--gin.{name}={value}" for name, value in bindings.items()))
    assert len(support.losses("run")) == 2
    assert [x["first"] < 0 for x in support.json_lines("run/training_eval/metrics.jsonl")] == [True, True]


def test_our_preset_trains_on_a_registered_task_in_a_fresh_process(project):
    Path("ours.gin").write_text("import my_tasks\ninclude 'finetune.gin'\nMIXTURE_OR_TASK_NAME = 'mine'\nEPOCHS = 1")
    flags = (
        "--gin.INITIAL_CHECKPOINT_PATH=public --gin.MODEL_DIR=run --gin.TASK_FEATURE_LENGTHS={'inputs':64,'targets':24}"
    )
    subprocess.run([Path(sys.executable).with_name("t5x"), "train", "--gin_file=ours.gin", *flags.split()], check=True)
    assert len(support.losses("run")) == len(PHRASES) / 4


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        (
            "--gin.adafactor.Adafactor.weight_decay_rate=0.1",
            "Adafactor.weight_decay_rate is not supported. The nearest equivalent is the macro WEIGHT_DECAY",
        ),
        ("--gin.utils.SaveCheckpointConfig.periods=1", "Did you mean SaveCheckpointConfig.period?"),
        ("--gin.OPTIMIZER=@optimizers.OptaxWrapper()", "supported only as 'Adafactor'"),
        ("--gin.utils.create_learning_rate_scheduler.factors='\"cosine_decay\"'", "its factors may be"),
        ("--gin.adafactor.Adafactor.min_dim_size_to_factor=128", "factored"),
        ("--gin.MIXTURE_OR_TASK_NAME=mien", "Did you mean mine?"),
        ("--gin.MIXTURE_OR_TASK_NAME=broken", "Reading the train split of broken failed with KeyError"),
        ("--gin.MIXTURE_OR_TASK_MODULE=absent", "Importing absent failed"),
        ("--gin.VALIDATION_SPLIT=dev", "none of the tasks that it is for has such a split"),
        ("--gin.DROP_TEST_OVERLAP=True", "mine reads its own text"),
        ("--gin.network.T5Config.emb_dim=64", "emb_dim differ"),
        ("--gin.WARMUP_STEPS=100", "WARMUP_STEPS = 100 would have no effect"),
        ("--gin.TRAIN_STEPS=20", "includes the initial checkpoint's 1,000,000"),
    ],
)
def test_a_mistake_gets_a_message(flag, message, project, t5x):
    assert message in t5x(f"{TRAIN} {flag}", fails=True)


def test_pretrainings_defaults():
    bindings = [
        "MODEL_DIR = 'a'",
        "MIXTURE_OR_TASK_NAME = 'b'",
        "TRAIN_STEPS = 9",
        "TASK_FEATURE_LENGTHS = {'inputs': 9}",
    ]
    x = load_settings(["../t5x/t5x/examples/t5/byt5/large.gin", "t5x/configs/runs/pretrain.gin"], bindings)
    assert (x.batch_size, x.optimizer, x.z_loss, x.loss_normalizing_factor, x.pack) == (
        128,
        "t5x_adafactor",
        1e-4,
        None,
        True,
    )
    assert x.architecture["num_encoder_layers"] == 36
    assert [learning_rate(x, 0, 9, first) for first in (0, 10_000, 1_000_000)] == pytest.approx([0.01, 0.01, 0.001])


def test_an_edited_copy_of_t5xs_file_is_honoured_or_refused(t5x):
    copy = Path("t5x/configs/runs/finetune.gin")
    copy.parent.mkdir(parents=True)
    copy.write_text(
        "BATCH_SIZE = 2\nMIXTURE_OR_TASK_SPLIT = 'test'\nutils.DatasetConfig.split = %MIXTURE_OR_TASK_SPLIT\n"
        "train/utils.DatasetConfig.batch_size = %BATCH_SIZE\nutils.SaveCheckpointConfig.period = 7\n"
        "train_script.train.infer_eval_dataset_cfg = @infer_eval/utils.DatasetConfig()\n"
    )
    files = ["demo.gin", str(copy)]
    settings = load_settings(files)
    assert (settings.batch_size, settings.save_period, settings.use_seqio) == (2, 7, True)
    flagged = read_gin(files, ["SAVE_PERIOD = 9", "INFERENCE_EVAL_SPLIT = None", "SPLIT = 'validation'"])
    assert (flagged.settings().save_period, flagged.settings().inference_eval_split) == (9, None)
    assert flagged.inference_settings().split == "validation"
    copy.write_text("trainer.Trainer.weight_metrics_computer = @trainer.WeightMetricsComputer()\n")
    assert "weight_metrics_computer is not supported" in t5x(f"train --gin_file=demo.gin --gin_file={copy}", fails=True)


def test_a_flag_wins_over_a_files_binding_and_a_files_macro_does_not(tmp_path):
    (tmp_path / "mine.gin").write_text(
        "include 'demo.gin'\ntrain/utils.DatasetConfig.batch_size = 4\nBATCH_SIZE = 8\n"
        "utils.RestoreCheckpointConfig.path = 'first'\n"
    )
    files = [str(tmp_path / "mine.gin")]
    assert [load_settings(files, flags).batch_size for flags in ([], ["BATCH_SIZE = 2"])] == [4, 2]
    assert read_gin(files, ["CHECKPOINT_PATH = 'second'"]).inference_settings().model() == "second"


def test_label_smoothing_is_the_divergence_from_the_smoothed_labels():
    logits, labels = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32), np.arange(5)
    smoothed = torch.tensor(np.where(np.eye(7)[labels], 0.9, 0.1 / 6))
    expected = torch.nn.functional.kl_div(torch.tensor(logits).log_softmax(-1), smoothed, reduction="sum")
    assert float(_cross_entropy(logits, labels, np.ones(5), 0, 0.1)[0]) == pytest.approx(expected.item(), rel=1e-5)
