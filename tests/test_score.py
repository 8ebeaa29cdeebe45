"""`t5x score`: the forms that predictions come in, and those it refuses."""

import json
import unicodedata
from pathlib import Path

import pytest

GIN = """
ner/Task.kind = 'tagging'
ner/Task.train = 'train.conll'
ner/Task.test = 'test.conll'
topic/Task.kind = 'classification'
topic/Task.test = 'topic.csv'
mt/Task.kind = 'text_to_text'
mt/Task.test = {'inputs': 'mt.en', 'targets': ['mt.zu', 'mt.zu2']}
"""
SENTENCES = ["uThemba uya eKapa", "Molo Sipho"]
TAGS = ["B-PER O O", "O B-PER"]
CONLL = "uThemba B-PER\nuya O\neKapa O\n\nMolo O\nSipho B-PER\n"


def json_lines(inputs, predictions):
    return "".join(json.dumps({"input": x, "prediction": y}) + "\n" for x, y in zip(inputs, predictions, strict=True))


@pytest.fixture
def score(t5x, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Java's metrics are slow, and tested elsewhere.
    Path("tasks.gin").write_text(GIN)
    Path("test.conll").write_text(CONLL.replace("eKapa O", "eKapa B-LOC"))
    Path("train.conll").write_text("Molo O\nSipho B-PER\n")
    Path("topic.csv").write_text("text,label\na,sport\nb,news\nc,news\n")
    Path("mt.en").write_text("Hello my good friend\nThanks\n")
    Path("mt.zu").write_text("Sawubona mngane wami omuhle\nNgiyabonga\n")
    Path("mt.zu2").write_text("Yebo mngane wami omuhle\n\n")

    def run(task, name, content, *flags, fails=False):
        Path(name).write_text(content, newline="")
        output = t5x("score --gin_file=tasks.gin", task, name, *flags, fails=fails)
        return json.JSONDecoder().raw_decode(output)[0] if output.startswith("{") else output

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", CONLL),
        (
            "windows.tsv",
            "\ufeffword\ttag\r\n" + CONLL.replace(" ", "\t").replace("B-PER", "b-per").replace("\n", "\r\n"),
        ),
        ("numbered.txt", "1 uThemba B-PER\n2 uya O\n3 eKapa O\n\n1 Molo O\n2 Sipho B-PER\n"),
        ("named.txt", "word gold prediction\n-DOCSTART- O O\n\n" + CONLL.replace(" ", " O ")),
        (
            "t5x.jsonl",
            "".join(
                json.dumps({"inputs": {"inputs_pretokenized": x}, "prediction": y}) + "\n"
                for x, y in zip(SENTENCES, TAGS, strict=True)
            ),
        ),
        ("tags-alone.txt", "B-PER\nO\nO\n\n\nO\nB-PER\n\n"),
        ("lines.txt", "\n".join(TAGS)),
        ("a.jsonl", json_lines(SENTENCES, [tags.split() for tags in TAGS])),
        ("redirected.txt", json_lines(SENTENCES, TAGS)),
        (
            "a.csv",
            "Results\nInput;Prediction\n" + "".join(f"{x};{y}\n" for x, y in zip(SENTENCES, TAGS, strict=True)),
        ),
    ],
)
def test_every_form_of_tags_gives_the_same_scores(name, content, score):
    assert score("ner", name, content, "--json") == pytest.approx(
        {"f1_micro": 80, "f1_weighted": 200 / 3, "accuracy": 80}
    )


def test_a_column_is_scored_only_if_the_user_names_it(score):
    content = "uThemba O B-PER\nuya O O\neKapa O B-LOC\n\nMolo O B-PER\nSipho O B-PER\n"  # One gold tag is not ours.
    assert "Say which holds the predictions with --column" in score("ner", "a.txt", content, fails=True)
    assert "Say which" in score("ner", "a.txt", content.replace(" O ", " junk "), "--lenient", fails=True)
    assert score("ner", "a.txt", content, "--column=2", "--json")["f1_micro"] == 0
    assert "Scoring column 2 of a.txt" in score("ner", "a.txt", content, "--column=2")
    lacking = content.replace("eKapa O", "eKapa")
    assert "line 3, should have 3 fields" in score("ner", "a.txt", lacking, "--column=2", "--lenient", fails=True)
    assert score("topic", "a.csv", "output\nsport\nnews\nnews\n", "--column=output", "--json")["accuracy"] == 100
    assert "For --column" in score("topic", "a.txt", "sport\nnews\nnews\n", "--column=2", fails=True)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (
            "text,label,prediction",
            ["Ibhola namuhla,sport,sport", "Imvula izayo,news,news", "Ukhetho lusondele,news,news"],
        ),
        ("headline,prediction", ["Ibhola,sport", "Imvula,news", "Ukhetho,news"]),
        ("id,body,prediction", ["1,namuhla,sport", "2,izayo,news", "3,lusondele,news"]),
        (",prediction", ["0,sport", "1,news", "2,news"]),
        ("true_label,prediction", ["sport,sport", "news,news", "news,news"]),
        ("gold,prediction", ["sport,sport", "news,news", "news,news"]),
    ],
)
def test_reordered_rows_are_refused_by_any_column_that_shows_it(header, rows, score):
    Path("topic.csv").write_text("text,label\nIbhola namuhla,sport\nImvula izayo,news\nUkhetho lusondele,news\n")
    assert score("topic", "a.csv", "\n".join([header, *rows]), "--json")["accuracy"] == 100
    refusal = score("topic", "a.csv", "\n".join([header, *rows[::-1]]), fails=True)
    assert "a.csv, line 2: column" in refusal and "in the order that `t5x data export` prints" in refusal


def test_bmes_tags_are_scored_as_spans(score):
    Path("test.conll").write_text("Umnyango B-ORG\nwezeMpilo M-ORG\nKaZwelonke E-ORG\nuthi O\n")
    labels = "--gin.ner/Task.labels=['O', 'B-ORG', 'M-ORG', 'E-ORG', 'B-PER'{}]"
    assert score("ner", "a.txt", "B-ORG M-ORG O O", labels.format(""), "--json")["f1_micro"] == 0
    assert score("ner", "a.txt", "B-ORG M-ORG E-ORG O", labels.format(""), "--json")["f1_micro"] == 100
    with_stray = "ner", "a.txt", "B-ORG M-ORG O O", labels.format(", 'PAD'")
    assert "'PAD' is not a span tag" in score(*with_stray, fails=True)
    assert "f1_macro" in score(*with_stray, "--gin.ner/Task.per_word=True", "--json")


def test_numbers_are_one_label_however_they_are_written(score):
    Path("topic.csv").write_text("text,label\na,1.0\nb,2.0\n")
    assert score("topic", "a.txt", "1\n02\n", "--json")["accuracy"] == 100


@pytest.mark.parametrize(
    ("task", "name", "content", "accuracy"),
    [
        ("ner", "a.txt", "B-PER O\nO B-PER\n", 80),
        ("ner", "a.txt", "B-PER O B-LOC O\nO B-PER\n", 80),
        ("ner", "a.txt", "\nO B-PER\n", 40),
        ("ner", "a.jsonl", json_lines(SENTENCES, [None, "O B-PER"]), 40),
        ("topic", "a.txt", "sport\n\nnews\n", 200 / 3),
    ],
)
def test_lenient_counts_an_answer_of_the_wrong_length_as_wrong(task, name, content, accuracy, score):
    score(task, name, content, fails=True)
    result = score(task, name, content, "--lenient", "--details")
    assert result["scores"]["accuracy"] == pytest.approx(accuracy) and "unknown:" in result["signatures"]["accuracy"]


@pytest.mark.parametrize("forms", [("NFD", "NFC"), ("NFC", "NFD")])
def test_the_unicode_form_changes_no_score(forms, score):
    reference, prediction = (unicodedata.normalize(form, "Ḽiṅwalo ḽa vhathu vhoṱhe\n") * 2 for form in forms)
    Path("mt.zu").write_text(reference)
    result = score("mt", "a.txt", prediction, "--details", "--baseline=mt.zu")
    assert [result["scores"][name] for name in ("chrf", "bleu")] == pytest.approx([100, 100])
    assert result["against_baseline"]["chrf"]["system"] == 100
    assert result["signatures"]["chrf"].endswith("|unicode:nfc")


def test_predictions_are_read_as_they_were_written(score):
    Path("mt.zu").write_text("['Yebo', 'mngane']\nNgiyabonga kakhulu\n")
    assert score("mt", "a.txt", "['Yebo', 'mngane']\nNgiyabonga\rkakhulu\n", "--json")["chrf"] == 100


def test_scores_come_with_the_unseen_examples_and_a_signature(score):
    result = score("ner", "a.txt", CONLL, "--details")
    assert (result["examples"], result["unseen_examples"]) == (2, 1)
    assert result["unseen_scores"]["f1_micro"] == pytest.approx(200 / 3)
    signature = result["signatures"]["f1_micro"]
    assert signature.startswith("task:ner|split:test|data:") and "seqeval:1." in signature
    assert "80.00           66.67" in score("ner", "a.txt", CONLL)
    Path("test.conll").write_text(CONLL)
    assert score("ner", "a.txt", CONLL, "--details")["signatures"]["f1_micro"] != signature


def test_classification(score):
    expected = {"accuracy": 200 / 3, "f1_weighted": 200 / 3, "f1_macro": 200 / 3}
    assert score("topic", "a.txt", "Sport\n\nsport \nNEWS\n", "--json") == pytest.approx(expected)
    lenient = score("topic", "a.txt", "sport\nI cannot say\nnews\n", "--json", "--lenient")
    assert lenient == pytest.approx({"accuracy": 200 / 3, "f1_weighted": 700 / 9, "f1_macro": 250 / 3})


def test_an_unknown_tag_is_never_free(score):
    result = score("ner", "a.txt", "B-PER junk B-LOC\njunk B-PER\n", "--lenient", "--details")
    assert result["scores"]["f1_weighted"] < 80
    assert "unknown:2" in result["signatures"]["f1_weighted"]
    assert score("ner", "a.txt", "B-PER O I-LOC\nO B-PER\n", "--json")["f1_micro"] == 100


def test_exported_inputs_and_answers_line_up(score, t5x):
    assert t5x("data export ner --lines --gin_file=tasks.gin").splitlines() == SENTENCES
    answers = t5x("data export ner --gin_file=tasks.gin").replace('"target"', '"prediction"')
    assert set(score("ner", "a.jsonl", answers, "--json").values()) == {100}


def test_generation_takes_empty_outputs_and_chosen_references(score):
    assert score("mt", "a.txt", "Yebo mngane wami omuhle\nNgiyabonga\n\n", "--json")["chrf"] == 100
    assert score("mt", "a.txt", "Yebo mngane wami omuhle\nNgiyabonga", "--json", "--references=1")["chrf"] < 90
    assert 0 < score("mt", "a.txt", "\nNgiyabonga\n", "--json")["chrf"] < 90


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        ("ner", "a.txt", CONLL.replace("uya O\n", ""), "line 2 has 'eKapa' where example 1 has 'uya'"),
        ("ner", "a.txt", CONLL.replace("eKapa O\n", ""), "example 1 ('uThemba uya eKapa') takes 3 tags, not 2"),
        ("ner", "a.txt", "B-PER O O\nO\n", "a.txt, line 2: example 2"),
        ("ner", "a.txt", CONLL.replace("B-PER", "B-PERS"), "'B-PERS' is not a label of ner. Did you mean B-PER?"),
        ("ner", "a.jsonl", json_lines(SENTENCES[::-1], TAGS[::-1]), "line 1: the input is 'Molo Sipho'"),
        ("topic", "a.txt", "sport\nnews\n", "ends after 2 predictions, and 3 are needed"),
        ("mt", "a.txt", '{"Source": "Thanks", "Prediction": "a"}', "line 1: the input is 'Thanks'"),
        ("mt", "a.txt", '{"generated_text": "a"}\n' * 2, "no columns named 'prediction'"),
        ("mt", "a.txt", "Hello\tSawubona\nThanks\tNgiyabonga\n", "Give only the predictions"),
        ("topic", "a.txt", "", "ends after 0 predictions"),
        ("topic", "a.jsonl", '{"label": "news"}', "no columns named 'prediction'"),
        ("mt", "a.txt", "Title\nYebo\nNgiyabonga\n", "a.txt, line 3: there are more predictions than the 2 examples"),
        ("mt", "a.jsonl", '{"prediction": null}', "line 1: 'prediction' is not valid text"),
        pytest.param("mt", "a.txt", "a " * 500_000, "over the limit", id="a megabyte"),
        ("masakaner_xh", "a.txt", "", "Did you mean masakhaner_xh?"),
        ("wmt22", "a.txt", "", "several tasks"),
    ],
)
def test_a_file_that_does_not_align_is_refused_at_its_first_fault(task, name, content, message, score):
    assert message in score(task, name, content, fails=True)
