"""Where a model goes wrong, and a corpus's duplicates."""

import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.data.corpus.duplicates import RepeatFinder


def test_scores_by_label_confusions_and_unseen_words(t5x, t5x_json):
    Path("train.conll").write_text("Ali B-PER\nuhlala O\neGoli B-LOC\n")
    Path("test.conll").write_text("Ali B-PER\nMoyo I-PER\nuhlala O\n\nuZola B-PER\neGoli B-LOC\n")
    Path("guess.txt").write_text("B-PER I-PER O\nB-LOC B-LOC\n")
    line = "score ner guess.txt --errors --gin.ner/Task.kind=tagging --gin.ner/Task.train=train.conll"
    line += " --gin.ner/Task.test=test.conll"
    errors = t5x_json(line, "--details")["errors"]
    assert errors["labels"]["PER"] == pytest.approx({"precision": 100, "recall": 50, "f1": 200 / 3, "support": 2})
    assert errors["labels"]["LOC"] == pytest.approx({"precision": 50, "recall": 100, "f1": 200 / 3, "support": 1})
    assert errors["confusion"]["B-PER"] == {"B-PER": 1, "B-LOC": 1}
    assert errors["words"] == {"seen": {"words": 3, "accuracy": 100}, "unseen": {"words": 2, "accuracy": 50}}
    assert "unseen in train" in t5x(line)


@given(st.lists(st.lists(st.text("ab ", max_size=3), min_size=1), min_size=1))
def test_exact_duplicates_do_not_depend_on_the_chunks(chunks):
    finder, texts = RepeatFinder(), [text for chunk in chunks for text in chunk]
    found = np.concatenate([finder.add(chunk).exactly for chunk in chunks])
    assert found.tolist() == [text in texts[:place] for place, text in enumerate(texts)]


@pytest.mark.parametrize(("kept", "least", "most"), [(97, 0.97, 1), (69, 0, 0.07), (2, 0, 0)])
def test_near_duplicates_are_caught_as_often_as_stated(kept, least, most):
    """Of 102 words, 97 share 90% of the runs of three, and 69 half."""
    draw, finder = random.Random(0), RepeatFinder()
    words = [[f"w{draw.getrandbits(40)}" for _ in range(204)] for _ in range(500)]
    assert not finder.add([" ".join(x[:102]) for x in words]).nearly.any()
    assert least <= finder.add([", ".join(x[:kept] + x[102 + kept :]).upper() for x in words]).nearly.mean() <= most


def test_the_audit_counts_what_a_run_drops(t5x_json, random_xlmr):
    lines = [f"umugca wesi {n} uthi {n * 7919}" for n in range(200)]
    Path("clean.txt").write_text("\n".join(lines))
    Path("text.txt").write_text("\n".join([*lines, *lines[:5], *(f"{x.upper()}!" for x in lines[:3])]))
    audit = f"data audit nguni_mlm --json --gin.INITIAL_CHECKPOINT_PATH={random_xlmr}"

    def counts(file, *flags):
        return t5x_json(audit, f"--gin.CORPUS={{'ve': '{file}'}}", *flags)["nguni_mlm"]["languages"]["ve"]

    found, tokens = counts("text.txt"), open_model(str(random_xlmr)).vocabulary.encode_joined(lines[:5])
    assert (found["duplicates"], found["duplicate_tokens"], found["near_duplicates"]) == (5, len(tokens), 3)
    assert counts("text.txt", "--gin.DROP_DUPLICATES=True")["epochs"] == counts("clean.txt")["epochs"] > found["epochs"]
