"""What the user sees while a command runs. It all goes to standard error, and users' text is never markup."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator, Sequence

from rich import progress as bars
from rich.console import Console
from rich.table import Table

_SECONDS_BETWEEN_LINES = 10

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    _console.print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow")


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*header, box=None, padding=(0, 0, 0, 2))
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    _console.print(table)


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
