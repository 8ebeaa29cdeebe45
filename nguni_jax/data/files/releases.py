"""Reads the published datasets that have a format or a quirk of their own."""

import itertools
import re
from collections.abc import Iterator

from nguni_jax.data.files.conll import Row, blocks, tagged_example
from nguni_jax.data.files.file import File
from nguni_jax.data.files.labelled import aligned_lines, tidy
from nguni_jax.data.task import Example
from nguni_jax.platform.errors import UserError

_COARSE_TAGS = {
    "NLOC": "N",
    "NPP": "N",
    "VAUX": "V",
    "POSSKA": "POSS",
    "ADVLOC": "ADV",
    "ADJLOC": "ADJ",
    "CDEMLOC": "CDEM",
    "INTER": "INT",
    **dict.fromkeys(["PROEMP", "PROEMPLOC", "PROQUANT", "PROQUANTLOC"], "PRO"),
}


def read_word_tag_lines(file: File) -> Iterator[Example]:
    """Reads a word and its tag from each line.

    Two lines of MasakhaNER's training data have a tag and no word. Their sentences stay whole without them.
    """
    for sentence in blocks(file):
        yield tagged_example(file, [row for row in sentence if len(row[1]) > 1], word=0, tag=1)


def read_nlapost(file: File) -> Iterator[Example]:
    """Reads SADiLaR's release as the shared task's data, cut after each full stop and mapped to 16 tags."""
    sentence: list[Row] = []
    for number, line in enumerate(file.lines(), 1):
        if line.startswith("<LINE#"):
            continue
        word, _, _, fine_tag = line.rstrip("\n").split("\t")[:4]
        tag = re.sub(r"\d+a?$", "", fine_tag).upper()
        sentence.append((number, [word, _COARSE_TAGS.get(tag, tag)]))
        if word == ".":
            yield tagged_example(file, sentence, word=0, tag=1)
            sentence = []
    if sentence:
        yield tagged_example(file, sentence, word=0, tag=1)


def read_t2x(triples: File, texts: File) -> Iterator[Example]:
    """Reads T2X's triples and their references.

    Mojibake and a stray `SPILL!` stay as released, since repairing them would change the benchmark.
    """
    for number, (triple, joined) in aligned_lines(triples, texts):
        yield Example((triple,), tuple(filter(None, map(tidy, joined.split("*#")))), f"{triples}, line {number}")


def read_parallel_text(source: File, *targets: File) -> Iterator[Example]:
    """Reads aligned files, less Autshumato's document markers. A pair with an empty side is kept, as released."""
    for number, (text, *references) in aligned_lines(source, *targets):
        markers = [bool(re.fullmatch(r"<Doc\d+>", line)) for line in (text, *references)]
        if any(markers) != all(markers):
            raise UserError(f"{targets[0]}, line {number}: the document markers do not line up with {source}.")
        if not any(markers):
            yield Example((text,), tuple(references), f"{source}, line {number}")


def read_parallel_corpus(source: File, target: File) -> Iterator[Example]:
    """Reads two files that were found by their language codes, and so must agree in the rest of their names."""
    names = ((file.member or str(file.path)).lower().removesuffix(".txt") for file in (source, target))
    parts = itertools.zip_longest(*(re.split("([a-z]+)", name) for name in names))
    if sum(ours != theirs for ours, theirs in parts) > 1:
        raise UserError(f"{source} and {target} do not look like two sides of one corpus. Give them the same stem.")
    return read_parallel_text(source, target)


def read_mined_pairs(file: File, *, reverse: bool) -> Iterator[Example]:
    """Reads WMT22's lines: two sentences in the order of the file's name, then scores, tab-separated and unquoted."""
    name = str(file)
    for number, line in enumerate(file.counted_lines(), 1):
        fields = line.split("\t")
        if len(fields) < 2:
            raise UserError(f"{name}, line {number}, does not hold two sentences with a tab between them.")
        yield Example((fields[reverse].strip(),), (fields[not reverse].strip(),), f"{name}, line {number}")
