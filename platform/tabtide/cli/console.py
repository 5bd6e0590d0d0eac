"""What the commands print. Markup is off, so that users' names stay text."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

out = Console(markup=False, highlight=False, emoji=False)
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
    table = Table(*columns, title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    out.print(table)


def progress() -> "Progress":
    """Progress bars on standard error."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err)
