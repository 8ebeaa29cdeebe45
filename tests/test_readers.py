import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pyarrow
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pyarrow import parquet

from nguni_jax.data.corpus.sources import LocalText
from nguni_jax.data.files import file
from nguni_jax.platform.errors import UserError

TEXTS = ['Molo, "mhlobo"; unjani?', "Sawubona\u2028mngane\x1ewami", "</s> <pad> \0 é"]
PLAIN = "\n".join(TEXTS) + "\n"
JSON_LINES = "".join(json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(TEXTS))


def table(separator=",", header=("id", "text"), texts=TEXTS):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([header, *enumerate(texts)])
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return out.getvalue()


def as_parquet(**columns):
    out = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), out)
    return out.getvalue()


def read(folder, name, content, column="text"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(LocalText(title="", licence="", patterns=(str(folder / name),), column=column).documents())


SAME = {
    "plain.txt": PLAIN,
    "no [suffix]": PLAIN,
    "windows.TXT": "\ufeff" + PLAIN.replace("\n", " \r\n\r\n"),
    "old-mac.txt": PLAIN.replace("\n", "\r"),
    "a.txt.gz": gzip.compress(PLAIN.encode()),
    "a.bz2": bz2.compress(PLAIN.encode()),
    "a.JSONL.xz": lzma.compress(JSON_LINES.encode()),
    "a.jsonl.zst": pyarrow.compress(JSON_LINES.encode(), "zstd", asbytes=True),
    "a.zip": zipped({"a.csv": table(), "__MACOSX/._a.csv": "x"}),
    "capitals.json": "\ufeff" + JSON_LINES.replace('"text"', '"Text"') + '\n{"text": null}\n',
    "a.csv": table(),
    "excel.csv": "\ufeffMy corpus;\r\n;\r\n" + table(";", ("ID", " Text ")) + ";\r\n\r\n",
    "tabs.csv": table("\t"),
    "a.tsv": table("\t"),
    "unquoted.tsv": "id\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS),
    "joined.csv": table(texts=TEXTS[:1]) + table(texts=TEXTS[1:]),
    "a.parquet": as_parquet(id=[1, 2, 3, 4], TEXT=[*TEXTS, None]),
    "a.parquet.gz": gzip.compress(as_parquet(text=TEXTS)),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_documents(name, tmp_path):
    assert read(tmp_path, name, SAME[name]) == TEXTS


REFUSED = {
    "latin.txt": (b"one\ntwo\ncaf\xe9\n", "latin.txt, line 3, is not UTF-8"),
    "wide.txt": (PLAIN.encode("utf-16"), "line 1, is not UTF-8"),
    "cut.txt.gz": (SAME["a.txt.gz"][:-12], "Could not read .*cut.txt.gz"),
    "cut.jsonl.zst": (SAME["a.jsonl.zst"][:-6], "Could not read .*cut.jsonl.zst"),
    "cut.parquet": (SAME["a.parquet"][:-9], "Could not read .*cut.parquet"),
    "broken.jsonl": (JSON_LINES + '{"text": "a\n', "line 4, is not a JSON object"),
    "array.json": ('[{"text": "a"}]', "line 1, is not a JSON object"),
    "other.jsonl": ('{"body": "a"}', "no columns named 'text'. It has: 'body'"),
    "number.jsonl": ('{"text": 7}', "line 1: 'text' is not valid text"),
    "half.jsonl": ('{"text": "\\ud83d"}', "line 1: 'text' is not valid text"),
    "other.csv": (table(";", ("id", "body")), "no columns named 'text'. It has: 'id', 'body'"),
    "twice.csv": ("text,Text\na,b\n", "2 columns named 'text'"),
    "unquoted.csv": ('id,text\n1,"a\nb"\n2,c, d\n', "line 4, is malformed: it has 3 fields"),
    "unclosed.csv": ('id,text\n1,a\n2,"b\n3,c\n', "line 3, is malformed"),
    "two-quotes.csv": ('id,text\n1,"Molo\n2,Unjani, wena\n3,Enkosi"\n4,Ewe\n', "line 2, is malformed: a quote joins"),
    "a.xlsx": (zipped({"xl/workbook.xml": ""}), "is a spreadsheet. Open it, and save the sheet as CSV"),
    "renamed.csv": (zipped({"xl/workbook.xml": ""}), "is a spreadsheet or a zip archive under another name"),
    "unmarked.txt": (PLAIN.encode("utf-16-le").replace(b"\xe9", b"e"), "looks like UTF-16"),
    "records.txt": (JSON_LINES, "looks like JSON Lines"),
    "two.zip": (zipped({"a.txt": "a", "b.txt": "b"}), "holds 2 files"),
    "a.tar.gz": (gzip.compress(b"\0" * 512), "Unpack it"),
    "a.docx": (zipped({"word/document.xml": ""}), "is a .docx file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_named_with_its_fault(name, tmp_path):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_stray_quotes_do_not_join_the_rows_of_a_tsv(tmp_path):
    texts = ['"Molo," watsho', '"Unjani', "Ndiphilile", 'Enkosi"']
    assert read(tmp_path, "a.tsv", "text\tid\n" + "".join(f"{text}\t1\n" for text in texts)) == texts


@pytest.mark.parametrize("texts", [["Molo\nUnjani, wena"], ["Yi\nR1,50", "Molo\nUnjani"]])
def test_real_line_breaks_are_not_taken_for_stray_quotes(texts, tmp_path):
    assert read(tmp_path, "a.csv", table(texts=texts)) == texts


@given(
    st.lists(st.text("ab\r\x85\u2028").map(lambda text: f"a{text}b"), min_size=2),
    st.sampled_from(["\n", "\r\n", "\r\r\n"]),
    st.booleans(),
)
def test_a_stray_return_ends_no_counted_line(tmp_path_factory, lines, end, ends_last):
    path = tmp_path_factory.getbasetemp() / "counted.txt"
    path.write_bytes((end.join(lines) + end * ends_last).encode())
    assert list(file.File(path).counted_lines()) == lines


@pytest.mark.parametrize("count", [1, 3, 101, 500])
@pytest.mark.parametrize("last_end", ["", "\r", "\n"])
def test_returns_end_the_lines_of_a_file_that_has_no_others(count, last_end, tmp_path):
    lines = [f"line {number}" for number in range(count)]
    (tmp_path / "a.txt").write_bytes(("\r".join(lines) + last_end).encode())
    assert list(file.File(tmp_path / "a.txt").counted_lines()) == lines


def test_a_file_that_changes_its_line_ends_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a\nb\n" + b"c\r" * 200)
    with pytest.raises(UserError, match="from line 3 with CR"):
        list(file.File(tmp_path / "a.txt").counted_lines())


def test_another_column(tmp_path):
    assert read(tmp_path, "a.csv", table(header=("id", "body")), column="body") == TEXTS


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nguni_jax.data.files.file.MAX_LINE_CHARACTERS", 100)
    with pytest.raises(UserError, match="line 2, is over the limit"):
        read(tmp_path, "a.txt", "short\n" + "a" * 500)


def test_globs_give_each_file_once_in_order(tmp_path):
    for name in "b.txt", "a.txt":
        (tmp_path / name).write_text(name)
    found = file.find_files([str(tmp_path / "*.txt"), str(tmp_path / "a.txt")])
    assert [file.path.name for file in found] == ["a.txt", "b.txt"]


@given(st.lists(st.text("ab ,;|\t\"\n'é", min_size=1).map(str.strip).filter(bool)), st.sampled_from(",;\t|"))
def test_any_text_survives_a_table(tmp_path_factory, texts, separator):
    # Quoted lines that each hold the header's number of separators cannot be told from rows with stray quotes.
    assume(not any("\n" in text and separator in text for text in texts))
    assert read(tmp_path_factory.getbasetemp(), "any.csv", table(separator, texts=texts)) == texts
