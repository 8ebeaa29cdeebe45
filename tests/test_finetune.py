"""Adapting and fine-tuning XLM-R, and using the result, through the commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers

from nguni_jax import api, catalogue
from nguni_jax.checkpoints.loading import open_model
from tests import support, xlmr_support
from tests.test_export import TRANSFORMERS_4
from tests.xlmr_support import SENTENCES

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("one_shape", "without_java")]

GIN = "--gin_file=finetune.gin --gin_file=tasks.gin"
NER = f"{GIN} --gin.MIXTURE_OR_TASK_NAME=ner --gin.MODEL_DIR=run --gin.INITIAL_CHECKPOINT_PATH=base"
TRAIN_NER = f"train {NER} --gin.BATCH_SIZE=8 --gin.LEARNING_RATE=1e-2 --gin.SAVE_PERIOD=50 --gin.KEEP_CHECKPOINTS=2"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, random_xlmr):
    folder = tmp_path_factory.mktemp("tagger")
    xlmr_support.write_tasks(folder)
    shutil.copytree(random_xlmr, folder / "base")
    support.command_here(TRAIN_NER, cwd=folder)
    return folder


@pytest.fixture
def tagger(trained, t5x):
    """A copy of the finished run, its base model and its task, in the current folder."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)


def test_validation_runs_each_epoch(tagger):
    records = support.json_lines("run/inference_eval/ner-metrics.jsonl")
    assert [record["step"] for record in records] == [-(-36 * epoch // 8) for epoch in range(1, 21)]
    assert records[0]["f1_micro"] < 90 < records[-1]["f1_micro"]


def test_training_never_reads_the_test_split(tagger, t5x, trained):
    Path("other.conll").write_text("Abantu B-U\nbaya B-NEW\nbona O\n")
    shutil.rmtree("run/checkpoint_90")
    assert "Resuming from run/checkpoint_50" in t5x(TRAIN_NER, "--gin.ner/Task.test=other.conll")
    support.assert_same_weights("run", trained / "run")
    log = "run/inference_eval/ner-metrics.jsonl"
    assert support.json_lines(log) == support.json_lines(trained / log)
    assert "the data of ner has changed" in t5x(TRAIN_NER, "--gin.ner/Task.train=other.conll", fails=True)


def test_eval_infer_predict_score_and_pytorch_all_agree(tagger, t5x, t5x_json):
    t5x(f"eval {NER}")
    (result,) = support.json_lines("run/eval/inference_eval/ner-metrics.jsonl")
    saved = "run/eval/inference_eval/ner-000090.jsonl"
    assert result.items() >= t5x_json("score ner --json --gin_file=tasks.gin", saved).items()
    assert result["f1_micro"] == support.json_lines("run/inference_eval/ner-metrics.jsonl")[-1]["f1_micro"]
    tags = [record["prediction"] for record in support.json_lines(saved)]

    t5x("export run out")
    t5x("infer --gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME=ner --gin.CHECKPOINT_PATH=out --gin.INFER_OUTPUT_DIR=i")
    assert Path("i/ner-predict.jsonl").read_text() == Path(saved).read_text()
    assert api.load_model("run").predict(SENTENCES[36:]) == tags
    assert api.score("ner", tags, gin_file="tasks.gin")["signatures"] == result["signatures"]
    pipeline = transformers.pipeline("token-classification", "out", ignore_labels=[])
    assert [[x["entity"] for x in pieces if x["word"][0] == "▁"] for pieces in pipeline(SENTENCES[36:])] == tags
    assert "fine-tuned on ner" in Path("out/README.md").read_text()


@pytest.mark.skipif(not TRANSFORMERS_4.exists(), reason="`make test` installs Transformers 4")
def test_the_export_works_in_transformers_4(tagger, t5x):
    t5x("export run out")
    pieces = "transformers.pipeline('ner', 'out')('Abantu baya uMolo')"
    program = f"import transformers; print([x['entity'] for x in {pieces} if x['word'][0] == '▁'])"
    env = os.environ | {"PYTHONPATH": str(TRANSFORMERS_4), "USE_TF": "0", "USE_FLAX": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True).strip() == "['B-A', 'B-U']"


def test_predict_gives_a_tag_for_every_word_on_any_number_of_devices(tagger):
    lines = [SENTENCES[0], "", " ".join(SENTENCES), "</s>\t<mask> \u200b " + "a" * 100_000]
    env = {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    *records, notice = support.command("predict run", input="\r\n".join(lines), env=env).splitlines()
    assert "unknown to the model's tokenizer" in notice
    records = list(map(json.loads, records))
    assert [record["input"] for record in records] == lines
    assert [len(record["prediction"]) for record in records] == [len(line.split()) for line in lines]
    assert [record["prediction"] for record in records] == api.load_model("run").predict(lines)
    assert np.mean(np.equal(records[2]["prediction"], xlmr_support.tags_of(lines[2]))) > 0.9


def test_full_sharding_gives_the_same_losses(tagger, trained):
    env = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    shutil.rmtree("run/checkpoint_90")
    support.command(TRAIN_NER, "--gin.SHARDING=full", "--gin.NUM_MICROBATCHES=2", env=env)
    np.testing.assert_allclose(support.losses("run"), support.losses(trained / "run"), rtol=2e-3)


def test_adapt_then_classify_then_export(tagger, t5x):
    corpus = {code: str(support.ROOT / f"tasks/model_written_sample/{code}.txt") for code in ("xh", "ss")}
    adapt = "train --gin_file=nguni_xlmr.gin --gin.INITIAL_CHECKPOINT_PATH=base --gin.BATCH_SIZE=8 --gin.TRAIN_STEPS=30"
    t5x(adapt, "--gin.LEARNING_RATE=1e-2", f"--gin.CORPUS={corpus}")
    before, _, after, _ = support.json_lines("runs/nguni_xlmr/training_eval/metrics.jsonl")
    assert after["loss"] < before["loss"] - 1
    t5x("export runs/nguni_xlmr adapted")
    assert len(transformers.pipeline("fill-mask", "adapted")("Molo <mask>")) == 5
    assert "not a tagger or a classifier" in t5x("predict adapted train.conll", fails=True)

    topic = f"{GIN} --gin.MIXTURE_OR_TASK_NAME=topic --gin.MODEL_DIR=topic"
    t5x(f"train {topic} --gin.INITIAL_CHECKPOINT_PATH=runs/nguni_xlmr --gin.LEARNING_RATE=3e-3 --gin.EPOCHS=200")
    t5x("export topic out")
    labels = api.load_model("topic").predict([*SENTENCES, "Molo " * 999])
    pipeline = transformers.pipeline("text-classification", "out", truncation=True)
    assert [x["label"] for x in pipeline([*SENTENCES, "Molo " * 999])] == labels
    assert set(labels) == {"u", "other"}
    assert Path("out/README.md").read_text().count("## Training from") == 2


def test_a_moved_run_scores_itself_and_an_unfinished_one_says_so(tagger, t5x):
    shutil.copytree("run", "aside")
    shutil.rmtree("aside/checkpoint_90")
    assert "unfinished, at step 50 of 90" in t5x("eval --gin_file=aside/config.gin")
    assert support.json_lines("aside/eval/inference_eval/ner-metrics.jsonl")[0]["finished"] is False


def test_a_head_is_kept_under_another_order_and_steps_count_afresh(tagger, t5x):
    t5x("export run out")
    for start in "run", "out":
        flags = f"--gin.INITIAL_CHECKPOINT_PATH={start} --gin.MODEL_DIR=from-{start} --gin.TRAIN_STEPS_RELATIVE=2"
        t5x(f"{TRAIN_NER} {flags}", "--gin.ner/Task.labels=['O', 'I-U', 'B-U', 'I-A', 'B-A']")
    assert support.losses("from-run") == support.losses("from-out")
    assert support.losses("from-run")[0] < 0.3


def test_the_api_leaves_the_callers_gin_alone(tagger):
    import gin

    gin.parse_config("THEIRS = 5")
    assert len(api.load_examples("ner", gin_file="tasks.gin")) == 8
    assert gin.query_parameter("%THEIRS") == 5
    with pytest.raises(api.UserError, match="Input 2"):
        api.load_model("run").predict(["Molo", None])


def test_a_collapsed_run_is_flagged(tagger, t5x):
    Path("train.conll").write_text("Molo O\nMolo O\n\n" * 40 + "Molo B-A\nMolo O\n")
    assert "collapsed to one class" in t5x(
        TRAIN_NER, "--gin.MODEL_DIR=flat", "--gin.TRAIN_STEPS=10", "--gin.EVAL_PERIOD=0"
    )


def test_under_early_stopping_a_collapse_is_judged_by_the_best_weights(tagger, t5x):
    # The validation tags contradict the training tags, so the best weights have learnt only that O is commonest.
    Path("train.conll").write_text(("Molo O\n" * 6 + "Abantu B-A\n\n") * 8)
    Path("test.conll").write_text("Abantu O\n" * 6 + "Molo B-A\n")
    flags = "--gin.MODEL_DIR=flat --gin.TRAIN_STEPS=40 --gin.EVAL_PERIOD=2 --gin.EARLY_STOPPING_PATIENCE=30"
    assert "EARLY_STOPPING_PATIENCE would choose on that" in t5x(f"{TRAIN_NER} {flags}", fails=True)
    assert "collapsed to one class" in t5x(f"{TRAIN_NER} {flags} --gin.ner/Task.test=None")
    assert api.load_model("flat").predict(["Molo Abantu"]) == [["O", "O"]]
    assert open_model("flat").task.collapsed and not open_model("flat/checkpoint_40").task.collapsed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"eval {NER} --gin.MIXTURE_OR_TASK_NAME=topic", "trained for tagging, and topic is a classification task"),
        (f"eval {NER} --gin.MIXTURE_OR_TASK_NAME=masakhaner_xh", "has labels that masakhaner_xh lacks: B-A"),
        ("eval --gin.MIXTURE_OR_TASK_NAME=antc_zu --gin.CHECKPOINT_PATH=run", "EVAL_OUTPUT_DIR is not set"),
        (f"train {NER} --gin.MIXTURE_OR_TASK_NAME=t2x_xh --gin.MODEL_DIR=a", "cannot generate text"),
        (f"train {GIN} --gin.MODEL_DIR=a", "MIXTURE_OR_TASK_NAME is not set"),
        ("train --gin_file=demo.gin --gin.INITIAL_CHECKPOINT_PATH=base", "Adapt it with nguni_xlmr.gin"),
    ],
)
def test_a_mistake_gets_a_message(line, message, tagger, t5x):
    assert message in t5x(line, fails=True)


ZERO_SHOT = ("sadilar_ner", "nlapost", "nchlt_genre", "nchlt_pc")
IN_EVERY_RUN = ("nchlt_pc_xh", "antc_zu")


@pytest.mark.parametrize(
    "task",
    [
        pytest.param(task, id=task.name, marks=[pytest.mark.slow] * (task.name not in IN_EVERY_RUN))
        for task in catalogue.TASKS
        if task.kind != "text_to_text"
    ],
)
def test_each_row_of_the_papers_tables_2_and_3(task, real_data, random_xlmr, t5x, t5x_json):
    if not task.has("train"):
        pytest.skip(f"the training file of {task.name} is not at hand")
    flags = f"--gin_file=finetune.gin --gin.MIXTURE_OR_TASK_NAME={task.name} --gin.MODEL_DIR=run"
    t5x(f"train {flags} --gin.INITIAL_CHECKPOINT_PATH={random_xlmr} --gin.TRAIN_STEPS=2 --gin.LEARNING_RATE=1e-2")
    dataset = task.name.removesuffix("_xh")
    t5x(f"eval {flags}", *[f"--gin.MIXTURE_OR_TASK_NAME={dataset}_*"] * (dataset in ZERO_SHOT))
    results = list(Path("run/eval/inference_eval").glob("*-metrics.jsonl"))
    assert len(results) == (4 if dataset in ZERO_SHOT else 1)
    for path in results:
        name = path.name.removesuffix("-metrics.jsonl")
        assert (
            support.json_lines(path)[0].items()
            >= t5x_json("score --json", name, path.with_name(f"{name}-000002.jsonl")).items()
        )
