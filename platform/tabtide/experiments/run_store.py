"""The `runs` folder of an output folder: what each run gave, by its key. Sweeps use it too."""

from pathlib import Path
from typing import Any

from tabtide import storage
from tabtide.errors import DivergedError, TabtideError
from tabtide.experiments.plan import Run

RESULT = "result.json"
"""Written last: a run is finished when its folder has this file."""

Outcome = dict[str, Any]
"""A run's `scores`, or why it was `skipped`, or in a sweep the `error` that it raised."""


def run_folder(out: Path, key: str) -> Path:
    """Where a run keeps `result.json`, `trace.parquet` and `predictions.parquet`."""
    return out / "runs" / key


def run_file(out: Path, key: str, name: str) -> Path:
    """A file that a finished run must have."""
    path = run_folder(out, key) / name
    if not path.is_file():
        raise TabtideError(
            f"{path} is missing, and a report needs the whole of `runs`. Restore that folder, or "
            "run the spec.yaml beside it to make it anew."
        )
    return path


def write_result(out: Path, run: Run, outcome: Outcome) -> None:
    """Record a run's outcome."""
    record = {"format": storage.FORMAT, "run": run.as_dict(), **outcome}
    storage.write_json(run_folder(out, run.key) / RESULT, record)


def read_result(out: Path, key: str) -> dict[str, Any]:
    """What `write_result` recorded."""
    path = run_file(out, key, RESULT)
    result = storage.read_json(path)
    storage.check_format(result["format"], path)
    return result


def is_finished(out: Path, key: str) -> bool:
    """Whether a run has a result, and one that trying again would not change."""
    return (run_folder(out, key) / RESULT).exists() and read_result(out, key).get("final", True)


def finished_outcomes(out: Path) -> dict[str, Outcome]:
    """The outcomes of all finished runs, by key."""
    keys = [path.parent.name for path in out.glob(f"runs/*/{RESULT}")]
    return {key: read_outcome(out, key) for key in keys if is_finished(out, key)}


def read_outcome(out: Path, key: str) -> Outcome:
    """A run's scores, or why it has none."""
    result = read_result(out, key)
    return {name: result[name] for name in ("scores", "skipped", "diverged") if name in result}


def skipped(reason: TabtideError) -> Outcome:
    """The outcome of a run whose method does not support its model, or diverged."""
    if isinstance(reason, DivergedError):
        return {"skipped": f"The method diverged. {reason}", "diverged": True}
    return {"skipped": str(reason)}
