"""Prints what the user sees.

Results go to standard output and the rest to standard error. Users' text is never markup.
"""

import contextlib
import datetime
import itertools
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence

from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

_SECONDS_BETWEEN_LINES = 10


class _StatusConsole(Console):
    def _check_buffer(self) -> None:
        """Writes what is buffered, and ignores a failure. A run must still save when `tee` or the terminal has gone."""
        try:
            super()._check_buffer()
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


_console = _StatusConsole(stderr=True, markup=False, highlight=False, emoji=False)
_results = Console(markup=False, highlight=False, emoji=False)


def _print(console: Console, message: str, style: str | None) -> None:
    """Wraps between words on a terminal, which would itself wrap inside a number. A long path is left whole."""
    if console.is_terminal:
        wrapper = textwrap.TextWrapper(console.width, break_long_words=False, break_on_hyphens=False)
        message = "\n".join(map(wrapper.fill, message.split("\n")))
    console.print(message, style=style, soft_wrap=True)


def say(message: str, style: str | None = None) -> None:
    _print(_console, message, style)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow")


def report(message: str, style: str | None = None) -> None:
    _print(_results, message, style)


def _print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """Prints a table that is too wide for a terminal in parts, since a cut or wrapped number is a wrong one."""
    widths = [2 + max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    fitting = sum(width <= console.width for width in itertools.accumulate(widths))
    if console.is_terminal and (end := max(fitting, text_columns + 1)) < len(header):
        _print_table(console, header[:end], [row[:end] for row in rows], text_columns)
        console.print()
        header, *rows = ([*row[:text_columns], *row[end:]] for row in (header, *rows))
        return _print_table(console, header, rows, text_columns)
    table = Table(*header, box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*row)
    for column in table.columns[text_columns:]:
        column.justify = "right"
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table, crop=False)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    _print_table(_console, header, rows, text_columns)


def report_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    _print_table(_results, header, rows, text_columns)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


@contextlib.contextmanager
def progress(total: int | None = None) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(done, status)`, which draws a bar on a terminal and prints occasional lines elsewhere."""
    if _console.is_interactive:
        columns = bars.BarColumn(bar_width=None), bars.TextColumn("{task.description}", markup=False)
        with bars.Progress(*columns, console=_console, transient=True, refresh_per_second=4) as bar:
            task = bar.add_task("", total=total)
            yield lambda done, status: bar.update(task, completed=done, description=status)
        return

    # Work of unknown length is often over at once, and then needs no line.
    next_line = time.monotonic() + (0 if total else _SECONDS_BETWEEN_LINES)

    def print_line(done: int, status: str) -> None:
        nonlocal next_line
        if time.monotonic() >= next_line or done == total:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(status)

    yield print_line


def silence() -> None:
    """Turns off all output, as every host but the first does."""
    _console.quiet = _results.quiet = True


@contextlib.contextmanager
def all_as_results() -> Iterator[None]:
    """Sends messages to standard output too, for a command whose result is what another says along the way."""
    _console.stderr = False
    try:
        yield
    finally:
        _console.stderr = True
