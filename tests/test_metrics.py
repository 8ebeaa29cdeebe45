"""Scores against published ones, and against runs of the reference tools."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.metrics.labels import span_scores
from nguni_jax.metrics.nist import nist
from nguni_jax.metrics.text_scores import generation_scores
from tests.test_benchmark_data import task_named

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

DECIMALS = {"bleu_lowercase": 2, "nist": 4, "meteor": 2, "rouge_l": 2, "cider": 4, "bleu": 4, "chrf": 4, "chrf++": 4}


def rounded(scores):
    return [round(scores[name], decimals) for name, decimals in DECIMALS.items()]


def score_pairs(t5x_json, references, predictions):
    lines = (json.dumps({"source": str(number), "target": list(texts)}) for number, texts in enumerate(references))
    Path("gold.jsonl").write_text("\n".join(lines))
    Path("out.txt").write_text("\n".join(predictions) + "\n")
    return t5x_json("score mine out.txt --json --gin.mine/Task.kind=text_to_text --gin.mine/Task.test=gold.jsonl")


@needs_java
@pytest.mark.system
def test_tgen_has_its_published_scores(real_data, t5x, t5x_json):
    Path("e2e.gin").write_text(
        f"""
        e2e/Task.kind = 'text_to_text'
        e2e/Task.test = '{real_data}/tuetschek/e2e-dataset/testset_w_refs.csv'
        e2e/Task.input_column = 'mr'
        e2e/Task.target_column = 'ref'
    """.replace("  ", "")
    )
    line = (
        f"score e2e {real_data}/tuetschek/e2e-eval/system_outputs/primary/tgen.tsv --column=output --gin_file=e2e.gin"
    )
    assert "the 4,693 rows hold only 630 inputs" in t5x(line, fails=True)
    scores = t5x_json(line, "--json", "--gin.e2e/Task.repeated_inputs=group")
    assert rounded(scores) == [65.93, 8.6094, 44.83, 68.50, 2.2338, 62.1264, 70.9485, 69.2998]


@needs_java
def test_mafands_byt5(real_data, t5x_json):
    folder = real_data / "masakhane-io/lafand-mt"
    files = {
        "inputs": f"{folder}/data/text_files/en-zul/test.en",
        "targets": f"{folder}/model_predictions/zul/test.zul",
    }
    predictions = folder / "model_predictions/zul/byt5_en_zul_news.txt"
    scores = t5x_json("score mt --json --gin.mt/Task.kind=text_to_text", predictions, f"--gin.mt/Task.test={files}")
    assert rounded(scores) == [10.27, 3.3812, 12.17, 25.91, 0.8216, 10.1925, 40.2907, 35.6350]


@needs_java
def test_t2xs_first_reference_against_the_rest(real_data, t5x_json):
    texts = [x.targets for x in task_named("t2x_xh").examples("test") if len(x.targets) > 1]
    scores = score_pairs(t5x_json, [x[1:] for x in texts], [x[0] for x in texts])
    assert rounded(scores) == [31.78, 6.2162, 32.93, 52.24, 2.4059, 30.5501, 72.1878, 65.5886]


def test_masakhaners_published_f1(real_data, t5x, t5x_json):
    predictions = real_data / "masakhane-io/masakhane-ner/MasakhaNER2.0/baseline_models_results/xho_xlmrlarge"
    predictions /= "test_predictions1.txt"
    gold = real_data / "masakhane-io/masakhane-ner@fbd9d7d/MasakhaNER2.0/data/xho/test.txt"
    scores = t5x_json("score old --json --gin.old/Task.kind=tagging", predictions, f"--gin.old/Task.test={gold}")
    assert scores["f1_micro"] == pytest.approx(87.63586956521741, abs=1e-10)
    assert scores["f1_weighted"] == pytest.approx(87.83185445941022, abs=1e-10)
    assert "in the sentence at line" in t5x("score masakhaner_xh", predictions, fails=True)  # Today's gold differs.


@needs_java
def test_awkward_text_keeps_its_place():
    texts = ["", "a ||| b c", "umntu\u2028omhle\rkakhulu\x85 é", "...", "😀 \0 ok", "Molo mhlobo wam omhle"]
    references = [["ewe"], *([text] for text in texts[1:])]
    scores = generation_scores(references, texts)
    assert scores["rouge_l"].value == pytest.approx(100 * 5 / 6)
    assert 50 < scores["meteor"].value < 100
    assert {score.value for score in generation_scores([["ewe"]] * 2, ["", ""]).values()} == {0}


def test_without_java_three_scores_are_missing(t5x_json, monkeypatch):
    monkeypatch.setenv("PATH", "")
    scores = score_pairs(t5x_json, [["Molo mhlobo wam omhle"]], ["Molo mhlobo wam omhle"])
    assert [name for name, value in scores.items() if value is None] == ["meteor", "rouge_l", "cider"]
    assert scores["chrf"] == 100


@given(st.lists(st.tuples(*[st.lists(st.sampled_from("ab0."), min_size=1).map(" ".join)] * 2), min_size=1))
def test_nist_ignores_order_and_repeating_the_corpus(pairs):
    def score(pairs):
        return nist([[reference] for reference, _ in pairs], [prediction for _, prediction in pairs])

    assert score(pairs[::-1] * 2) == pytest.approx(score(pairs))


def test_span_schemes_agree():
    bio = span_scores([["B-A", "I-A", "O", "B-B", "B-B"]], [["I-A", "I-A", "O", "B-B", "I-B"]])
    bilou = span_scores([["B-A", "L-A", "o", "U-B", "U-B"]], [["B-A", "L-A", "o", "B-B", "L-B"]])
    assert bio["f1_micro"].value == bilou["f1_micro"].value == pytest.approx(40)


def test_scoring_imports_neither_tensorflow_nor_jax(tmp_path):
    (tmp_path / "a.conll").write_text("Molo O\nThemba B-PER\n")
    flags = ["score", "ner", "a.conll", "--gin.ner/Task.kind=tagging", "--gin.ner/Task.test=a.conll"]
    command = [sys.executable, "-X", "importtime", "-m", "nguni_jax", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "seqeval" in imported and not imported & {"tensorflow", "jax", "torch"}
