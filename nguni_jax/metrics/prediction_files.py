"""Reads the forms that systems write their predictions in."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nguni_jax.data import conll
from nguni_jax.data.files import File
from nguni_jax.data.labelled import as_words, field_texts, tidy
from nguni_jax.data.readers import has_records, json_objects, read_records, record_values
from nguni_jax.data.task import Example, Task
from nguni_jax.errors import UserError

_INPUT_COLUMNS = ("input", "inputs", "source", "inputs_pretokenized")


class Entry(NamedTuple):
    """One example's prediction, with whatever says which example it is for."""

    place: str
    values: Sequence[str]
    words: Sequence[tuple[int, str]] = ()
    """In CoNLL, each word and its line."""
    input: str | None = None


def entry_for(task: Task, value: object, place: str, inputs: Sequence[object] = ()) -> Entry:
    texts = field_texts(value, "prediction", place)
    given = next((x for x in inputs if x is not None), None)
    if isinstance(given, dict):  # As T5X and SeqIO write it.
        given = given.get("inputs_pretokenized")
    is_text = isinstance(given, str) or (isinstance(given, list) and all(isinstance(word, str) for word in given))
    text = " ".join(field_texts(given, "input", place)) if is_text else None
    return Entry(place, as_words(texts, value, place) if task.kind == "tagging" else texts, input=text)


def read_entries(task: Task, examples: Sequence[Example], file: File) -> Iterator[Entry]:
    is_table = file.format in (".csv", ".tsv")
    if has_records(file) and not is_table:
        return _from_records(task, file)
    head = list(itertools.islice(filter(None, map(tidy, file.lines())), 50))
    if head and all(re.match(r'\{\s*"[^"]*"\s*:', line) for line in head):  # Output redirected to a .txt file.
        return (_from_json(task, place, record) for place, record in json_objects(file))
    if task.kind == "tagging":
        if is_table and not conll.holds_words_in_rows(file) and not _starts_with_tags(task, head):
            return _from_records(task, file)
        return _from_lines(task, file) if _starts_with_tags(task, head) else _from_conll(task, examples, file)
    if is_table and head and not task.find_label(head[0]):
        return _from_records(task, file)
    if task.kind == "text_to_text" and head and not any("\t" in x.targets[0] for x in examples[:50]):
        for mark, advice in ("\t", "only the predictions"), ("</s>", "text decoded without special tokens"):
            if all(mark in line for line in head):
                raise UserError(f"Every line of {file} holds {mark!r}. Give {advice}.")
    return _from_lines(task, file)


def _starts_with_tags(task: Task, head: Sequence[str]) -> bool:
    """As a sentence's line does. A line of CoNLL starts with a word, or holds one tag alone."""
    rows = [line.split() for line in head]
    return sum(bool(task.find_label(row[0])) for row in rows) >= len(rows) / 2 and any(len(row) > 1 for row in rows)


def _from_lines(task: Task, file: File) -> Iterator[Entry]:
    for number, line in enumerate(file.lines(), 1):
        if task.kind == "text_to_text" or tidy(line):  # A model may generate nothing, but cannot choose no label.
            yield entry_for(task, tidy(line), f"{file}, line {number}")


def _from_json(task: Task, place: str, record: dict) -> Entry:
    value, *inputs = record_values(record, ["prediction"], _INPUT_COLUMNS, place)
    return entry_for(task, value, place, inputs)


def _from_records(task: Task, file: File) -> Iterator[Entry]:
    for place, (value, *inputs) in read_records(file, ["prediction"], _INPUT_COLUMNS):
        yield entry_for(task, value, place, inputs)


def _from_conll(task: Task, examples: Sequence[Example], file: File) -> Iterator[Entry]:
    """The columns are told apart by what they hold, since `word gold prediction` comes in either order."""
    sentences = list(conll.sentences(file))
    rows = [fields for sentence in sentences for _, fields in sentence]
    width = max(map(len, rows), default=0)
    columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(width)]

    def matches(index: int, gold: Iterator[str]) -> int:
        return sum(x == y for x, y in zip(columns[index], gold, strict=False))

    word = max(range(width), key=lambda i: matches(i, (x for e in examples for x in e.inputs))) if width > 1 else None
    tagged = [i for i in range(width) if i != word and sum(map(bool, map(task.find_label, columns[i]))) > len(rows) / 2]
    unlike_gold = [i for i in tagged if matches(i, (x for e in examples for x in e.targets)) < len(rows)]
    tag = (unlike_gold or tagged or [width - 1])[-1]
    for sentence in sentences:
        words = [] if word is None else [(line, "".join(fields[word : word + 1])) for line, fields in sentence]
        tags = ["".join(fields[tag : tag + 1]) for _, fields in sentence]
        yield Entry(f"{file}, in the sentence at line {sentence[0][0]}", tags, words)
