"""Sections of tables and charts, written as one page that needs no network."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from tabtide import storage
from tabtide.report.tables import Table


@dataclass(frozen=True)
class Chart:
    """A Plotly figure. Names in it must have passed through `as_text`."""

    title: str
    figure: go.Figure


@dataclass(frozen=True)
class Section:
    """A heading, a paragraph, and tables and charts. One without any of those is left out."""

    title: str
    text: str
    items: Sequence[Table | Chart]
    folded: bool = False
    """Show only the first item until the reader opens the others."""


def as_text(name: Any) -> str:
    """Keep Plotly from reading a user's name as markup or as a template."""
    return html.escape(str(name), quote=False).replace("%{", "%&#123;")


def write_page(out: Path, title: str, description: str, sections: Iterable[Section]) -> Path:
    """Write `report.html`, and each table as Markdown and LaTeX in `tables`."""
    sections = [section for section in sections if section.items]
    for table in (item for s in sections for item in s.items if isinstance(item, Table)):
        storage.write_bytes(out / "tables" / f"{table.slug}.md", table.markdown().encode())
        storage.write_bytes(out / "tables" / f"{table.slug}.tex", table.latex().encode())
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tabtide.report", "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title, description=description, sections=sections, plotly=get_plotlyjs()
    )
    storage.write_bytes(out / "report.html", page.encode())
    return out / "report.html"
