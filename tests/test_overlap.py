"""Test text inside an adaptation corpus: finding it, and leaving it out."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.data.overlap import TestSets
from nguni_jax.data.task import Credit, Example, Split, Task
from tests import support

TEXTS = st.lists(st.lists(st.sampled_from("ab"), max_size=16).map(" ".join), min_size=1, max_size=6)


@given(TEXTS, TEXTS)
def test_the_search_equals_its_definition(tests, documents):
    def overlap(test, document):
        words = test.split()
        runs = [words[i : i + 10] for i in range(max(len(words) - 9, 1))]
        return len(words) >= 5 and any(" ".join(run) in document for run in runs)

    split = Split(lambda: (Example((text.upper(),), ("1",), "") for text in tests))
    credit = Credit(title="", licence="", citation="")
    index = TestSets([Task(name="t", kind="classification", credit=credit, splits={"test": split})])
    overlaps, shared = index.search([document.replace(" ", ", ") for document in documents])
    table = np.array([[overlap(test, document) for document in documents] for test in tests])
    assert overlaps.tolist() == table.any(axis=0).tolist()
    assert index.examples_touched(shared) == {"t": (table.any(axis=1).sum(), len(tests))}


def test_the_audit_of_real_text(real_data, t5x_json):
    files = {"nr": f"{support.FEERSUM}/nbl/*.txt", "ss": f"{support.FEERSUM}/ssw/*.txt"}
    audit = t5x_json("data audit --json", f"--gin.CORPUS={files}")["nguni_span_corruption"]
    nr, ss = audit["languages"].values()
    assert [(x["documents"], x["documents"] - x["duplicates"]) for x in (nr, ss)] == [(5422, 3455), (5114, 3547)]
    assert nr["share"] / ss["share"] == pytest.approx((1_333_349 / 1_255_034) ** 0.3, rel=2e-3)
    assert nr["epochs"] == pytest.approx(nr["share"] * 10_000 * 1024 * 1193 / 1_333_349, rel=0.02)
    assert audit["test_sets"]["nchlt_genre_nr"] == {"overlapping": 49, "examples": 91}  # Measured elsewhere as 54%.

    clean = t5x_json("data audit --json --gin.DROP_TEST_OVERLAP=True", f"--gin.CORPUS={files}")["nguni_span_corruption"]
    assert clean["languages"]["nr"]["documents"] == nr["documents"] - nr["overlapping"]
    assert {x["overlapping"] for x in clean["test_sets"].values()} == {0}


def test_training_drops_the_overlap_and_records_it(t5x, own_cache):
    clean = [f"umugca wesi {n}" for n in range(100)]
    Path("clean.txt").write_text("\n".join(clean))
    Path("xh.txt").write_text(
        "\n".join([*clean[:50], "Wathi: abantwana baya ESIKOLWENI kusasa, yonke imihla", *clean[50:]])
    )
    Path("test.csv").write_text("text,label\nAbantwana baya esikolweni kusasa yonke imihla.,a\n")
    run = "train --gin_file=demo.gin --gin.TRAIN_STEPS=2 --gin.EVAL_PERIOD=0"
    drop = "--gin.CORPUS={'xh':'xh.txt'}", "--gin.DROP_TEST_OVERLAP=True"
    assert "no test set is on this machine" in t5x(run, *drop, fails=True)
    t5x(f"{run} --gin.mine/Task.kind=classification --gin.mine/Task.test=test.csv", *drop)
    t5x(run, "--gin.CORPUS={'xh':'clean.txt'}", "--gin.MODEL_DIR=clean")
    support.assert_same_weights("runs/demo", "clean")
    t5x("export runs/demo out")
    assert r"| DROP\_TEST\_OVERLAP | mine |" in Path("out/README.md").read_text()
    assert json.loads(Path("out/nguni_jax.json").read_text())["history"][0]["dropped_overlap_with"] == ["mine"]
