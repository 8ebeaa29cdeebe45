"""Reads CSV and TSV as people save them: with any common separator, under a title, or joined end to end."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from nguni_jax.data.files.file import MAX_LINE_CHARACTERS, File
from nguni_jax.platform.errors import UserError

Column = str | int
"""A name, with dots for nested fields, or a position from 1 in a table with no header."""
Record = tuple[str, list[object]]
"""A file and line, and the values of the columns asked for."""

_SEPARATORS = ",\t;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_LINES_SEARCHED_FOR_HEADER = 50
_MOST_LABELS = 10_000
_USUAL_NAMES = {"text", "label", "source", "target", "sentence", "category", "tokens", "tags"}


def _plain(name: str) -> str:
    return name.lstrip("\ufeff").strip(' "').lower()


def positions_of(column: Column, names: Sequence[str]) -> list[int]:
    return [i for i, name in enumerate(names) if _plain(name) == str(column).lower()]


def locate(column: Column, names: Sequence[str], where: object) -> int:
    found = positions_of(column, names)
    if len(found) != 1:
        present = ", ".join(repr(name[:30]) for name in names[:12])
        raise UserError(f"{where} has {len(found) or 'no'} columns named {column!r}. It has: {present}.")
    return found[0]


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _find_layout(file: File, head: Sequence[str], columns: Sequence[Column]) -> tuple[int, str]:
    """Finds the index of the table's first line, and its separator."""
    separators = ("\t" if file.format == ".tsv" else "") + _SEPARATORS
    filled = [index for index, line in enumerate(head) if not line.isspace()]
    if isinstance(columns[0], int):
        widths = {x: [len(row) for row in csv.reader(head, delimiter=x) if row] for x in separators}
        return 0, max(separators, key=lambda x: (widths[x][0] > 1) * widths[x].count(widths[x][0]) / len(widths[x]))

    def likeness(place: tuple[int, str]) -> tuple[int, bool]:
        cells = _cells(head[place[0]], place[1])
        return sum(bool(positions_of(name, cells)) for name in columns), len(cells) > 1

    start, separator = max(itertools.product(filled, separators), key=likeness)
    width = len(_cells(head[start], separator))
    for index in filled[: filled.index(start)]:
        cells = _cells(head[index], separator)
        if len(cells) == width > 1 and all(map(str.strip, cells)):
            raise UserError(f"{file}, line {index + 1}, looks like data, but the header is at line {start + 1}.")
    return start, separator


def _rows(file: File, start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that holds anything, and the line that it starts on."""

    def lines() -> Iterator[str]:
        return itertools.islice(file.lines(), start, None)

    def even_width(trailing: str) -> int | None:
        widths = itertools.groupby(line.rstrip(trailing).count("\t") + 1 for line in lines() if not line.isspace())
        found = [width for width, _ in itertools.islice(widths, 2)]
        return found[0] if len(found) == 1 else None

    # Most TSV is not quoted, and a stray quote would join rows. It needs quoting only if its lines are uneven.
    if separator == "\t" and (width := even_width("\n") or even_width("\t\n")):
        for number, line in enumerate(lines(), start + 1):
            if not line.isspace():
                cells = line.rstrip("\n").split("\t")[:width]
                yield number, [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in cells]
        return

    yield from _quoted_rows(file, lines(), start, separator)


def _quoted_rows(file: File, lines: Iterator[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Reads rows with CSV quoting, and refuses those that two stray quotes have joined."""
    row_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    number, first_joined, has_line_breaks, divider = start + 1, None, False, None
    last_cells, swallowed = set[str](), dict[int, set[str]]()
    try:
        for row in csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True):
            # Unless the header has spaces after its separators, one with a space after it is punctuation.
            after = r"(?!\s*$)" if f"{separator} " in row_lines[0] else r"(?!\s)"
            divider = divider or re.compile(f"(?<=.){re.escape(separator)}{after}")
            if len(last_cells) < _MOST_LABELS:
                last_cells.update(cell.strip() for cell in row[1:][-1:])
            if len(row_lines) > 1:
                endings = [line.rpartition(separator) for line in row_lines[:-1] if not line.isspace()]
                if len(swallowed) < _MOST_LABELS and all(
                    found and end.strip() and '"' not in end for _, found, end in endings
                ):
                    swallowed[number] = {end.strip() for _, _, end in endings}
                widths = {len(divider.findall(line)) + 1 for line in row_lines if not line.isspace()}
                if len(row) > 1 and widths == {len(row)}:
                    first_joined = first_joined or number
                else:
                    has_line_breaks = True
            if any(map(str.strip, row)) or row == [""]:  # A table of one column writes an empty text as "".
                yield number, row
            number += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise _malformed(file, number, str(error), separator) from error
    # A program that quotes real line breaks also doubles its quotes, so its rows only look joined.
    # But lines that each end in one of the file's labels are rows, whatever else the file holds.
    ends_in_labels = next((line for line, ends in swallowed.items() if ends and ends <= last_cells), None)
    if first_joined := ends_in_labels or (None if has_line_breaks else first_joined):
        fault = "a quote joins lines that each look like a row (if they are one text, use JSON Lines)"
        raise _malformed(file, first_joined, fault, separator)


def _malformed(file: File, number: int, fault: str, separator: str) -> UserError:
    return UserError(
        f"{file}, line {number}, is malformed: {fault}. Put a field that holds {separator!r} or quotes "
        "in double quotes, and double the quotes inside it."
    )


def table_records(file: File, columns: Sequence[Column], optional: Sequence[str]) -> Iterator[Record]:
    positions: list[int] = []
    for place, names, row in _named_rows(file, columns):
        positions = positions or [
            locate(x, names, file) if positions_of(x, names) else -1 for x in (*columns, *optional)
        ]
        yield place, [row[i] if i >= 0 else None for i in positions]


def table_rows(file: File, column: str) -> Iterator[tuple[str, dict[str, str]]]:
    return ((place, dict(zip(names, row, strict=True))) for place, names, row in _named_rows(file, [column]))


def _named_rows(file: File, columns: Sequence[Column]) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yields each row's place, the columns' names and its cells, from a table that has `columns`."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    head = list(itertools.islice(file.lines(), _LINES_SEARCHED_FOR_HEADER))
    if all(line.isspace() for line in head):
        if any(not line.isspace() for line in file.lines()):
            raise UserError(f"{file} starts with {len(head)} blank lines. Remove them.")
        return
    start, separator = _find_layout(file, head, columns)
    rows = _rows(file, start, separator)
    first_number, first = next(((number, row) for number, row in rows if any(row)), (1, []))
    header = list(map(_plain, first))
    if isinstance(columns[0], int):
        if _USUAL_NAMES.issuperset(header[column - 1] for column in map(int, columns) if column <= len(header)):
            raise UserError(f"{file}, line {first_number}, looks like a header. Name the columns, not their numbers.")
        names, header = [str(number) for number in range(1, len(first) + 1)], []
        rows = itertools.chain([(first_number, first)], rows)
    else:
        names = first
    for column in columns:
        locate(column, names, f"{file}, line {first_number},")
    name = str(file)
    for number, row in rows:
        is_header_again = header and _plain(row[0]) == header[0] and list(map(_plain, row)) == header
        if is_header_again or (row == [""] and len(first) > 1):
            continue
        if len(row) != len(first):
            raise _malformed(
                file, number, f"it has {len(row)} fields and line {first_number} has {len(first)}", separator
            )
        yield f"{name}, line {number}", names, row
