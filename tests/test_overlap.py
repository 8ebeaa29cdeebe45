"""Test text inside an adaptation corpus: finding it, and leaving it out."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.data.corpus.overlap import TestSets
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.task import Credit, Example, Split, Task
from tests import support

pytestmark = pytest.mark.system

TEXTS = st.lists(st.lists(st.sampled_from("ab"), max_size=16).map(" ".join), min_size=1, max_size=6)


TEST_SENTENCE = "Abantwana baya esikolweni kusasa yonke imihla."
CLEAN = [f"umugca wesi {n}" for n in range(100)]
RUN = "train --gin_file=demo.gin --gin.TRAIN_STEPS=2 --gin.EVAL_PERIOD=0"
OWN_TASK = "--gin.mine/Task.kind=classification --gin.mine/Task.test=test.csv"
CORPUS = "--gin.CORPUS={'xh':'xh.txt'}"


def task_testing_on(*texts):
    split = Split(lambda: (Example((text,), ("1",), "") for text in texts))
    credit = Credit(title="", licence="", citation="")
    return Task(name="t", kind="classification", credit=credit, splits={"test": split})


def remainder(tests, documents):
    index = TestSets([task_testing_on(*tests)])
    return list(index.remainder(documents, index.search(documents)))


@pytest.fixture
def leaky_corpus(t5x, own_cache):
    """Writes a corpus that is `clean.txt` but for one sentence of `test.csv`, in the middle of a document."""
    Path("clean.txt").write_text("\n".join([*CLEAN, "Molo.", "Hamba kakuhle."]))
    Path("xh.txt").write_text("\n".join([*CLEAN, f"Molo. Wathi: {TEST_SENTENCE.upper()} Hamba kakuhle."]))
    Path("test.csv").write_text(f"text,label\n{TEST_SENTENCE},a\n")


def last_record(run):
    from nguni_jax.checkpoints.loading import open_model

    return open_model(run).history[-1]


@given(TEXTS, TEXTS)
def test_the_search_equals_its_definition(tests, documents):
    def overlap(test, document):
        words = test.split()
        runs = [words[i : i + 10] for i in range(max(len(words) - 9, 1))]
        return len(words) >= 5 and any(" ".join(run) in document for run in runs)

    index = TestSets([task_testing_on(*map(str.upper, tests))])
    overlaps, shared, _ = index.search([document.replace(" ", ", ") for document in documents])
    table = np.array([[overlap(test, document) for document in documents] for test in tests])
    assert overlaps.tolist() == table.any(axis=0).tolist()
    assert index.examples_touched(shared) == {"t": (table.any(axis=1).sum(), len(tests))}


@given(TEXTS, st.lists(st.lists(st.sampled_from(["a ", "b ", "a. ", "b\n", "7 "]), max_size=60).map("".join)))
def test_what_is_left_is_the_corpus_own_text_and_holds_no_test_text(tests, documents):
    left = remainder(tests, documents)
    assert not TestSets([task_testing_on(*tests)]).search(left).overlaps.any()
    assert all(any(text in document for document in documents) for text in left)


@pytest.mark.parametrize("separator", [". ", "\n", " "])
def test_a_long_document_loses_only_the_passage(separator):
    half = separator.join(CLEAN * 50) + separator
    before, after = remainder([TEST_SENTENCE], [f"{half}{TEST_SENTENCE[:-1]}{separator}{half}"])
    assert half.startswith(before) and half.strip().endswith(after)
    assert 2 * len(half) - len(before + after) < (800 if separator == " " else 5)


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_unicodes_normal_forms_are_one_text(forms):
    test, document = (unicodedata.normalize(form, "Ḽiṅwalo ḽa vhathu vhoṱhe ḽo swika.") for form in forms)
    assert remainder([test], [f"Ndaa. {document} Aa."]) == ["Ndaa.", "Aa."]


def test_the_audit_of_real_text(real_data, t5x_json):
    files = {"nr": f"{support.FEERSUM}/nbl/*.txt", "ss": f"{support.FEERSUM}/ssw/*.txt"}
    audit = t5x_json("data audit --json", f"--gin.CORPUS={files}")["nguni_span_corruption"]
    nr, ss = audit["languages"].values()
    assert [(x["documents"], x["documents"] - x["duplicates"]) for x in (nr, ss)] == [(5422, 3455), (5114, 3547)]
    assert [x["overlapping_bytes"] / x["bytes"] for x in (nr, ss)] == pytest.approx([0.114, 0.116], abs=0.002)
    kept = [x["bytes"] - x["overlapping_bytes"] + x["documents"] - x["overlapping"] for x in (nr, ss)]
    assert nr["share"] / ss["share"] == pytest.approx((kept[0] / kept[1]) ** 0.3, rel=2e-3)
    assert nr["epochs"] == pytest.approx(nr["share"] * 10_000 * 1024 * 1193 / kept[0], rel=0.02)
    assert audit["test_sets"]["nchlt_genre_nr"] == {"overlapping": 49, "examples": 91}  # Measured elsewhere as 54%.

    assert audit["unchecked"]["languages"] == [] and "wmt22_ss_xh" in audit["unchecked"]["test_sets"]
    assert "masakhaner_xh" not in audit["test_sets"]


def test_the_audit_shows_a_language_with_no_test_set_as_unchecked(leaky_corpus, t5x, t5x_json):
    audit = "data audit --gin_file=demo.gin --gin.CORPUS=\"{'ve': 'xh.txt', 'ts': 'clean.txt'}\""
    output = t5x(audit)
    assert output.count("unchecked") == 4 and "No test set was checked for ts, ve." in output
    languages = t5x_json(f"{audit} --json {OWN_TASK.replace('mine', 'mine_ve')}")["demo_span_corruption"]["languages"]
    assert {name: x["overlapping"] for name, x in languages.items()} == {"ts": None, "ve": 1}


def test_training_drops_test_text_by_default_and_says_what_it_checked(leaky_corpus, t5x):
    output = t5x(f"{RUN} {OWN_TASK}", CORPUS)
    t5x(RUN, "--gin.CORPUS={'xh':'clean.txt'}", "--gin.MODEL_DIR=clean")
    support.assert_same_weights("runs/demo", "clean")
    t5x("export runs/demo out")
    for text in output, Path("out/README.md").read_text().replace("\\", ""):
        assert "kept out of the corpus: mine." in text
        assert "not at hand, so the corpus may hold their text: masakhaner_xh, sadilar_ner_xh" in text
    assert "Downloading" not in output
    assert json.loads(Path("out/nguni_jax.json").read_text())["history"][0]["dropped_overlap_with"] == ["mine"]
    assert "declare those tasks again" in t5x(RUN, CORPUS, fails=True)


def test_a_corpus_of_nothing_but_test_text_is_refused(leaky_corpus, t5x):
    assert "All of test.csv is test text" in t5x(f"{RUN} {OWN_TASK}", "--gin.CORPUS={'xh':'test.csv'}", fails=True)


def test_false_keeps_the_whole_corpus_and_a_restart_needs_no_reminder(leaky_corpus, t5x):
    assert "is trained on" in t5x(f"{RUN} {OWN_TASK} --gin.DROP_TEST_OVERLAP=False", CORPUS)
    assert "Resuming" in t5x(f"{RUN} {OWN_TASK} --gin.TRAIN_STEPS=3", CORPUS)
    t5x(RUN, CORPUS, "--gin.MODEL_DIR=whole")
    assert last_record("runs/demo").texts["xh"].digest == last_record("whole").texts["xh"].digest
    t5x("export runs/demo out")
    assert "was not checked for test text" in Path("out/README.md").read_text()
    # A test set that comes later leaves the text of a run as it was.
    assert "Resuming" in t5x(f"{RUN} {OWN_TASK} --gin.TRAIN_STEPS=3 --gin.MODEL_DIR=whole", CORPUS)


def test_a_stored_run_that_dropped_whole_documents_goes_on_dropping_them(leaky_corpus, t5x):
    Path("shorter.txt").write_text("\n".join(CLEAN))
    t5x(RUN, "--gin.CORPUS={'xh':'shorter.txt'}")
    metadata = Path("runs/demo/checkpoint_2/model/metadata")
    stored = json.loads(metadata.read_text())
    del stored["history"][0]["unchecked"]
    stored["history"][0]["dropped_overlap_with"] = ["mine"]
    metadata.write_text(json.dumps(stored))
    assert "Resuming" in t5x(f"{RUN} {OWN_TASK} --gin.TRAIN_STEPS=3 --gin.DROP_TEST_OVERLAP=True", CORPUS)


def test_a_run_downloads_the_test_sets_in_its_languages(leaky_corpus, t5x, monkeypatch):
    fetched = []
    monkeypatch.setattr(Task, "fetch", lambda task, split: fetched.append((task.name, split)))
    t5x("data audit nguni_span_corruption --gin_file=demo.gin", "--gin.CORPUS={'isiNdebele':'xh.txt'}")
    names = "sadilar_ner", "nlapost", "nchlt_genre", "nchlt_pc", "vukuzenzele_headline"
    assert fetched == [(f"{name}_nr", "test") for name in names]


def test_a_corpus_read_through_seqio_drops_test_text_too(leaky_corpus, t5x):
    import seqio

    from nguni_jax import tasks
    from nguni_jax.data.vocabularies import ByteVocabulary

    tasks.use_corpus({"xh": "xh.txt"})
    try:
        t5x(f"{RUN} {OWN_TASK} --gin.USE_SEQIO=True --gin.MIXTURE_OR_TASK_NAME=nguni_span_corruption")
        streams = seqio.get_mixture_or_task("nguni_span_corruption_xh").source.streams()
    finally:
        tasks.use_corpus(dict.fromkeys(["xh", "zu", "nr", "ss"], "default"))
    text = ByteVocabulary().decode([*streams.train, *streams.validation])
    assert "Hamba kakuhle" in text and "ESIKOLWENI" not in text
    assert last_record("runs/demo").dropped_overlap_with == ["mine"]


def test_a_paragraph_is_found_in_a_corpus_with_a_line_for_each_sentence(tmp_path):
    sentences = ["Abantwana baya esikolweni kusasa yonke imihla.", "Umama upheka umngqusho nenyama ekhitshini."]
    (tmp_path / "test.jsonl").write_text(json.dumps({"text": " ".join(sentences), "label": "a"}))
    test_sets = TestSets([OwnTask(kind="classification", test=str(tmp_path / "test.jsonl")).as_task("mine")])
    assert test_sets.search([*sentences, "Ewe kunjalo kanye namhlanje ekuseni."]).overlaps.tolist() == [
        True,
        True,
        False,
    ]
