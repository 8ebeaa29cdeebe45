"""Tasks declared in gin, over files as users save them."""

import gzip
import json
import tracemalloc
import unicodedata
from pathlib import Path

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.audit.task_audit import audit_task
from nguni_jax.config import registry
from nguni_jax.config.gin_files import load_settings, read_gin
from nguni_jax.data import own_task
from nguni_jax.data.files import conll
from nguni_jax.platform.errors import UserError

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
        (
            "numbered.txt",
            "".join(f"{n} {x}\n" * bool(x) or "\n" for n, x in enumerate(CONLL.split("\n"))),
            {"input_column": 2},
        ),
        (
            "headed.txt",
            "idx form gold\n" + "".join(f"{n} {x}\n" * bool(x) or "\n" for n, x in enumerate(CONLL.split("\n"))),
            {"input_column": 2},
        ),
        ("notes.txt", "# checked\n## by Thabo\n#id 7\n" + CONLL + "# the end\n", {}),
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
        ("tagging", "a.tsv", "1\tUThemba\tB-PER\n2\tuhlala\tO\n", "as in Task.input_column = 2"),
        ("tagging", "a.txt", "s1 UThemba B-PER\ns1 uhlala O\n", "as in Task.input_column = 2"),
        ("tagging", "a.txt", "# checked\nke pron\nteng adv\n", "may be a comment, or a word"),
        ("tagging", "a.txt", "# TODO\nke PRON\nteng ADV\n", "list the tags in Task.labels"),
        ("tagging", "a.txt", "#doctors\n" + CONLL, "line 1, should have 2 fields"),
        ("tagging", "a.txt", "# O O\n" + CONLL, "line 1, should have 2 fields"),
        ("tagging", "a.txt", "Thabo PER-B\nMokoena PER-I\no O\n", "mine/Task.per_word = True"),
        ("tagging", "a.tsv", "idx\ttoken\tPOS\n1\tUThemba\tPROPN\n2\tuhlala\tVERB\n", "Task.input_column = 2"),
        ("tagging", "a.txt", "docA 1 UThemba B-PER\ndocA 2 uhlala O\n", "Task.input_column = 2"),
        ("tagging", "a.txt", "UThemba B-PER O\nuhlala O O\n", "Task.target_column = 3"),
        ("tagging", "a.tsv", "UThemba\tPROPN\n#\tPunct\nuhlala\tVERB\n", "may be a comment, or a word"),
        ("tagging", "a.txt", "Thabo B:PER\nMokoena I:PER\no O\n", "mine/Task.per_word = True"),
        ("classification", "a.csv", 'text,label\n"R1,000,yes\nb,no\nc",yes\n"d\ne",no\n', "line 2, is malformed"),
        ("tagging", "a.xlsx", "", "save the sheet as CSV"),
        ("classification", "a.xlsx", "", "save the sheet as CSV"),
        ("classification", "a.csv", 'text,label\n"a,yes\nb,no\nc",yes\n', "line 2, is malformed: a quote joins"),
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
    assert read(tmp_path_factory.getbasetemp(), "tagging", "any.conll", content, labels=["N", "V"]) == expected


@pytest.mark.parametrize("word", ["#doctors", "#textbooks", "#sentebale", "#id", "#newdoc"])
@pytest.mark.parametrize(("tag", "other"), [("B-ORG", "O"), ("X", "VERB")])
def test_a_hashtag_is_a_word(word, tag, other, tmp_path):
    examples = read(tmp_path, "tagging", "a.txt", f"{word} {tag}\nbafikile {other}\n")
    assert examples == [((word, "bafikile"), (tag, other))]


@pytest.mark.parametrize("separator", " \t")
def test_a_comment_with_a_rows_shape_is_no_word(separator, tmp_path):
    content = "# checked\n" + "ke PRON\nteng ADV\n# SYM\n".replace(" ", separator)
    assert read(tmp_path, "tagging", "a.txt", content) == [(("ke", "teng", "#"), ("PRON", "ADV", "SYM"))]


def test_a_first_word_that_resembles_a_header_is_kept(tmp_path):
    assert read(tmp_path, "tagging", "a.txt", "text POS\nwam POS\n") == [(("text", "wam"), ("POS", "POS"))]


def test_a_stray_return_does_not_shift_aligned_files(tmp_path):
    (tmp_path / "a.en").write_bytes(b"Hello\rfriend\nThanks\nYes\n")
    (tmp_path / "a.tn").write_bytes(b"Dumela tsala\nKe a\rleboga\nEe\n")
    task = task_of(kind="text_to_text", test={"inputs": f"{tmp_path}/a.en", "targets": f"{tmp_path}/a.tn"})
    pairs = [(x.key, x.targets[0].split()[0]) for x in task.examples("test")]
    assert pairs == [("Hello friend", "Dumela"), ("Thanks", "Ke"), ("Yes", "Ee")]


def test_real_files_whose_lines_end_in_returns(real_data):
    stem = real_data / "LauraMartinus/ukuxhumana/clean/en_zu/enzu_parallel.dev"
    assert task_of(kind="text_to_text", test={"inputs": f"{stem}.en", "targets": f"{stem}.zu"}).count("test") == 3000


@pytest.mark.parametrize(("label", "again"), [("1", "1.0"), ("1", "01"), ("N", "N\xa0"), ("ḓa", "d\u032da")])
def test_two_spellings_are_never_two_classes(label, again, tmp_path):
    (tmp_path / "train.txt").write_text(f"a {label}\nb V\n")
    (tmp_path / "test.txt").write_text(f"a {again}\nb V\n")
    splits = {split: f"{tmp_path}/{split}.txt" for split in ("train", "test")}
    with pytest.raises(UserError, match=r"test\.txt, .* differs only in spelling"):
        task_of(kind="tagging", **splits).count("test")
    assert next(task_of(kind="tagging", labels=[label, "V"], **splits).examples("test")).targets == (label, "V")


@pytest.mark.parametrize(("labels", "expected"), [(["no", "yes"], "yes"), (["1.0", "2.0"], "1.0"), ([2, 1], "1")])
@pytest.mark.parametrize("number", ["1", "1.0"])
def test_a_number_counts_through_the_labels_only_if_they_are_names(labels, expected, number, tmp_path):
    assert read(tmp_path, "classification", "a.csv", f"text,label\na,{number}\n", labels=labels)[0][1] == (expected,)


@pytest.mark.parametrize(
    ("name", "content", "targets"),
    [
        ("a.jsonl", '{"source": "a", "target": "[1, 2]"}', ("[1, 2]",)),
        ("a.jsonl", json.dumps({"source": "a", "target": "['x', 'y']"}), ("['x', 'y']",)),
        ("a.csv", 'source,target\na,"[1, 2]"\n', ("[1, 2]",)),
        ("a.csv", "source,target\na,['x']\nb,y\n", ("['x']",)),
        ("pandas.csv", "source,target\na,\"['x', 'y']\"\nb,['z']\n", ("x", "y")),
    ],
)
def test_a_text_is_a_list_only_in_a_tables_column_of_lists(name, content, targets, tmp_path):
    assert read(tmp_path, "text_to_text", name, content)[0][1] == targets


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("tagging", "a.txt", CONLL),
        ("classification", "a.csv", "text,label\na,yes\nb,no\n"),
        ("text_to_text", "a.json", '{"source": "a", "target": ["x", "[1, 2]"]}'),
    ],
)
def test_an_export_is_a_tasks_file(kind, name, content, t5x):
    expected = read(Path(), kind, name, content)
    exported = t5x(f"data export mine --gin.mine/Task.kind={kind} --gin.mine/Task.test={name}")
    assert read(Path(), kind, "exported.jsonl", exported) == expected


def test_rows_of_references_are_grouped_or_kept_apart_as_the_user_says(t5x, t5x_json):
    Path("a.csv").write_text("source,target\na,x\nb,y\na,z\n")
    Path("out.txt").write_text("x\ny\nz\n")
    flags = "--gin.mine/Task.kind=text_to_text --gin.mine/Task.train=a.csv --gin.mine/Task.{}=a.csv"
    for line in (
        f"data list {flags.format('test')}",
        f"score mine out.txt --split=validation {flags.format('validation')}",
    ):
        assert "Set mine/Task.repeated_inputs to 'group'" in t5x(line, fails=True)
    assert t5x_json(f"data list mine --json {flags.format('validation')}") == {"mine": {"train": 3, "validation": 3}}
    assert task_of(kind="text_to_text", test="a.csv", repeated_inputs="separate").count("test") == 3
    grouped = task_of(kind="text_to_text", test="a.csv", repeated_inputs="group").examples("test")
    assert [example[:2] for example in grouped] == [(("a",), ("x", "z")), (("b",), ("y",))]


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "d/*.csv", "test": "d/test.csv"},
        {"train": "d/*.csv", "validation": "link.csv"},
        {"train": "d/*.csv", "test": "d/*.csv"},
        {"validation": ["d/train.csv", "d/test.csv"], "test": "d/test.csv"},
        {"dataset": "some/data", "train": "train", "test": "train[:10%]"},
    ],
)
def test_a_file_in_two_splits_is_refused(splits, t5x):
    Path("d").mkdir()
    for name in "train", "test":
        Path(f"d/{name}.csv").write_text("text,label\na,yes\nb,no\n")
    Path("link.csv").symlink_to("d/test.csv")
    flags = [f"--gin.mine/Task.{name}={value!r}" for name, value in {"kind": "classification", **splits}.items()]
    train = "train --gin_file=finetune.gin --gin.MIXTURE_OR_TASK_NAME=mine --gin.MODEL_DIR=run"
    assert "is in both mine/Task." in t5x(train, *flags, fails=True)


def test_the_audit_finds_overlap_in_another_unicode_form(t5x_json):
    text = "Ḽiṅwalo ḽa vhathu vhoṱhe"
    Path("train.csv").write_text(f"text,label\n{unicodedata.normalize('NFD', text)},yes\nb,no\n")
    Path("test.csv").write_text(f"text,label\n{text},yes\nc,no\n")
    flags = "--gin.a/Task.kind=classification --gin.a/Task.train=train.csv --gin.a/Task.test=test.csv"
    assert t5x_json(f"data audit --json {flags}")["a"]["splits"]["test"]["in_train"] == 1


def test_an_audit_holds_less_than_the_file_in_memory(tmp_path):
    path = tmp_path / "a.conll"
    path.write_text(("uThemba B-PER\nuyahamba O\n" * 10 + "\n") * 4000)
    task = task_of(kind="tagging", train=str(path))
    tracemalloc.start()
    assert audit_task(task)["splits"]["train"]["examples"] == 4000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * path.stat().st_size


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(conll, "MAX_SENTENCE_LINES", 3)
    with pytest.raises(UserError, match="line 1, starts a sentence that is over the limit"):
        read(tmp_path, "tagging", "a.txt", CONLL)
    with pytest.raises(UserError, match="over the limit of 10,000 labels"):
        read(tmp_path, "classification", "a.csv", "text,label\n" + "".join(f"a,{n}\n" for n in range(10_001)))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(own_task.MAX_SPLIT_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 2 GB"):
        task_of(kind="classification", test=f"{tmp_path}/huge.csv").count("test")
    monkeypatch.setattr(own_task, "MAX_SPLIT_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"text,label\n" + b"a,yes\n" * 1000))
    with pytest.raises(UserError, match="over the limit"):
        task_of(kind="classification", test=f"{tmp_path}/a.csv.gz").count("test")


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
        ("--gin.a/Task.kind=text_to_text --gin.a/Task.test=x --gin.a/Task.labels=[1]", "Task.labels is for tagging"),
        ("--gin.a/Task.kind=tagging --gin.a/Task.test=x --gin.a/Task.dataset_config=x", "a task with Task.dataset"),
        ("--gin.antc_zu/Task.kind=tagging", "one of the benchmark's names"),
    ],
)
def test_a_mistaken_declaration(flags, message, t5x):
    assert message in t5x(f"data list {flags}", fails=True)
