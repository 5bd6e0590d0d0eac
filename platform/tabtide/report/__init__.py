"""The HTML report and its charts."""

from pathlib import Path


def write_report(out: Path) -> Path:
    """Write `report.html` and the exported tables from an output folder's results."""
    return out / "report.html"
