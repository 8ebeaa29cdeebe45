"""Reads the forms that systems write their predictions in."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nguni_jax.data.files.conll import Conll, holds_words_in_rows
from nguni_jax.data.files.file import File
from nguni_jax.data.files.labelled import field_texts, field_words, tidy
from nguni_jax.data.files.readers import has_records, is_table, record_values, whole_records
from nguni_jax.data.task import Example, Task, text_key
from nguni_jax.metrics.row_order import check_row_order, field_text
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError

_INPUT_COLUMNS = ("input", "inputs", "source", "inputs_pretokenized")


class Entry(NamedTuple):
    """One example's prediction, with whatever says which example it is for."""

    place: str
    values: Sequence[str]
    words: Sequence[tuple[int, str]] = ()
    """In CoNLL, each word and its line."""
    input: str | None = None


def entry_for(task: Task, value: object, place: str, inputs: Sequence[object] = ()) -> Entry:
    given = next((x for x in inputs if x is not None), None)
    if isinstance(given, dict):  # As T5X and SeqIO write it.
        given = given.get("inputs_pretokenized")
    read = field_words if task.kind == "tagging" else field_texts
    values = [] if value is None and task.kind != "text_to_text" else read(value, "prediction", place)
    return Entry(place, values, input=field_text(task, given))


def read_entries(
    task: Task, examples: Sequence[Example], file: File, column: str | None, *, lenient: bool
) -> Iterator[Entry]:
    if has_records(file) and not is_table(file):
        return _from_records(task, examples, file, column)
    head = list(itertools.islice(filter(None, map(tidy, file.lines())), 50))
    if head and all(re.match(r'\{\s*"[^"]*"\s*:', line) for line in head):  # Output redirected to a .txt file.
        return _from_records(task, examples, file, column)
    if task.kind == "tagging":
        if column or not _starts_with_tags(task, head):
            is_conll = not is_table(file) or holds_words_in_rows(file)
            return (_from_conll if is_conll else _from_records)(task, examples, file, column)
    elif is_table(file) and head and (column or not task.find_label(head[0])):
        return _from_records(task, examples, file, column)
    if column:
        raise UserError(f"{file} is read as a prediction on each line. For --column, name it .csv, .tsv or .jsonl.")
    if task.kind == "text_to_text" and head and not any("\t" in x.targets[0] for x in examples[:50]):
        for mark, advice in ("\t", "only the predictions"), ("</s>", "text decoded without special tokens"):
            if all(mark in line for line in head):
                raise UserError(f"Every line of {file} holds {mark!r}. Give {advice}.")
    # A blank line is an empty text. Among labels it is spacing, unless the answers would be too few without it.
    keeps_blanks = task.kind == "text_to_text" or (
        lenient and sum(bool(tidy(line)) for line in file.counted_lines()) < len(examples)
    )
    lines = enumerate(map(tidy, file.counted_lines()), 1)
    return (entry_for(task, line, f"{file}, line {number}") for number, line in lines if line or keeps_blanks)


def _starts_with_tags(task: Task, head: Sequence[str]) -> bool:
    """Tells a sentence's tags on each line from CoNLL, whose lines start with a word or hold one tag alone."""
    rows = [line.split() for line in head]
    return sum(bool(task.find_label(row[0])) for row in rows) >= len(rows) / 2 and any(len(row) > 1 for row in rows)


def _from_records(task: Task, examples: Sequence[Example], file: File, column: str | None) -> Iterator[Entry]:
    name = column or "prediction"
    records = whole_records(file, name)
    wanted = list(itertools.islice(records, len(examples)))
    # Beside labels, `source` more often says where a text is from. If it holds the inputs, the order's check sees that.
    input_columns = [x for x in _INPUT_COLUMNS if x != "source" or task.kind == "text_to_text"]
    for place, record in itertools.chain(wanted, records):
        value, *inputs = record_values(record, [name], input_columns, place)
        yield entry_for(task, value, place, inputs)
    check_row_order(task, examples, wanted, name)


def _from_conll(task: Task, examples: Sequence[Example], file: File, column: str | None) -> Iterator[Entry]:
    conll = Conll(file)
    if not conll.first_rows:
        return
    word, tag = _conll_columns(conll, examples, column)
    tags = conll.values(tag)
    if conll.is_conllu and not column and 2 * sum(task.find_label(name) is not None for name in tags) <= len(tags):
        raise UserError(f"The UPOS column of {file} does not hold the tags of {task.name}. Name theirs with --column.")
    if conll.width > 2:
        console.say(f"Scoring column {tag + 1} of {file}.")
    for sentence in conll.sentences(tag, task.labels):
        for row in sentence:
            # Without one of its fields, a row's others may have moved into the column that is scored.
            if len(row[1]) != conll.width and (len(row[1]), word, tag) != (1, 0, 1):
                raise conll.malformed(row)
        words = [] if word is None else [(line, fields[word]) for line, fields in sentence]
        tags = ["".join(fields[tag : tag + 1]) for _, fields in sentence]
        yield Entry(f"{file}, in the sentence at line {sentence[0][0]}", tags, words)


def _conll_columns(conll: Conll, examples: Sequence[Example], column: str | None) -> tuple[int | None, int]:
    """Finds the words, which are only checked, and the predictions, which must be named if there is a choice."""
    if not column and "prediction" in map(str.lower, conll.header):
        column = "prediction"
    named = conll.index(int(column) if column.isdecimal() else column) if column else None
    if conll.is_conllu:
        return conll.index("form"), conll.index("upos") if named is None else named
    if conll.width == 1:
        return None, 0
    known = {text_key(word) for word in {word for example in examples for word in example.inputs}}
    matches = {i: sum(text_key(x) in known for x in conll.values(i)) for i in range(conll.width) if i != named}
    word = max(matches, key=lambda i: (matches[i] > 0 and not conll.is_numbered(i), matches[i]))
    if named is not None:
        return word if matches[word] else None, named
    others = [i for i in range(conll.width) if i != word and (i > word or not conll.is_numbered(i))]
    if len(others) != 1:
        raise UserError(
            f"{conll.file} has {conll.width} columns, as in {' '.join(conll.first_rows[0][1])[:60]!r}. "
            "Say which holds the predictions with --column, counting from 1."
        )
    return word, others[0]
