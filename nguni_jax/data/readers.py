"""Reads columns from JSON Lines, CSV, TSV and Parquet, and documents from those or from plain text.

Column names match in any letter case. Everything streams, and an error names the file and the line.
"""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nguni_jax.data.files import MAX_LINE_CHARACTERS, File
from nguni_jax.errors import UserError, first_line

Column = str | int
"""A name, with dots for nested fields, or a position from 1 in a table with no header."""
Record = tuple[str, list[object]]
"""A file and line, and the values of the columns asked for."""

_JSON_LINES = {".jsonl", ".ndjson", ".jl", ".json"}
_TABLES = {".csv", ".tsv"}
_NOT_TEXT = {
    *(".tar", ".tgz", ".7z", ".rar", ".arrow", ".xml", ".tmx", ".html", ".htm"),
    *(".pdf", ".doc", ".docx", ".rtf", ".odt", ".xls", ".xlsx", ".ods"),
}
_SEPARATORS = ",\t;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_LINES_SEARCHED_FOR_HEADER = 50
_CHUNK_CHARACTERS = 1 << 20


def _positions(column: Column, names: Sequence[str]) -> list[int]:
    return [i for i, name in enumerate(names) if name.strip().lower() == str(column).lower()]


def _locate(column: Column, names: Sequence[str], where: object) -> int:
    found = _positions(column, names)
    if len(found) != 1:
        present = ", ".join(repr(name[:30]) for name in names[:12])
        raise UserError(f"{where} has {len(found) or 'no'} columns named {column!r}. It has: {present}.")
    return found[0]


def nested_value(record: dict[str, Any], column: str, place: str) -> Any:
    if column in record:
        return record[column]
    names = list(record)
    outer, _, inner = column.partition(".")
    if inner and not _positions(column, names) and isinstance(value := nested_value(record, outer, place), dict):
        return nested_value(value, inner, place)
    return record[names[_locate(column, names, f"{place},")]]


def require_text(value: object, column: Column, place: str) -> str:
    try:
        str.encode(value)  # type: ignore[arg-type]
    except (TypeError, UnicodeEncodeError):  # JSON can spell half a surrogate pair.
        raise UserError(f"{place}: {column!r} is not valid text: {value!a:.60}") from None
    return str(value)


def json_objects(file: File) -> Iterator[tuple[str, dict[str, Any]]]:
    name = str(file)
    for number, line in enumerate(file.lines(), 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{name}, line {number}, is not a JSON object. JSON Lines has one object on each line.")
        yield f"{name}, line {number}", record


def _parquet_objects(file: File, columns: Sequence[Column]) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    from pyarrow import parquet

    with file.open() as stream:
        try:
            table = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            names = table.schema_arrow.names
            wanted = [_positions(x, names) or _positions(str(x).partition(".")[0], names) for x in columns]
            subset = [names[i] for found in wanted for i in found] if all(wanted) else None
            rows = (row for batch in table.iter_batches(1024, columns=subset) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{file}, row {number}", row
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"Could not read {file} as Parquet: {first_line(error)}.") from error


def _find_header(head: Sequence[str], columns: Sequence[Column], separators: str) -> tuple[int, str]:
    """The index of the header line, which may stand under a title, and the separator it uses."""

    def cells(index: int, separator: str) -> list[str]:
        return next(csv.reader([head[index]], delimiter=separator, skipinitialspace=True))

    candidates = list(itertools.product([i for i, line in enumerate(head) if not line.isspace()], separators))
    if isinstance(columns[0], int):
        return 0, next((x for i, x in candidates[: len(separators)] if len(cells(i, x)) > 1), separators[0])
    return max(
        candidates, key=lambda x: (sum(bool(_positions(name, cells(*x))) for name in columns), len(cells(*x)) > 1)
    )


def _rows(file: File, start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, and the line that it starts on."""

    def lines() -> Iterator[str]:
        return itertools.islice(file.lines(), start, None)

    # Most TSV is not quoted, and a stray quote would join rows. It needs quoting only if its lines are uneven.
    tabs = (line.count("\t") for line in lines() if not line.isspace())
    if separator == "\t" and len(list(itertools.islice(itertools.groupby(tabs), 2))) == 1:
        for number, line in enumerate(lines(), start + 1):
            if not line.isspace():
                cells = line.rstrip("\n").split("\t")
                yield number, [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in cells]
        return

    rows = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row):
                yield number, row
            number = start + rows.line_num + 1
    except csv.Error as error:
        raise _malformed(file, number, str(error), separator) from error


def _malformed(file: File, number: int, fault: str, separator: str) -> UserError:
    return UserError(
        f"{file}, line {number}, is malformed: {fault}. Put a field that holds {separator!r} or quotes "
        "in double quotes, and double the quotes inside it."
    )


def _table_records(file: File, columns: Sequence[Column], optional: Sequence[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    head = list(itertools.islice(file.lines(), _LINES_SEARCHED_FOR_HEADER))
    if all(line.isspace() for line in head) and all(line.isspace() for line in file.lines()):
        return
    if all(line.isspace() for line in head):
        raise UserError(f"{file} starts with {len(head)} blank lines. Remove them.")
    start, separator = _find_header(head, columns, ("\t" if file.format == ".tsv" else "") + _SEPARATORS)
    rows = _rows(file, start, separator)
    first_number, first = next(rows, (1, []))
    header = None if isinstance(columns[0], int) else first
    names = header or [str(position) for position in range(1, len(first) + 1)]
    positions = [_locate(column, names, f"{file}, line {first_number},") for column in columns]
    positions += [_locate(column, names, file) if _positions(column, names) else -1 for column in optional]
    name = str(file)
    for number, row in itertools.chain([(first_number, first)], rows):
        if row != header:  # It comes again where files were joined.
            if len(row) <= max(positions) or any(cell.strip() for cell in row[len(first) :]):
                raise _malformed(
                    file, number, f"it has {len(row)} fields and line {first_number} has {len(first)}", separator
                )
            yield f"{name}, line {number}", [row[i] if i >= 0 else None for i in positions]


def has_records(file: File) -> bool:
    return file.format in {*_JSON_LINES, *_TABLES, ".parquet"}


def read_records(file: File, columns: Sequence[Column], optional: Sequence[str] = ()) -> Iterator[Record]:
    """The values of `columns` and then of `optional`, which are None where the file lacks them."""
    if file.format in _TABLES:
        yield from _table_records(file, columns, optional)
    elif has_records(file):
        objects = json_objects(file) if file.format in _JSON_LINES else _parquet_objects(file, [*columns, *optional])
        for place, record in objects:
            yield place, [*(nested_value(record, str(x), place) for x in columns), *map(record.get, optional)]
    else:
        raise UserError(f"{file} has no suffix that says it has columns. Name it .csv, .tsv, .jsonl or .parquet.")


def load_dataset(path: str, **options: Any) -> Any:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would report each load to a third host.
    return datasets.load_dataset(path, **options)


def tidy_documents(texts: Iterable[str]) -> Iterator[str]:
    """Drops blank texts, outer white space, byte-order marks and the CR of CRLF."""
    return filter(None, (text.replace("\ufeff", "").replace("\r\n", "\n").strip() for text in texts))


def read_documents(file: File, column: str) -> Iterator[str]:
    """A document for each record's `column`, or for each line of any other kind of file."""
    if file.format in _NOT_TEXT:
        raise UserError(f"{file} is a {file.format} file. Unpack it, or save it as text, JSON Lines, CSV or Parquet.")
    if has_records(file):
        records = read_records(file, [column])
        return tidy_documents(require_text(text, column, place) for place, (text,) in records if text is not None)
    first = next(file.lines(), "")
    if first.startswith("version https://git-lfs"):
        raise UserError(f"{file} is only a Git LFS pointer. Run `git lfs pull` to get the text.")
    if re.match(r'\{\s*"\w+"\s*:', first):
        raise UserError(f"{file} looks like JSON Lines. Give it the suffix .jsonl.")
    return tidy_documents(file.lines())


def in_chunks(documents: Iterable[str]) -> Iterator[list[str]]:
    """About a megabyte of documents at a time."""
    chunk: list[str] = []
    characters = 0
    for document in documents:
        chunk.append(document)
        characters += len(document)
        if characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
