"""`t5x score`: the forms that predictions come in, and those it refuses."""

import json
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
        ("with-gold.txt", "-DOCSTART- O O\n\n" + CONLL.replace(" ", " O ")),
        (
            "gold-last.txt",
            CONLL.replace(" B-PER", " B-PER B-PER").replace(" O", " O O").replace("eKapa O O", "eKapa O B-LOC"),
        ),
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
        ("a.csv", "Results\nInput;Prediction\n" + "".join(f"{x};{y}\n" for x, y in zip(SENTENCES, TAGS, strict=True))),
    ],
)
def test_every_form_of_tags_gives_the_same_scores(name, content, score):
    assert score("ner", name, content, "--json") == pytest.approx(
        {"f1_micro": 80, "f1_weighted": 200 / 3, "accuracy": 80}
    )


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
