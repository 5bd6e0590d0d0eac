"""Sections of tables and charts, written as one page that needs no network."""

import html
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from tabtide import storage
from tabtide.experiments.output_folder import MARK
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


def write_page(out: Path, title: str, notes: Iterable[str], sections: Iterable[Section]) -> Path:
    """Write `report.html`, and each table as Markdown and LaTeX in `tables`."""
    sections = [section for section in sections if section.items]
    items = itertools.chain.from_iterable(section.items for section in sections)
    stems = _file_stems(item for item in items if isinstance(item, Table))
    _export(out, stems)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tabtide.report", "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title, notes=notes, sections=sections, stems=stems, plotly=get_plotlyjs()
    )
    storage.write_bytes(out / "report.html", page.encode())
    return out / "report.html"


def _file_stems(tables: Iterable[Table]) -> dict[Table, str]:
    """Name each table's files by its title, with a number where that name is taken."""
    stems: dict[Table, str] = {}
    for table in tables:
        stem, number = table.slug, 1
        while stem in stems.values():
            number += 1
            stem = f"{table.slug}-{number}"
        stems[table] = stem
    return stems


def _export(out: Path, stems: dict[Table, str]) -> None:
    """Replace the files of the last export, and leave any others alone."""
    files = {f"{stem}.md": table.markdown() for table, stem in stems.items()}
    files |= {f"{stem}.tex": table.latex() for table, stem in stems.items()}
    record = out / MARK / "tables.json"
    stale = set(storage.read_json(record) if record.exists() else []) - set(files)
    for path in list(out.glob("tables/*")):
        if path.name in stale:
            path.unlink()
    storage.write_json(record, list(files))
    for name, text in files.items():
        storage.write_bytes(out / "tables" / name, text.encode())
