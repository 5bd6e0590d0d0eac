"""HTML reports of an experiment's or a sweep's output folder, and the parts of any report."""

from pathlib import Path


def write_report(folder: Path) -> Path:
    """Write `report.html` into an output folder, and return its path."""
    # Imported here, since a wrapped model's deployment uses this package and must not load torch.
    from tabtide.report.experiment import write_experiment_report

    return write_experiment_report(folder)
