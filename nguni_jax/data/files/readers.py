"""Reads columns from JSON Lines, CSV, TSV and Parquet, and documents from those or from plain text.

Column names match in any letter case. Everything streams, and an error names the file and the line.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nguni_jax.data.files.delimited import Column, Record, locate, positions_of, table_records, table_rows
from nguni_jax.data.files.file import File, find_files
from nguni_jax.platform.errors import UserError, first_line

_JSON_LINES = {".jsonl", ".ndjson", ".jl", ".json"}
_TABLES = {".csv", ".tsv"}
_NOT_TEXT = {
    *(".tar", ".tgz", ".7z", ".rar", ".arrow", ".xml", ".tmx", ".html", ".htm"),
    *(".pdf", ".doc", ".docx", ".rtf", ".odt"),
}
_CHUNK_CHARACTERS = 1 << 20


def nested_value(record: dict[str, Any], column: str, place: str) -> Any:
    if column in record:
        return record[column]
    names = list(record)
    outer, _, inner = column.partition(".")
    if inner and not positions_of(column, names) and isinstance(value := nested_value(record, outer, place), dict):
        return nested_value(value, inner, place)
    return record[names[locate(column, names, f"{place},")]]


def record_values(
    record: dict[str, Any], columns: Sequence[Column], optional: Sequence[str], place: str
) -> list[object]:
    values = [nested_value(record, str(column), place) for column in columns]
    return values + [nested_value(record, x, place) if positions_of(x, list(record)) else None for x in optional]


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
            wanted = [positions_of(x, names) or positions_of(str(x).partition(".")[0], names) for x in columns]
            subset = [names[i] for found in wanted for i in found] if wanted and all(wanted) else None
            rows = (row for batch in table.iter_batches(1024, columns=subset) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{file}, row {number}", row
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"Could not read {file} as Parquet: {first_line(error)}.") from error


def has_records(file: File) -> bool:
    return file.format in {*_JSON_LINES, *_TABLES, ".parquet"}


def find_line_files(pattern: str) -> list[File]:
    """Finds the files, or the one pipe, that hold an input on each line."""
    if pattern.startswith("/dev/std") or Path(pattern).is_fifo():
        return [File(Path(pattern))]
    files = find_files([pattern])
    if file := next(filter(has_records, files), None):
        raise UserError(
            f"{file} is named as a file with columns, and one input on each line is wanted. Declare a task that "
            "reads it, or if its whole lines are the inputs, name it .txt."
        )
    return files


def read_records(file: File, columns: Sequence[Column], optional: Sequence[str] = ()) -> Iterator[Record]:
    """Yields the values of `columns` and then of `optional`, which are None where the file lacks them."""
    if file.format in _TABLES:
        yield from table_records(file, columns, optional)
    elif has_records(file):
        objects = json_objects(file) if file.format in _JSON_LINES else _parquet_objects(file, [*columns, *optional])
        for place, record in objects:
            yield place, record_values(record, columns, optional, place)
    else:
        file.refuse_spreadsheet()
        raise UserError(f"{file} has no suffix that says it has columns. Name it .csv, .tsv, .jsonl or .parquet.")


def whole_records(file: File, column: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields every field of each record. A table's header is found by `column`, and any other file is JSON Lines."""
    if file.format in _TABLES:
        return table_rows(file, column)
    return _parquet_objects(file, []) if file.format == ".parquet" else json_objects(file)


def holds_json_lines(file: File) -> bool:
    return file.format in _JSON_LINES


def is_table(file: File) -> bool:
    return file.format in _TABLES


def load_dataset(path: str, **options: Any) -> Any:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would report each load to a third host.
    return datasets.load_dataset(path, **options)


def tidy_documents(texts: Iterable[str]) -> Iterator[str]:
    """Drops blank texts, outer white space, byte-order marks and the CR of CRLF."""
    return filter(None, (text.replace("\ufeff", "").replace("\r\n", "\n").strip() for text in texts))


def read_documents(file: File, column: str) -> Iterator[str]:
    """Yields a document for each record's `column`, or for each line of any other kind of file."""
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


def in_chunks[Item](
    items: Iterable[Item], size: Callable[[Any], int] = len, limit: int = _CHUNK_CHARACTERS
) -> Iterator[list[Item]]:
    """Groups items into lists whose sizes add up to `limit` or just over: by default, about a megabyte of text."""
    chunk: list[Item] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if total >= limit:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk
