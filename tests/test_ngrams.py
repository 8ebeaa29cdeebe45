"""Models of character n-grams, and the baseline that they make."""

import io
import itertools
from pathlib import Path

import numpy as np
import pycrfsuite
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from nguni_jax.data.task import Example
from nguni_jax.ngrams import ngram_training
from nguni_jax.ngrams.ngram_model import NgramModel, best_sequence, log_probabilities, word_features
from nguni_jax.ngrams.ngram_training import fit_ngrams
from nguni_jax.ngrams.partnership import likeliest_weights
from tests import support, sweep_support, xlmr_support
from tests.xlmr_support import SENTENCES


@given(st.integers(1, 5), st.integers(1, 3), st.integers(0, 99))
def test_decoding_agrees_with_trying_every_sequence(length, labels, seed):
    random = np.random.default_rng(seed)
    scores, transitions = random.normal(0, 3, (length, labels)), random.normal(0, 3, (labels, labels))
    paths = np.array(list(itertools.product(range(labels), repeat=length)))
    totals = scores[range(length), paths].sum(axis=1) + transitions[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    assert best_sequence(scores, transitions) == paths[totals.argmax()].tolist()
    marginals = np.tensordot(scipy.special.softmax(totals), np.eye(labels)[paths], 1)
    assert np.allclose(np.exp(log_probabilities(scores, transitions)), marginals)


def test_a_saved_tagger_answers_as_crfsuite_does(tmp_path):
    examples = [Example(tuple(x.split()), tuple(f"T{len(word) % 3}" for word in x.split()), "") for x in SENTENCES]
    trainer, crf = pycrfsuite.Trainer(params=ngram_training._CRF, verbose=False), pycrfsuite.Tagger()
    for example in examples[:30]:
        trainer.append(word_features(example.inputs), example.targets)
    trainer.train(str(tmp_path / "crf"))
    crf.open(str(tmp_path / "crf"))
    model = NgramModel.load(io.BytesIO(fit_ngrams(examples[:30], "tagging", ["T2", "unused", "T0", "T1"]).to_bytes()))
    for words in [x.inputs for x in examples[30:]] + [("a --> b: 1", "\n", "\U0001f600")]:
        tags, probabilities = model.answer(words)
        assert tags == crf.tag(word_features(words))
        assert probabilities == pytest.approx([crf.marginal(tag, n) for n, tag in enumerate(tags)], abs=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_answers_as_scikit_learn_does(classes):
    labels = [str(len(text) % classes) for text in SENTENCES[:25]]
    model = fit_ngrams(
        [Example((x,), (y,), "") for x, y in zip(SENTENCES, labels, strict=False)], "classification", "0123"
    )
    counts = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    theirs = make_pipeline(counts, LinearSVC(class_weight="balanced", random_state=0)).fit(SENTENCES[:25], labels)
    texts = [*SENTENCES[25:], ""]
    assert [model.answer([text])[0][0] for text in texts] == theirs.predict(texts).tolist()


def test_the_weights_that_made_the_labels_are_found_again():
    random = np.random.default_rng(0)
    chances = random.normal(0, 2, (2, 5000, 4))
    truth = (np.tensordot([0.2, 1.1], chances, 1) + random.gumbel(size=(5000, 4))).argmax(axis=1)
    assert likeliest_weights(chances, truth, np.array([0.5, 0.5])) == pytest.approx([0.2, 1.1], abs=0.06)


@pytest.mark.parametrize("kind", ["tagging", "classification"])
def test_a_stored_model_still_finds_its_features(kind):
    stem = Path(__file__).with_name("stored") / f"ngrams_{kind}_format_1"
    model = NgramModel.load(stem.with_suffix(".npz"))
    for record in support.json_lines(stem.with_suffix(".jsonl")):
        assert model.answer(record["input"]) == (record["labels"], pytest.approx(record["probabilities"]))


def test_it_learns_tags_and_labels_that_follow_from_letters_and_is_never_the_default_baseline(
    t5x, random_xlmr, one_shape
):
    xlmr_support.write_tasks()
    assert "4 of 4 cells" in t5x(
        f"nglueni ngrams {random_xlmr} --out out --gin_file=tasks.gin --tasks ner,topic --seeds 1", "--gin.EPOCHS=1"
    )
    assert "ngrams is not tested against xlmr" in t5x("report out")
    rows = [
        x for x in sweep_support.rows("out/report/results.csv") if (x["model"], x["metric"]) == ("ngrams", "accuracy")
    ]
    assert [float(x["mean"]) > 97 for x in rows] == [True, True]


@pytest.mark.system
def test_it_scores_as_a_crf_does_on_real_chunks(real_data, t5x):
    t5x("nglueni ngrams --out out --tasks nchlt_pc_ss")
    t5x("report out")
    (row,) = (
        x
        for x in sweep_support.rows("out/report/results.csv")
        if (x["model"], x["metric"]) == ("ngrams", "f1_weighted")
    )
    assert float(row["mean"]) > 84.2
