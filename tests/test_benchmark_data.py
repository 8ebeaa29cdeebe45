"""The real datasets against counts measured independently."""

import csv
import gzip
import io
import json
import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from nguni_jax import catalogue
from nguni_jax.config import registry
from nguni_jax.data.files.downloads import Download
from nguni_jax.platform.errors import UserError
from tests import support
from tests.test_readers import zipped

NAMES = {
    "nlapost_sadilar_release": "nlapost",
    "masakhanews": "masakhanews_topic",
    "masakhanews_headlines": "masakhanews_headline",
    "vukuzenzele": "vukuzenzele_headline",
}


def task_named(name):
    return registry.find_tasks([name], {})[0]


def published_counts():
    """{task: {split: row}}, with the three Vuk'uzenzele files added up."""
    counts = {f"autshumato_en_{code}": {"test": {"examples": 500}} for code in ("zu", "ss", "nr")}
    with (support.DATA / "counts.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            name = f"{NAMES.get(row['dataset'], row['dataset'])}_{row['lang']}"
            if row["examples"] == "NA" or name not in [task.name for task in catalogue.BENCHMARK]:
                continue
            split = (
                "test"
                if "vuk" in name
                else {"dev": "validation", "valid": "validation"}.get(row["split"], row["split"])
            )
            found = counts.setdefault(name, {}).setdefault(split, {"examples": 0, "tokens": 0})
            found["examples"] += int(row["examples"])
            found["tokens"] += int(row["tokens"])
            if "vuk" not in name and (leaked := re.search(r"(?:text|triple)_in_train=(\d+)", row["notes"])):
                found["in_train"] = int(leaked[1])
    assert len(counts) == 31
    return counts


def test_counts_through_the_command(real_data, t5x_json):
    expected = {
        name: {split: x["examples"] for split, x in splits.items()} for name, splits in published_counts().items()
    }
    further = {
        **dict.fromkeys(["sib200_xh", "sib200_zu", "sib200_ss"], (701, 99, 204)),
        **dict.fromkeys(["injongo_intent_xh", "injongo_intent_zu"], (2240, 320, 640)),
        **dict.fromkeys(["ntrex_en_xh", "ntrex_en_zu", "ntrex_en_ss"], (0, 0, 1997)),
        "mafand_en_zu": (3500, 1239, 998),
        "mafand_en_xh": (0, 486, 1002),
    }
    for name, counts in further.items():
        expected[name] = {x: n for x, n in zip(("train", "validation", "test"), counts, strict=True) if n}
    assert t5x_json("data list --json") == expected


@pytest.mark.system
def test_counts_through_seqio(real_data):
    import seqio

    import nguni_jax.tasks  # noqa: F401

    for name, splits in published_counts().items():
        for split, expected in splits.items():
            dataset = seqio.get_mixture_or_task(name).get_dataset(None, split, shuffle=False)
            assert dataset.reduce(0, lambda count, _: count + 1) == expected["examples"], (name, split)


@pytest.mark.system
def test_words_and_leaks(real_data, t5x_json):
    audits = t5x_json("data audit * --json")
    for name, splits in published_counts().items():
        for split, expected in splits.items():
            examples = list(task_named(name).examples(split))
            if "in_train" in expected:
                assert audits[name]["splits"][split]["in_train"] == expected["in_train"], (name, split)
            if task_named(name).kind == "tagging":
                empty_words = 2 if (name, split) == ("masakhaner_xh", "train") else 0
                assert sum(len(x.inputs) for x in examples) + empty_words == expected["tokens"], (name, split)
            elif "tokens" in expected:
                words = sum(len(text.split()) for x in examples for text in (x.targets if "t2x" in name else x.inputs))
                # A byte-order mark that stands alone at the start of a Genre text counted there as a word.
                assert words == pytest.approx(expected["tokens"], abs=len(examples) / 3 * ("genre" in name)), (
                    name,
                    split,
                )
    assert audits["masakhaner_xh"]["splits"]["test"]["in_train"] == 254
    majority = [round(audits[f"nchlt_genre_{x}"]["majority"]["scores"]["f1_weighted"], 1) for x in ("nr", "ss", "xh")]
    assert majority == [91.8, 91.7, 57.7]
    assert audits["masakhaner_zu"]["splits"]["train"]["lengths"]["input_words"]["max"] == 76


def test_references(real_data):
    assert sum(len(x.targets) for x in task_named("t2x_xh").examples("test")) == 888
    examples = list(task_named("autshumato_en_nr").examples("test"))
    assert sum(len(x.text.split()) for x in examples) == 9275
    assert [sum(len(x.targets[n].split()) for x in examples) for n in range(4)] == [6514, 6273, 6709, 6386]


def test_the_list_shows_licences_and_citations(t5x):
    output = t5x("data list")
    assert output.count("Licence: ") == output.count("Cite: ") == 16
    assert "CC BY-NC 4.0" in output and "not here" in output


def test_the_autshumato_archives_are_read_as_downloaded(real_data, own_cache, t5x_json):
    folder = Path("data/sadilar/autshumato-evaluation-set")
    folder.mkdir(parents=True)
    shutil.make_archive(str(folder / "Autshumato_MT_Evaluation_Set"), "zip", real_data / "sadilar")
    Path("data/sadilar/autshumato-en-zu").mkdir()
    with zipfile.ZipFile("data/sadilar/autshumato-en-zu/en-zu.release.zip", "w") as archive:
        archive.writestr("release/README.txt", "Terms")
        archive.writestr("release/corpus.en-zu.eng.txt", "\ufeffHello\r\nThanks\r\n")
        archive.writestr("release/corpus.en-zu.zul.txt", "Sawubona\nNgiyabonga")
    assert t5x_json("data list autshumato_en_zu --json") == {"autshumato_en_zu": {"train": 2, "test": 500}}
    assert next(task_named("autshumato_en_zu").examples("train"))[:2] == (("Hello",), ("Sawubona",))


RELEASED = "lcontent.DACB.DataVirVrystellingOpWeb.(eng-zul).{}.1.0.0.CAM.2010-09-23.txt"


def write_autshumato(english, zulu, is_packed):
    folder = Path(os.environ["NGUNI_DATA_DIR"], "sadilar/autshumato-en-zu")
    folder.mkdir(parents=True)
    files = {english: "Hello\n", zulu: "Sawubona\n", "README.txt": "Terms"}
    for name, contents in ({"en-zu.release.zip": zipped(files)} if is_packed else files).items():
        (folder / name).write_bytes(contents if is_packed else contents.encode())


@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize(
    "names",
    [
        (RELEASED.format("eng"), RELEASED.format("zul")),
        ("corpus.eng.zul.eng.txt", "corpus.eng.zul.zul.txt"),
        ("train.en", "train.zu.txt"),
        ("English.txt", "isiZulu.txt"),
    ],
)
def test_autshumatos_two_sides_are_found_by_their_codes(names, is_packed, own_cache):
    write_autshumato(*names, is_packed)
    assert [x[:2] for x in task_named("autshumato_en_zu").examples("train")] == [(("Hello",), ("Sawubona",))]


@pytest.mark.parametrize(
    "names", [("train.en", "dev.zu"), ("a1.en", "a2.zu"), (RELEASED.format("eng"), "other.zul.1.0.0.txt")]
)
def test_sides_of_different_corpora_are_refused(names, own_cache):
    write_autshumato(*names, is_packed=False)
    with pytest.raises(UserError, match="two sides of one corpus"):
        list(task_named("autshumato_en_zu").examples("train"))


def test_wmt22_and_flores_in_their_own_forms(own_cache, t5x_json, monkeypatch):
    import seqio

    import nguni_jax.tasks  # noqa: F401

    monkeypatch.setattr(Download, "_is_right", lambda *_: True)
    for folder in "facebookresearch/flores", "allenai/wmt22_african":
        Path("data", folder).mkdir(parents=True)
    with tarfile.open("data/facebookresearch/flores/flores200_dataset.tar.gz", "w:gz") as archive:
        for code in "xho", "zul", "ssw":
            for split, count in ("dev", 2), ("devtest", 3):
                text = "".join(f'"{code} {n}\n' for n in range(count)).encode()
                member = tarfile.TarInfo(f"./flores200_dataset/{split}/{code}_Latn.{split}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
    for first, second in ("ssw", "xho"), ("ssw", "zul"), ("xho", "zul"):
        lines = f'"{first}\t{second}\t1.07\t0.9\t0.8\n' * 5
        Path(f"data/allenai/wmt22_african/wmt22_african_{first}-{second}.gz").write_bytes(gzip.compress(lines.encode()))

    assert list(t5x_json("data list wmt22 --json").values()) == [{"train": 5, "validation": 2, "test": 3}] * 6
    example = next(seqio.get_mixture_or_task("wmt22_zu_xh").get_dataset(None, "train").as_numpy_iterator())
    assert (example["inputs_pretokenized"], example["targets_pretokenized"]) == (
        b"Translate Zulu to Xhosa: zul",
        b'"xho',
    )
    assert next(task_named("wmt22_ss_zu").examples("test"))[:2] == (('"ssw 0',), ('"zul 0',))
    mixed = seqio.get_mixture_or_task("wmt22").get_dataset(
        {"inputs": 40, "targets": 9}, "train", num_epochs=None, seed=0
    )
    assert len({x["inputs"].tobytes() for x in mixed.take(100).as_numpy_iterator()}) == 6


def test_flores_counts(real_data):
    from nguni_jax.data.files.file import File
    from nguni_jax.data.files.releases import read_parallel_text

    folder = real_data / "dsfsi/FLORES-Correction-for-4-African-Languages/data/original"
    for split, expected in ("dev", (997, 15057)), ("devtest", (1012, 15826)):
        examples = list(read_parallel_text(*(File(folder / split / f"{code}_Latn.{split}") for code in ("eng", "zul"))))
        assert (len(examples), sum(len(x.targets[0].split()) for x in examples)) == expected


@pytest.mark.parametrize(
    ("name", "metric"), [("nchlt_pc_xh", "f1_micro"), ("antc_zu", "f1_macro"), ("t2x_xh", "chrf++")]
)
@pytest.mark.system
def test_seqios_evaluator_agrees_with_the_command(name, metric, real_data, t5x_json, monkeypatch):
    import seqio

    import nguni_jax.tasks  # noqa: F401

    monkeypatch.setenv("PATH", "")  # Java's metrics are slow, and tested elsewhere.
    task = task_named(name)
    gold = [" ".join(x.targets) if task.kind == "tagging" else x.targets[0] for x in task.examples("test")]
    wrong = {"tagging": lambda x: re.sub("VERB", "ADV", x), "classification": lambda _: "Imibono"}.get(
        task.kind, str.upper
    )
    outputs = [wrong(text) if number % 3 == 0 else text for number, text in enumerate(gold)]
    Path("out.txt").write_text("\n".join(outputs))

    def predict(dataset, **_):
        return list(enumerate((seqio.ByteVocabulary().encode(text) + [0] * 999)[:999] for text in outputs))

    evaluator = seqio.Evaluator(name, seqio.EncDecFeatureConverter(pack=False), eval_split="test")
    metrics = evaluator.evaluate(compute_metrics=True, step=0, predict_fn=predict)[0].result()[name]
    expected = t5x_json("score --json", name, "out.txt")
    assert metrics == {key: value for key, value in expected.items() if value is not None}
    assert 20 < metrics[metric] < 100


def test_a_task_takes_any_vocabulary(real_data):
    import huggingface_hub
    import seqio

    from nguni_jax import tasks

    pieces = seqio.SentencePieceVocabulary(
        huggingface_hub.hf_hub_download(support.hub_model("google-t5/t5-small"), "spiece.model")
    )
    try:
        tasks.use_vocabulary(pieces)
        example = next(
            seqio.get_mixture_or_task("antc_zu").get_dataset(None, "test", shuffle=False).as_numpy_iterator()
        )
    finally:
        tasks.use_vocabulary(seqio.ByteVocabulary())
    assert example["inputs"].tolist() == [*pieces.encode(example["inputs_pretokenized"]), 1]


def test_the_pinned_checksums_are_those_of_the_real_files(real_data):
    real = dict(line.split()[::-1] for line in (real_data / "SHA256SUMS").read_text().splitlines())
    files = [file for task in catalogue.TASKS for split in task.splits.values() for file in split.files]
    pinned = {file.path: file.checksum for file in files if isinstance(file, Download) and f"./{file.path}" in real}
    assert json.dumps(pinned) == json.dumps({path: f"sha256:{real[f'./{path}']}" for path in pinned})
    assert len(pinned) == 107
