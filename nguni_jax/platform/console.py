"""What the user sees. Results go to standard output and the rest to standard error. Users' text is never markup."""

import contextlib
import datetime
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from rich import progress as bars
from rich.console import Console
from rich.table import Table

_SECONDS_BETWEEN_LINES = 10


class _StatusConsole(Console):
    def _check_buffer(self) -> None:
        """A run must still save when `tee` has died or the terminal has gone."""
        try:
            super()._check_buffer()
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


_console = _StatusConsole(stderr=True, markup=False, highlight=False, emoji=False)
_results = Console(markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    _console.print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow")


def report(message: str, style: str | None = None) -> None:
    _results.print(message, style=style, soft_wrap=True)


def _print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """At full width on any terminal, since a cut number is a wrong one."""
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
    """For every host but the first."""
    _console.quiet = _results.quiet = True


@contextlib.contextmanager
def all_as_results() -> Iterator[None]:
    """For a command whose result is what another says along the way."""
    _console.stderr = False
    try:
        yield
    finally:
        _console.stderr = True
