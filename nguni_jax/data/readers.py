"""Reads named columns from JSON Lines, CSV, TSV and Parquet, and documents from those or from plain text.

Column names match in any letter case. Everything streams, and an error names the file and the line.
"""

import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from nguni_jax.data.files import MAX_LINE_CHARACTERS, File
from nguni_jax.errors import UserError, first_line

Record = tuple[int, list[object]]
"""A line or row number, and the values of the columns asked for."""

_SEPARATORS = ",\t;|"
_LINES_SEARCHED_FOR_HEADER = 50
_NOT_TEXT = {".tar", ".tgz", ".7z", ".rar", ".pdf", ".doc", ".docx", ".rtf", ".odt", ".xls", ".xlsx", ".ods", ".arrow"}


def _positions(columns: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    return [[i for i, name in enumerate(names) if name.strip().lower() == column.lower()] for column in columns]


def _locate(columns: Sequence[str], names: Sequence[str], where: object) -> list[int]:
    """The position of each wanted column among a file's own."""
    positions = _positions(columns, names)
    for column, found in zip(columns, positions, strict=True):
        if len(found) != 1:
            present = ", ".join(repr(name[:30]) for name in names[:12])
            raise UserError(f"{where} has {len(found) or 'no'} columns named {column!r}. It has: {present}.")
    return [found[0] for found in positions]


def _json_records(file: File, columns: Sequence[str]) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{file}, line {number}, is not a JSON object. JSON Lines has one object on each line.")
        try:
            values = [record[column] for column in columns]
        except KeyError:
            names = list(record)
            values = [record[names[i]] for i in _locate(columns, names, f"{file}, line {number},")]
        yield number, values


def _find_header(head: Sequence[str], columns: Sequence[str], separators: str) -> tuple[int, str]:
    """The index of the header line, which may stand under a title, and the separator it uses."""

    def cells(index: int, separator: str) -> list[str]:
        return next(csv.reader([head[index]], delimiter=separator, skipinitialspace=True))

    candidates = list(itertools.product(range(len(head)), separators))
    named = (place for place in candidates if all(_positions(columns, cells(*place))))
    return next(named, None) or max(candidates[: len(separators)], key=lambda place: len(cells(*place)))


def _table_records(file: File, columns: Sequence[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    lines = file.lines()
    head = list(itertools.islice(lines, _LINES_SEARCHED_FOR_HEADER))
    if not head:
        return
    start, separator = _find_header(head, columns, ("\t" if file.format == ".tsv" else "") + _SEPARATORS)
    rows = csv.reader(itertools.chain(head[start:], lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        header = next(rows)
        positions = _locate(columns, header, file)
        number = start + rows.line_num + 1
        for row in rows:
            # Empty rows, and the header again where files were joined, hold no data.
            if any(cell.strip() for cell in row) and row != header:
                if len(row) <= max(positions) or any(cell.strip() for cell in row[len(header) :]):
                    raise csv.Error(f"it has {len(row)} fields and the header has {len(header)}")
                yield number, [row[i] for i in positions]
            number = start + rows.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{file}, line {number}, is malformed: {error}. Put a field that holds {separator!r} or quotes "
            "in double quotes, and double the quotes inside it."
        ) from error


def _parquet_records(file: File, columns: Sequence[str]) -> Iterator[Record]:
    import pyarrow
    from pyarrow import parquet

    with file.open() as stream:
        try:
            table = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            names = [table.schema_arrow.names[i] for i in _locate(columns, table.schema_arrow.names, file)]
            rows = (row for batch in table.iter_batches(1024, columns=names) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield number, [row[name] for name in names]
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"Could not read {file} as Parquet: {first_line(error)}.") from error


_RECORD_READERS: dict[str, Callable[[File, Sequence[str]], Iterator[Record]]] = {
    ".jsonl": _json_records,
    ".ndjson": _json_records,
    ".json": _json_records,
    ".csv": _table_records,
    ".tsv": _table_records,
    ".parquet": _parquet_records,
}


def _column_texts(file: File, column: str) -> Iterator[str]:
    for number, (value,) in _RECORD_READERS[file.format](file, [column]):
        if value is None:
            continue
        try:
            str.encode(value)  # type: ignore[arg-type]
        except (TypeError, UnicodeEncodeError):  # JSON can spell half a surrogate pair.
            place = "row" if file.format == ".parquet" else "line"
            raise UserError(f"{file}, {place} {number}: {column!r} is not valid text: {value!a:.60}") from None
        yield str(value)


def tidy_documents(texts: Iterable[str]) -> Iterator[str]:
    """Drops blank texts, outer white space, byte-order marks and the CR of CRLF."""
    return filter(None, (text.replace("\ufeff", "").replace("\r\n", "\n").strip() for text in texts))


def read_documents(file: File, column: str) -> Iterator[str]:
    """A document for each record's `column`, or for each line of any other kind of file."""
    if file.format in _NOT_TEXT:
        raise UserError(f"{file} is a {file.format} file. Unpack it, or save it as text, JSON Lines, CSV or Parquet.")
    return tidy_documents(_column_texts(file, column) if file.format in _RECORD_READERS else file.lines())
