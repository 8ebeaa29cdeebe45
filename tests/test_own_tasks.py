"""Tasks declared in gin, over files as users save them."""

import json
from pathlib import Path

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax import registry
from nguni_jax.errors import UserError
from nguni_jax.gin_files import load_settings, read_gin

TAGGED = [(("#", "Thabo", "o", "teng"), ("O", "B-PER", "O", "O")), (("Dumela",), ("O",))]
CONLL = "# O\nThabo B-PER\no O\nteng O\n\nDumela O\n"
LABELLED = [(("Dumela, rra",), ("yes",)), (("Ke a leboga",), ("no",))]


def task_of(**fields):
    own = read_gin([], [f"mine/Task.{name} = {value!r}" for name, value in fields.items()]).own_tasks
    return registry.find_tasks(["mine"], own)[0]


def read(folder, kind, name, content, **fields):
    (folder / name).write_text(content, newline="")
    return [example[:2] for example in task_of(kind=kind, test=str(folder / name), **fields).examples("test")]


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("a.txt", CONLL, {}),
        (
            "windows.tsv",
            "\ufeffToken\tNER\r\n" + CONLL.replace(" ", "\t").replace("\n\n", "\n\t\n\n").replace("\n", "\r\n"),
            {},
        ),
        ("2003.conll", "-DOCSTART- -X- O\n\n# sent_id = 1\n" + CONLL.replace(" ", "  NN "), {}),
        ("middle.conll", CONLL.replace("O\n", "O x\n").replace("PER\n", "PER x\n"), {"target_column": 2}),
        ("sentences.tsv", "tokens\ttags\n" + "".join(f"{' '.join(x)}\t{' '.join(y)}\n" for x, y in TAGGED), {}),
        ("pandas.csv", "tokens,tags\n" + "".join(f'"{list(x)}","{list(y)}"\n' for x, y in TAGGED), {}),
        (
            "ids.jsonl",
            "\n".join(json.dumps({"tokens": x, "tags": [int(t != "O") for t in y]}) for x, y in TAGGED),
            {"labels": ["O", "B-PER"]},
        ),
        ("lower.txt", CONLL.replace("B-PER", "b-per"), {"labels": ["O", "B-PER"]}),
        ("a.jsonl", "\n".join(json.dumps({"tokens": x, "ner": y}) for x, y in TAGGED), {"target_column": "ner"}),
        ("a.csv", "tokens,tags\n" + "".join(f"{' '.join(x)},{' '.join(y)}\n" for x, y in TAGGED), {}),
    ],
)
def test_tagging_files(name, content, fields, tmp_path):
    assert read(tmp_path, "tagging", name, content, **fields) == TAGGED


def test_several_columns_of_references(tmp_path):
    examples = read(tmp_path, "text_to_text", "a.csv", "source,a,b\nx,1,2\ny,3,\n", target_column=["a", "b"])
    assert examples == [(("x",), ("1", "2")), (("y",), ("3",))]


def test_conllu(tmp_path):
    rows = ["1-2\tKea\t_\t_\t_", "1\tKe\tke\tPRON\tSC", "2\t10 000\ta\tNUM\tN", "2.1\tx\tx\tX\tX"]
    content = "# newdoc\n# text = Kea\n" + "".join(row + "\t_" * 5 + "\n" for row in rows)
    assert read(tmp_path, "tagging", "a.txt", content) == [(("Ke", "10 000"), ("PRON", "NUM"))]
    assert read(tmp_path, "tagging", "a.conllu", content, target_column="XPOS")[0][1] == ("SC", "N")


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("a.csv", 'text,label\n"Dumela, rra",yes\nKe a leboga,no\n', {}),
        ("excel.csv", "\ufeffText of my data\r\n;\r\nLabel;TEXT\r\nyes;Dumela, rra\r\n;\r\nno ;Ke a leboga\r\n", {}),
        ("joined.csv", 'text,label\n"Dumela, rra",yes\n\ufeffText,Label\nKe a leboga,no\n', {}),
        ("bare.csv", "Dumela, rra;yes\nKe a leboga;no\n", {"input_column": 1, "target_column": 2}),
        ("bare.tsv", "yes\tDumela, rra\n\nno\tKe a leboga", {"input_column": 2, "target_column": 1}),
        (
            "two.tsv",
            "a\tb\tlabel\nDumela,\trra\tYES\nKe\ta leboga\tNo\n",
            {"input_column": ["a", "b"], "labels": ["yes", "no"]},
        ),
        (
            "a.jsonl",
            "\n\n".join(json.dumps({"x": {"tn": x}, "label": y}) for (x,), (y,) in LABELLED),
            {"input_column": "x.tn"},
        ),
    ],
)
def test_classification_files(name, content, fields, tmp_path):
    assert read(tmp_path, "classification", name, content, **fields) == LABELLED


@pytest.mark.parametrize(
    ("kind", "name", "content", "message"),
    [
        ("tagging", "a.txt", "My tagged sentences\n" + CONLL, "a.txt, line 1, should have 2 fields"),
        ("tagging", "a.txt", "Setswana corpus\n\n" + CONLL, "a.txt, line 1, looks like a title"),
        ("tagging", "a.txt", CONLL.replace("o O", " O"), "line 3, should have 2 fields"),
        ("tagging", "a.txt", CONLL.replace(" ", ","), "line 1, should have 2 fields, divided by tabs or spaces"),
        ("tagging", "a.txt", CONLL + "rra 0\n", "line 6: '0' is not a span tag"),
        ("tagging", "a.txt", "Thabo B-PER\n\n" * 9, "a.txt has one word"),
        ("tagging", "a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "line 1: there are 2 words and 1 tags"),
        ("classification", "a.csv", "text,label\na,yes\nb,\n", "line 3: column 'label' is empty"),
        ("classification", "a.csv", "text,label\na,yes\n,no\n", "line 3: column 'text' is empty"),
        ("classification", "a.csv", "text,label\na,yes\nb,Yes\n", "line 3: the label 'Yes' differs only in case"),
        (
            "classification",
            "a.csv",
            "Title\ntext,topic\na,yes\n",
            "line 2, has no columns named 'label'. It has: 'text', 'topic'",
        ),
        ("tagging", "a.jsonl", '{"tokens": ["a", "b"], "tags": [0, 1]}', "have no names"),
        ("classification", "a.csv", "a,yes\ntext,label\nb,no\n", "line 1, looks like data"),
        ("classification", "a.csv", "text,label,note\na, b,yes,\n", "line 2, is malformed"),
        ("classification", "a.jsonl", '{"text": "a", "label": NaN}', "not valid text"),
        ("classification", "a.csv", "text,label\n", "has no examples"),
        ("classification", "a.txt", "text,label\n", "Name it .csv"),
        ("classification", "a.jsonl", '{"text": "a", "label": ["x", "y"]}', "there are 2 labels"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line_and_cause(kind, name, content, message, tmp_path):
    with pytest.raises(UserError) as refusal:
        read(tmp_path, kind, name, content)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("targets", "message"),
    [("Dumela\n", "a.tn ends before line 3 of"), ("\nDumela\nLeboga\n", "a.tn, line 1, is empty")],
)
def test_files_that_are_not_aligned(targets, message, tmp_path):
    (tmp_path / "a.en").write_text("Hello\n\nThanks\n")
    (tmp_path / "a.tn").write_text(targets)
    with pytest.raises(UserError, match=message):
        task_of(kind="text_to_text", test={"inputs": f"{tmp_path}/a.en", "targets": f"{tmp_path}/a.tn"}).count("test")


WORDS = st.text('ab#=\x1e\xa0\x85\u2028"é', min_size=1, max_size=3)


@given(
    st.lists(st.lists(st.tuples(WORDS, st.sampled_from(["N", "V"])), min_size=2), min_size=1), st.sampled_from(" \t")
)
def test_no_word_is_lost(tmp_path_factory, sentences, separator):
    content = "\n".join("".join(f"{word}{separator}{tag}\n" for word, tag in sentence) for sentence in sentences)
    expected = [tuple(zip(*sentence, strict=True)) for sentence in sentences]
    assert read(tmp_path_factory.getbasetemp(), "tagging", "any.conll", content) == expected


def test_a_datasets_id_with_class_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", str(tmp_path / "cache"))
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER"]))
    features = datasets.Features(
        tokens=datasets.List(datasets.Value("string")), tags=tags, label=datasets.ClassLabel(names=["a"])
    )
    rows = [{"tokens": words, "tags": [int(tag != "O") for tag in tags], "label": -1} for words, tags in TAGGED]
    datasets.Dataset.from_list(rows, features).to_parquet(tmp_path / "hub/validation.parquet")
    options = {"dataset": str(tmp_path / "hub"), "test": "validation"}
    assert [example[:2] for example in task_of(kind="tagging", **options).examples("test")] == TAGGED
    with pytest.raises(UserError, match="validation row 1: 'label' is not valid"):
        task_of(kind="classification", input_column="tokens", **options).count("test")


def test_seqio_and_the_commands_know_the_task(t5x_json):
    import seqio

    from nguni_jax import tasks

    Path("a.conll").write_text(CONLL)
    Path("mine.gin").write_text("tswana_ner/Task.kind = 'tagging'\ntswana_ner/Task.test = 'a.conll'\n")
    assert t5x_json("data list --json --gin_file=mine.gin") == {"tswana_ner": {"test": 2}}
    assert t5x_json("data audit --json --gin_file=mine.gin")["tswana_ner"]["majority"]["scores"]["accuracy"] == 80
    tasks.register_gin_tasks("mine.gin")
    example = next(seqio.get_mixture_or_task("tswana_ner").get_dataset(None, "test", shuffle=False).as_numpy_iterator())
    assert (example["inputs_pretokenized"], example["targets_pretokenized"]) == (b"# Thabo o teng", b"O B-PER O O")
    settings = load_settings(["demo.gin", "mine.gin"])
    Path("config.gin").write_text(settings.as_gin())
    assert load_settings(["config.gin"]) == settings


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gin.Task.kind=tagging", "Give each task a name"),
        ("--gin.a/Task.tests=x", "Did you mean test?"),
        ("--gin.a/Task.kind=ner", "a/Task.kind cannot take 'ner'"),
        ("--gin.a/Task.kind=tagging", "has no splits"),
        ("--gin.a/Task.kind=tagging --gin.a/Task.test=x.conll", "No file matches x.conll"),
        ("--gin.antc_zu/Task.kind=tagging", "one of the benchmark's names"),
    ],
)
def test_a_mistaken_declaration(flags, message, t5x):
    assert message in t5x(f"data list {flags}", fails=True)
