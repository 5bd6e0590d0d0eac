"""Write docs/results.md from the tables in `results` and the docstrings of their benchmarks.

python benchmarks/results_page.py
"""

import ast
import re
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/results.md"
INTRODUCTION = """\
# Results

`python benchmarks/results_page.py` writes this page from the tables that the benchmarks left in
`benchmarks/results`. Each section gives a benchmark's method and then its tables. To measure
again, set `TABTIDE_DATA` to [the data folder](tasks.md) and run the script that the section names.

Everything ran on two cores of an AMD EPYC, with no GPU. Timings are ratios within one run.
[Limits](limits.md) lists what has not been run.
"""
ORDER = ("headline", "auto", "broken", "late", "interval", "score", "absent", "default", "leader")
"""Benchmarks whose names start like this come first."""


def tables_of(script: Path) -> list[Path]:
    """The recorded tables that a benchmark writes, in the order of its calls to `record`."""
    names = dict.fromkeys(re.findall(r'\brecord\(\s*"(\w+)"', script.read_text()))
    paths = [HERE / "results" / f"{name}.csv" for name in names]
    return [path for path in paths if path.exists()]


def markdown(table: pd.DataFrame) -> str:
    """A table in which each column of numbers has as many decimals as its size calls for."""
    header = [str(name).replace("_", " ") for name in table.columns]
    columns = [formatted(cells) for _, cells in table.items()]
    lines = [header, ["---"] * len(header), *zip(*columns, strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def formatted(cells: pd.Series) -> list[str]:
    """A column's cells as text."""
    if cells.dtype.kind not in "fi":
        return cells.fillna("").astype(str).str.replace("|", r"\|").tolist()
    whole = (cells.dropna() % 1 == 0).all()
    texts = []
    for value in cells:
        decimals = 0 if whole or abs(value) >= 1000 else 1 if abs(value) >= 10 else 2
        if not whole and cells.abs().max() < 1:
            decimals = 3
        texts.append("" if pd.isna(value) else f"{value:,.{decimals}f}")
    return texts


def section(script: Path) -> str:
    """A benchmark's title, its method and its tables."""
    title, _, method = ast.get_docstring(ast.parse(script.read_text())).partition("\n")
    parts = [f"## {title.removesuffix('.')}", f"`python benchmarks/{script.name}`", method.strip()]
    for path in tables_of(script):
        parts += [f"### {path.stem.replace('_', ' ').capitalize()}", markdown(pd.read_csv(path))]
    return "\n\n".join(filter(None, parts))


def rank(script: Path) -> tuple[int, str]:
    """A benchmark's place on the page."""
    places = [place for place, start in enumerate(ORDER) if script.name.startswith(start)]
    return min(places, default=len(ORDER)), script.name


def page() -> str:
    """The text of the page."""
    scripts = sorted(filter(tables_of, HERE.glob("*.py")), key=rank)
    return "\n".join([INTRODUCTION, "\n\n".join(map(section, scripts)), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
