"""Reads files with a word on each line and a blank line after each sentence: CoNLL and CoNLL-U."""

import collections
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from nguni_jax.data.files.file import File
from nguni_jax.data.label_sets import SPAN_TAG, label_key
from nguni_jax.data.task import Example
from nguni_jax.platform.errors import UserError

Row = tuple[int, list[str]]
"""A line's number and its fields."""

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
MAX_SENTENCE_LINES = 100_000

_ROWS_SURVEYED = 1000
_METADATA = re.compile(r"# *\w[\w. -]* = |# *new(doc|par)\s*$|-DOCSTART-")
_HEADER = re.compile(
    r"((id|index) )?(words?|tokens?|form|text) (.+ )?\w*(tags?|labels?|pos|ner|chunk|gold|pred\w*)", re.IGNORECASE
)


def _fields(line: str) -> list[str]:
    """Splits a line at tabs, or else at spaces. Python's own idea of white space would split some real words."""
    line = line.rstrip(" \t\n").lstrip("\ufeff")
    if "\t" in line:
        return [field.strip(" ") for field in line.split("\t")]
    return [field for field in line.split(" ") if field]


def holds_conllu(file: File) -> bool:
    """Tells whether a file is CoNLL-U, whatever its suffix."""
    first = next((line for line in file.lines() if not line.isspace() and not line.startswith("#")), "")
    return file.format == ".conllu" or (first.count("\t") == 9 and re.match(r"1(-\d+)?\t", first) is not None)


def holds_words_in_rows(file: File) -> bool:
    """Tells CoNLL that was saved as .tsv from a table of sentences, where most rows have spaces in their last cell."""
    if file.format != ".tsv":
        return False
    rows = [_fields(line) for line in itertools.islice(file.lines(), 50) if not line.isspace()]
    return sum(len(row) > 1 and " " in row[-1] for row in rows) < max(1, len(rows) // 3)


def blocks(file: File) -> Iterator[list[Row]]:
    """Yields each run of lines between blank ones, less `-DOCSTART-` and comments such as `# sent_id = 1`."""
    block: list[Row] = []
    for number, line in enumerate(itertools.chain(file.lines(), [""]), 1):
        if not (fields := _fields(line)):
            if block:
                yield block
            block = []
        elif len(block) == MAX_SENTENCE_LINES:
            raise UserError(
                f"{file}, line {block[0][0]}, starts a sentence that is over the limit of {MAX_SENTENCE_LINES:,} "
                "words. Put a blank line after each sentence."
            )
        elif block or not _METADATA.match(line):
            block.append((number, fields))


class Conll:
    """A file's layout, as its first rows show it. Columns are indices from 0."""

    def __init__(self, file: File) -> None:
        self.file, self.is_conllu = file, holds_conllu(file)
        first = list(itertools.islice(itertools.chain.from_iterable(blocks(file)), _ROWS_SURVEYED))
        self.header = first[0][1] if first and _HEADER.fullmatch(" ".join(first[0][1])) else []
        if any(fields[-1] == self.header[-1] for _, fields in first[1:] if self.header):
            self.header = []  # It is a word such as `text`, with a tag such as `POS`.
        numbering = [fields[0].isdecimal() for _, fields in first if not fields[0].startswith("#")]
        if len(numbering) > 2 and len(first[0][1]) > 2 and all(numbering[1:]) and not numbering[0]:
            self.header = first[0][1]  # Whatever its names, it stands above a column of numbers.
        self._header_line = first[0][0] if self.header else None
        rows = first[bool(self.header) :]
        self.first_rows = [row for row in rows if not row[1][0].startswith("#")] or rows
        widths = collections.Counter(len(fields) for _, fields in self.first_rows)
        self.width = len(CONLLU_COLUMNS) if self.is_conllu else max(widths, key=lambda x: (widths[x], x), default=0)

    def index(self, column: int | str) -> int:
        """Finds a column by its number from 1, or by its name in the header or in CoNLL-U."""
        names = CONLLU_COLUMNS if self.is_conllu else [name.lower() for name in self.header]
        if isinstance(column, str) and column.lower() in names:
            column = names.index(column.lower()) + 1
        if isinstance(column, str) or not 1 <= column <= self.width:
            raise UserError(f"{self.file} has no column {column!r}. Give a number from 1 to {self.width}.")
        return column - 1

    def values(self, column: int) -> list[str]:
        return [fields[column] for _, fields in self.first_rows if len(fields) == self.width]

    def is_numbered(self, column: int) -> bool:
        """Tells whether a column holds the numbers of words or of sentences."""
        values = self.values(column)
        return 2 * sum(re.search(r"\d", value) is not None for value in values) > len(values)

    def names_documents(self, column: int) -> bool:
        """Tells whether a column mostly repeats the line above, as the name of a sentence or a document does."""
        values = self.values(column)
        return 2 * sum(first == second for first, second in itertools.pairwise(values)) >= len(values)

    def holds_spans(self, column: int) -> bool:
        values = self.values(column)
        return all(map(SPAN_TAG.fullmatch, values)) and any(len(value) > 1 for value in values)

    def malformed(self, row: Row) -> UserError:
        return UserError(
            f"{self.file}, line {row[0]}, should have {self.width} fields, divided by tabs or spaces, "
            f"but it reads {' '.join(row[1])[:60]!r}."
        )

    def sentences(self, tag: int, labels: Sequence[str]) -> Iterator[list[Row]]:
        """Yields the rows of each sentence, without comments or a header. `labels` is empty if they are not known."""
        comments = _Comments(self, tag, labels)
        for block in blocks(self.file):
            sentence: list[Row] = []
            for row in block:
                first = row[1][0]
                if self.is_conllu:
                    # Ranges (1-2) and empty nodes (1.1) repeat or add words that carry no tag of their own.
                    is_word = not re.match(r"#|\d+[-.]\d+$", first)
                elif first.startswith("#"):
                    is_word = not comments.include(row, starts_sentence=not sentence)
                else:
                    is_word = row[0] != self._header_line and bool(sentence or first != "-DOCSTART-")
                if is_word:
                    sentence.append(row)
            if sentence:
                yield sentence


class _Comments:
    """Tells comments from words that start with `#`, whose rows have the file's shape and one of its tags."""

    def __init__(self, conll: Conll, tag: int, labels: Sequence[str]) -> None:
        self._conll, self._tag, self._labels = conll, tag, labels

    @functools.cached_property
    def _tags(self) -> set[str]:
        rows = (fields for block in blocks(self._conll.file) for _, fields in block)
        return set(self._labels or (x[self._tag] for x in rows if len(x) == self._conll.width and x[0][:1] != "#"))

    def _is_tag(self, name: str) -> bool:
        is_span_tag = name == "O" or (len(name) > 1 and SPAN_TAG.fullmatch(name) is not None)
        return is_span_tag or name in self._tags or label_key(name) in map(label_key, self._tags)

    def include(self, row: Row, *, starts_sentence: bool) -> bool:
        number, fields = row
        is_hashtag = bool(fields[0].strip("#"))
        if len(fields) != self._conll.width:  # A word that has lost or gained a field must be refused, not dropped.
            is_word = is_hashtag if len(fields) == 1 else self._is_tag(fields[-1]) and "=" not in fields
            return not is_word and (starts_sentence or not is_hashtag)
        name = fields[self._tag]
        in_capitals = name == name.upper() and not name.isdigit()
        if self._is_tag(name) or (in_capitals and (is_hashtag or not starts_sentence)):
            return False
        are_tags_known = self._labels or (self._tags and all(x == x.upper() for x in self._tags))
        if are_tags_known and not in_capitals and (starts_sentence or is_hashtag or name.islower()):
            return name.isdigit() or not is_hashtag
        raise UserError(
            f"{self._conll.file}, line {number}: {' '.join(fields)[:60]!r} may be a comment, or a word with a tag that "
            "no other word has. Remove it, or list the tags in Task.labels."
        )


def read_tagged(
    file: File, word_column: int | str | None = None, tag_column: int | str | None = None, labels: Sequence[str] = ()
) -> Iterator[Example]:
    """Reads the first and last columns of CoNLL, or FORM and UPOS of CoNLL-U, unless others are named."""
    conll = Conll(file)
    if not conll.first_rows:
        return
    conll.width = max(conll.width, 2)
    word = conll.index(word_column or ("form" if conll.is_conllu else 1))
    tag = conll.index(tag_column or ("upos" if conll.is_conllu else conll.width))
    if word == tag:
        raise UserError(f"Column {tag + 1} of {file} cannot hold both the words and the tags. Set Task.target_column.")
    if conll.width > 2 and not conll.is_conllu:
        if not word_column and (conll.is_numbered(word) or conll.names_documents(word)):
            raise UserError(
                f"The first column of {file} holds numbers or names. Say which holds the words, as in "
                "Task.input_column = 2."
            )
        if not tag_column and any(conll.holds_spans(column) for column in range(tag) if column != word):
            raise UserError(
                f"{file} has several columns of tags. Say which is wanted, as in Task.target_column = {tag + 1}."
            )
    _refuse_title(conll, tag, labels)
    for sentence in conll.sentences(tag, labels):
        for row in sentence:
            if len(row[1]) != conll.width or not row[1][word] or not row[1][tag]:
                raise conll.malformed(row)
        yield tagged_example(file, sentence, word, tag)


def tagged_example(file: File, rows: Iterable[Row], word: int, tag: int) -> Example:
    numbers, fields = zip(*rows, strict=True)
    place = f"{file}, in the sentence at line {numbers[0]}"
    return Example(tuple(row[word] for row in fields), tuple(sys.intern(row[tag]) for row in fields), place)


def _refuse_title(conll: Conll, tag: int, labels: Sequence[str]) -> None:
    """Refuses a title that happens to have the right number of fields."""
    number, fields = conll.first_rows[0]
    if conll.is_conllu or len(fields) != conll.width or labels:  # A title is then refused for its shape or its tag.
        return
    first, *rest = conll.values(tag)
    if len(rest) > 2 and not first.isupper() and all(name == name.upper() != first for name in rest):
        raise UserError(f"{conll.file}, line {number}, looks like a title: {' '.join(fields)[:60]!r}. Remove it.")
