"""Reads labelled examples from tables, from aligned files and from `datasets`."""

import ast
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nguni_jax.data.files.delimited import Column
from nguni_jax.data.files.file import File
from nguni_jax.data.files.readers import is_table, load_dataset, nested_value, read_records, require_text
from nguni_jax.data.task import Example, Kind
from nguni_jax.platform.errors import UserError, first_line

_STRING = r"""(?:'(?:[^'\\\n\0]|\\['\\nt])*'|"[^"\\\n\0]*")"""
_TEXT_LIST = re.compile(rf"\[{_STRING}(?:, ?{_STRING})*\]")
_NUMBER_LIST = re.compile(r"\[(?:[1-9]?\d, ?)*[1-9]?\d\]")


def tidy(text: str) -> str:
    return text.replace("\r\n", "\n").strip().lstrip("\ufeff").lstrip()


def field_texts(value: object, column: Column, place: str) -> list[str]:
    """Gives a field's strings: its items if it is a list. Numbers may stand as labels."""
    texts = []
    for item in value if isinstance(value, list | tuple) else [value]:
        is_number = isinstance(item, int | float) and not math.isnan(item)
        texts.append(str(item).removesuffix(".0") if is_number else tidy(require_text(item, column, place)))
    return texts


def field_words(value: object, column: Column, place: str) -> list[str]:
    """Gives a field's words or tags: the items of a list or of a printed list, or the parts of a text."""
    if isinstance(value, str) and (_TEXT_LIST.fullmatch(value) or _NUMBER_LIST.fullmatch(value)):
        value = ast.literal_eval(value)
    texts = field_texts(value, column, place)
    if not isinstance(value, str):
        return texts
    if re.fullmatch(r"\[('.*'|[\d\s]+)\]", value, re.DOTALL):
        raise UserError(f"{place}: {value[:40]!r} is a printed NumPy array. Save the table as JSON Lines.")
    return texts[0].split()


def _example(kind: Kind, values: Sequence[object], columns: Sequence[Column], targets: int, place: str) -> Example:
    """Makes an example from the input columns' values, followed by those of the `targets` last columns."""
    fields, read = [], field_words if kind == "tagging" else field_texts
    for index, (value, column) in enumerate(zip(values, columns, strict=True)):
        texts = [] if value is None else read(value, column, place)
        if not (texts and all(texts)):
            if index <= len(columns) - targets:  # Only further references may be absent.
                raise UserError(f"{place}: column {column!r} is empty. Fill it in, or remove the row.")
            texts = []
        fields.append(texts)
    words, answers = (tuple(itertools.chain(*part)) for part in (fields[:-targets], fields[-targets:]))
    if kind == "tagging":
        if len(words) != len(answers):
            raise UserError(f"{place}: there are {len(words)} words and {len(answers)} tags.")
        return Example(words, answers, place)
    if kind == "classification" and len(answers) > 1:
        raise UserError(f"{place}: there are {len(answers)} labels, and an example takes one.")
    return Example((" ".join(words),), answers, place)


def read_table(*files: File, kind: Kind, columns: Sequence[Column], targets: int = 1) -> Iterator[Example]:
    """Reads records whose last columns are the targets. Those before them are joined with spaces as the input."""

    @functools.cache
    def holds_lists(file: File, index: int) -> bool:
        """Tells whether a whole column holds lists as pandas prints them, which only CSV and TSV have need of."""
        cells = (str(values[index]) for _, values in read_records(file, columns))
        return is_table(file) and all(_TEXT_LIST.fullmatch(cell) for cell in cells if cell not in ("", "[]"))

    for file in files:
        for place, values in read_records(file, columns):
            for index, value in enumerate(values):
                if isinstance(value, str) and _TEXT_LIST.fullmatch(value) and holds_lists(file, index):
                    values[index] = ast.literal_eval(value)
            yield _example(kind, values, columns, targets, place)


def aligned_lines(*files: File) -> Iterator[tuple[int, list[str]]]:
    """Yields the same line of each file. Only blank lines may trail in one of them."""
    for number, lines in enumerate(itertools.zip_longest(*(file.counted_lines() for file in files)), 1):
        texts = [tidy(line or "") for line in lines]
        if None in lines and any(texts):
            shorter, longer = files[lines.index(None)], files[next(i for i, text in enumerate(texts) if text)]
            raise UserError(f"{shorter} ends before line {number} of {longer}. Aligned files need the same lines.")
        if any(texts):
            yield number, texts


def read_aligned(*files: File) -> Iterator[Example]:
    """Reads inputs from the first file, and a reference from each of the others."""
    for number, (source, *references) in aligned_lines(*files):
        if not source or not any(references):
            raise UserError(f"{files[bool(source)]}, line {number}, is empty, and the line aligned with it is not.")
        yield Example((source,), tuple(filter(None, references)), f"{files[0]}, line {number}")


def read_dataset(*, name: str, split: str, kind: Kind, columns: Sequence[Column], **options: Any) -> Iterator[Example]:
    """Reads a split of a Hugging Face dataset, with class numbers turned into their names."""
    try:
        dataset = load_dataset(name, split=split, name=options["config"], revision=options["revision"])
    except Exception as error:  # `datasets` passes on the errors of several HTTP and parsing libraries.
        raise UserError(f"Could not load the {split} split of the dataset {name}: {first_line(error)}.") from error
    feature = dataset.features.get(columns[-1])
    names = getattr(getattr(feature, "feature", feature), "names", None)
    rows = (row for batch in dataset.with_format("arrow").iter(1000) for row in batch.to_pylist())
    for number, row in enumerate(rows, 1):
        place = f"{name}, {split} row {number}"
        *values, target = (nested_value(row, str(column), place) for column in columns)
        if names:  # An unlabelled example has the class -1.
            target = [
                names[i] if i is not None and i >= 0 else None
                for i in (target if isinstance(target, list) else [target])
            ]
        yield _example(kind, [*values, target], columns, options["targets"], place)
