"""What the commands print. Markup is off, so that users' names stay text."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

_WIDTH = None if sys.stdout.isatty() else 200  # in a pipe or a log, a table's row is one line
out = Console(markup=False, highlight=False, emoji=False, width=_WIDTH)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str) -> None:
    """Print a line, without breaking it."""
    out.print(message, soft_wrap=True)


def fail(error: Exception) -> None:
    """Print why a command failed."""
    err.print(Text.assemble(("Error: ", "bold red"), str(error)), soft_wrap=True)


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table."""
    from rich import box
    from rich.table import Column, Table

    columns = (Column(Text(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    out.print(Text(f"\n{title}", "bold"), soft_wrap=True)
    out.print(table)


def progress() -> "Progress":
    """Progress bars on standard error."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err)
