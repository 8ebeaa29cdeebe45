"""One model for several languages."""

import collections
import json
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies

from nguni_jax.data.sampling import order_of
from tests import support, sweep_support, xlmr_support
from tests.sweep_support import rows
from tests.xlmr_support import SENTENCES

pytestmark = pytest.mark.usefixtures("one_shape", "without_java")

FLAGS = "--gin_file=tasks.gin --gin.BATCH_SIZE=8 --gin.EPOCHS=4 --gin.LEARNING_RATE=1e-2"


@pytest.fixture
def languages(t5x):
    """Declares `ner_tn` with 24 sentences to train on and `ner_ve` with 6."""
    lines = []
    for code, train, held_out in ("tn", SENTENCES[:24], SENTENCES[30:36]), ("ve", SENTENCES[24:30], SENTENCES[36:]):
        for split, sentences in ("train", train), ("validation", held_out[:3]), ("test", held_out[3:]):
            records = ({"tokens": x.split(), "tags": xlmr_support.tags_of(x)} for x in sentences)
            Path(f"{code}-{split}.jsonl").write_text("\n".join(map(json.dumps, records)))
            lines.append(f"ner_{code}/Task.{split} = '{code}-{split}.jsonl'")
        lines += [f"ner_{code}/Task.{x}" for x in ("kind = 'tagging'", f"language = '{code}'", "metric = 'accuracy'")]
    Path("tasks.gin").write_text("\n".join(lines))


@hypothesis.given(
    strategies.lists(strategies.integers(1, 40), min_size=2, max_size=4), strategies.sampled_from([0, 0.3, 1])
)
def test_tasks_get_their_shares_and_each_is_read_in_epochs(sizes, alpha):
    order = order_of(sizes, alpha, batch_size=7, seed=1)
    counts = collections.Counter(index for step in range(50) for index in order.of_step(step))
    first = 0
    for size in sizes:
        each = [counts[index] for index in range(first, first + size)]
        assert sum(each) == pytest.approx(350 * size**alpha / sum(x**alpha for x in sizes), abs=len(sizes))
        assert max(each) - min(each) <= 1
        first += size


def test_a_pattern_trains_one_model_and_scores_each_language(languages, random_xlmr, t5x):
    train = f"train --gin_file=finetune.gin {FLAGS} --gin.INITIAL_CHECKPOINT_PATH={random_xlmr} --gin.MODEL_DIR=run"
    train += " --gin.MIXTURE_OR_TASK_NAME='ner_*'"
    assert "(ner_tn 67%, ner_ve 33%), with 30 examples" in t5x(train, "--gin.SAMPLING_ALPHA=0.5")
    assert "SAMPLING_ALPHA was 0.5" in t5x(train, fails=True)
    t5x("eval --gin_file=run/config.gin --gin.SPLIT=validation")
    for task in "ner_tn", "ner_ve":
        during = support.json_lines(f"run/inference_eval/{task}-metrics.jsonl")[-1]
        (after,) = support.json_lines(f"run/eval/inference_eval/{task}-metrics.jsonl")
        assert during["f1_micro"] == after["f1_micro"] and after["unseen_examples"] == 3


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ("--gin.MIXTURE_OR_TASK_NAME=ner_tn --gin.SAMPLING_ALPHA=0.5", "only for several tasks"),
        ("--gin.MIXTURE_OR_TASK_NAME=ner_tn,antc_zu", "several kinds"),
        ("""--gin.MIXTURE_OR_TASK_NAME='ner_*' --gin.ner_ve/Task.labels="['O', 'B-A', 'B-U']" """, "the same labels"),
    ],
)
def test_tasks_that_cannot_be_joined_are_refused(flags, refusal, languages, random_xlmr, t5x):
    train = f"train --gin_file=finetune.gin {FLAGS} --gin.INITIAL_CHECKPOINT_PATH={random_xlmr} --gin.MODEL_DIR=run"
    assert refusal in t5x(f"{train} {flags}", fails=True)


def test_a_sweep_reports_joint_runs_beside_separate_ones_for_any_architecture(languages, random_xlmr, random_byt5, t5x):
    t5x(f"nglueni {random_xlmr} {random_byt5} --out out --tasks 'ner_*' --joint --seeds 1 {FLAGS}")
    t5x("report out")
    results = [row for row in rows("out/report/results.csv") if row["metric"] == "accuracy"]
    assert {(row["model"], row["trained_on"], row["task"]) for row in results} == {
        (f"{model}{mark}", trained_on or task, task)
        for model in ("xlmr", "byt5")
        for mark, trained_on in (("", None), (" (joint)", "joint-ner"))
        for task in ("ner_tn", "ner_ve")
    }
    page = Path("out/report/report.md").read_text()
    assert "| ner | ve | accuracy |" in page and "figure-a" in page
    sweep_support.assert_recomputable(Path("out"), t5x, "--gin_file=tasks.gin")
    other = "--gin.ner_ve/Task.language=tn"  # Its name then no longer ends in its language.
    assert "--joint needs" in t5x(
        f"nglueni {random_xlmr} --out out --tasks 'ner_*' --joint {FLAGS} {other}", fails=True
    )
    assert "--joint needs" in t5x(f"nglueni {random_xlmr} --out out --tasks ner_tn --joint {FLAGS}", fails=True)
