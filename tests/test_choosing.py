"""Choices made on validation, and curves over checkpoints and training sizes."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.data.subsets import with_at_most, with_held_out
from nguni_jax.data.task import Credit, Example, Split, Task
from tests import support, sweep_support, t5_support, xlmr_support

pytestmark = pytest.mark.usefixtures("one_shape", "without_java")

RECIPE = "--gin_file=tasks.gin --gin.BATCH_SIZE=8 --gin.EPOCHS=3"


def task_of(texts):
    split = Split(lambda: (Example((text,), ("a",), "") for text in texts))
    credit = Credit(title="", licence="", citation="")
    return Task(name="t", kind="text_to_text", credit=credit, splits={"train": split})


@given(st.lists(st.text("abc", min_size=1, max_size=4), min_size=1), st.integers(1, 9), st.integers(0, 3))
def test_subsets_are_nested_and_no_input_is_both_held_out_and_trained_on(texts, count, seed):
    def texts_in(task, split):
        return [example.text for example in task.splits[split].read()]

    small, large = (texts_in(with_at_most(task_of(texts), n, seed), "train") for n in (count, count + 3))
    assert len(small) == min(count, len(texts)) and set(small) <= set(large)
    train, validation = (texts_in(with_held_out(task_of(texts), 0.3), split) for split in ("train", "validation"))
    assert sorted(train + validation) == sorted(texts) and set(train).isdisjoint(validation)


@pytest.mark.parametrize(("model", "task", "metric"), [("xlmr", "ner", "f1_micro"), ("t5", "last", "chrf++")])
def test_select_by_keeps_the_epoch_with_the_best_score(model, task, metric, tiny_model, t5x):
    (xlmr_support if task == "ner" else t5_support).write_tasks()
    flags = f"--gin_file=finetune.gin {RECIPE} --gin.MIXTURE_OR_TASK_NAME={task} --gin.MODEL_DIR=run"
    train = (
        f"train {flags} --gin.INITIAL_CHECKPOINT_PATH={tiny_model(model)} --gin.LEARNING_RATE=3e-2 --gin.SELECT_BY=main"
    )
    train += " --gin.EARLY_STOPPING_PATIENCE=None --gin.TASK_FEATURE_LENGTHS=\"{'inputs': 64, 'targets': 12}\""
    assert "HOLD_OUT" in t5x(train, fails=True)  # One has no validation split, and the other validates on its test.
    train += f" --gin.{task}/Task.validation=None"
    assert "SELECT_BY may be" in t5x(train, "--gin.SELECT_BY=f1_macro", fails=True)
    t5x(train, "--gin.HOLD_OUT=0.3")
    best = max(support.json_lines("run/training_eval/metrics.jsonl"), key=lambda record: record[metric])
    t5x("eval --gin_file=run/config.gin --gin.SPLIT=validation")
    (scored,) = support.json_lines(f"run/eval/inference_eval/{task}-metrics.jsonl")
    assert (scored["step"], scored[metric]) == (best["step"], pytest.approx(best[metric]))


def test_a_search_tests_only_its_winner_and_no_test_label_changes_its_choice(random_xlmr, t5x):
    xlmr_support.write_tasks()
    rows = support.json_lines("topic.jsonl")
    sweep = f"nglueni {random_xlmr} --tasks topic {RECIPE} --seeds 2 --gin.topic/Task.test=test.jsonl"
    search = "--search=LEARNING_RATE=[1e-7, 3e-2]"

    def choices(out, relabel):
        Path("test.jsonl").write_text("\n".join(json.dumps(x | {"label": relabel(x["label"])}) for x in rows))
        t5x(sweep, search, "--gin.HOLD_OUT=0.3", "--out", out)
        t5x("report", out)
        runs = [x for x in sweep_support.rows(f"{out}/report/runs.csv") if x["validation_score"]]
        assert len(runs) == 4 and all(bool(x["score"]) == (x["used"] == "True") for x in runs)
        return [(x["seed"], x["settings"], x["used"], float(x["validation_score"])) for x in runs]

    found = choices("right", lambda label: label)
    assert found == choices("wrong", {"u": "other", "other": "u"}.get)
    for first, second in found[:2], found[2:]:
        assert (second[2] == "True") == (second[3] > first[3])
    assert "HOLD_OUT" in t5x(sweep, search, "--out=other", fails=True)
    assert "two or more" in t5x(sweep, "--search=EPOCHS=3", "--out=other", fails=True)
    assert "nothing to search" in t5x(sweep, "--search=LOG_PERIOD=[1, 2]", "--out=other", fails=True)
    assert "chooses EPOCHS" in t5x(sweep, "--search=TRAIN_STEPS=[1, 2]", "--out=other", fails=True)
    assert "chooses EPOCHS" in t5x(sweep, "--search=EPOCHS=[1, 2]", "--out=other", fails=True)


@pytest.mark.system
def test_a_runs_checkpoints_and_a_list_of_sizes_give_curves(random_xlmr, t5x):
    xlmr_support.write_tasks()
    Path("ve.txt").write_text("\n".join(xlmr_support.SENTENCES))
    flags = (
        f"--gin_file=nguni_xlmr.gin --gin.INITIAL_CHECKPOINT_PATH={random_xlmr} --gin.MODEL_DIR=run --gin.BATCH_SIZE=2"
    )
    flags += " --gin.CORPUS=\"{'ve': 've.txt'}\" --gin.TRAIN_STEPS=12 --gin.SAVE_PERIOD=5 --gin.KEEP_WEIGHTS=3"
    assert "2 checkpoints of" in (plan := t5x(f"plan {flags} --gin.KEEP_CHECKPOINTS=1")) and "and 2 of" in plan
    t5x(f"train {flags} --gin.KEEP_CHECKPOINTS=1")
    kept = {path.name: (path / "optimizer").exists() for path in Path("run").glob("checkpoint_*")}
    assert kept == {"checkpoint_4": False, "checkpoint_8": False, "checkpoint_12": True}
    assert open_model("run/checkpoint_4").step == 4
    t5x("report run")
    assert Path("run/report/curves.png").stat().st_size

    assert "has no checkpoint 5" in t5x(f"nglueni run@4,5 --out sweep --tasks ner {RECIPE}", fails=True)
    t5x(f"nglueni run@all --out sweep --tasks ner {RECIPE} --seeds 2")
    t5x(f"nglueni run@12 --out sweep --tasks ner {RECIPE} --seeds 1 --gin.MAX_TRAIN_EXAMPLES=[8,500]")
    t5x("report sweep")
    rows = [x for x in sweep_support.rows("sweep/report/results.csv") if x["metric"] == "f1_micro"]
    expected = [("4", ""), ("8", ""), ("12", ""), ("12", "8"), ("12", "36")]
    assert [(x["step"], x["max_train_examples"]) for x in rows] == expected
    assert all(Path(f"sweep/report/{name}.png").exists() for name in ("steps", "sizes"))
