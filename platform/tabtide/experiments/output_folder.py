"""An output folder: who may write to it, and the record of what made it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from tabtide import storage
from tabtide.data.tasks import Task
from tabtide.errors import TabtideError, listing
from tabtide.experiments.spec import Spec

Command = Literal["run", "sweep"]
MARK = ".tabtide"
"""The subfolder that marks an output folder as tabtide's, and holds its lock."""
_WRITTEN = (
    *("spec.yaml", "results.csv", "report.html", "runs", "tables", "tasks"),
    *("best.yaml", "test.csv"),  # of a sweep
)
_PACKAGES = ("tabtide", "torch", "numpy", "pandas", "scikit-learn", "lightgbm", "ray")


@contextmanager
def claim(out: Path, command: Command | None = None) -> Iterator[None]:
    """Be the only writer of an output folder, unless that would overwrite someone's files."""
    if out.exists() and not out.is_dir():
        raise TabtideError(f"{out} is a file, and the output needs a folder.")
    theirs = [name for name in _WRITTEN if (out / name).exists()]
    if theirs and not (out / MARK).exists():
        raise TabtideError(f"{out} has {listing(theirs)}, not from tabtide. Choose another folder.")
    record = recorded_spec(out) if command else None
    if record and command_of(record) != command:
        raise TabtideError(
            f"{out} holds the results of a {command_of(record)}, which this {command} would "
            "overwrite. Choose another folder."
        )
    (out / MARK).mkdir(parents=True, exist_ok=True)
    storage.write_json(out / MARK / "format.json", storage.FORMAT)
    try:
        lock = storage.lock(out / MARK / "lock", wait=False)
    except BlockingIOError:
        raise TabtideError(f"Another run is writing to {out}. Wait, or use another.") from None
    with lock:
        yield


def recorded_spec(out: Path) -> dict[str, Any] | None:
    """What `write_spec` left in a folder, if anything."""
    path = out / "spec.yaml"
    return storage.parse_yaml(path.read_bytes(), path) if path.is_file() else None


def command_of(spec: dict[str, Any]) -> Command:
    """The command that takes a spec."""
    return "sweep" if "space" in spec else "run"


def kept_files(out: Path) -> Iterator[Path]:
    """An output folder's files, without its locks and drafts. It may be changing meanwhile."""
    for parent, _, names in os.walk(out):
        for name in sorted(names):
            if not name.startswith(".") and name != "lock":
                yield Path(parent, name)


def write_spec(out: Path, spec: Spec, tasks: Iterable[Task], notes: list[str]) -> None:
    """Record the resolved spec, which can be run again, with its provenance."""
    provenance = {
        "format": storage.FORMAT,
        "packages": {name: version(name) for name in _PACKAGES},
        "data": {task.name: task.digest for task in tasks},
        "notes": notes,
    }
    heading = {"title": spec.title, "description": spec.description}
    keys = spec.model_dump(mode="json", by_alias=True)
    storage.write_yaml(out / "spec.yaml", heading | keys | {"provenance": provenance})
