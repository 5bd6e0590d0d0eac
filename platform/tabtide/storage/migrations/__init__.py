"""Every change of the stored format, as functions from an older format's data to today's.

Each stored part carries its version under the key `format`; format 1 had no such key. The
functions here remove the key and return what today's code would have written. To change the
format, raise `FORMAT`, add a step to each function that the change touches, and store samples in
`tests/formats`.
"""

from pathlib import Path
from typing import Any

from tabtide.storage.migrations import auto, gradient_methods
from tabtide.storage.versions import check_format

Stored = dict[str, Any]


def model(description: Stored, summaries: Stored) -> tuple[Stored, Stored]:
    """Migrate the contents of `model.json`, and the summaries beside it."""
    version, description = _split_version(description, "The model")
    if version < 2:
        summaries = auto.summaries_from_format_1(summaries)
    return description, summaries


def adapter_settings(settings: Stored) -> Stored:
    """Migrate the contents of `adapter.json`."""
    version, settings = _split_version(settings, "The adapter")
    if version < 2 and settings["method"]["name"] != "auto":
        # Format 1 stored an objective for every method, and only `auto` used it.
        settings["objective"] = None
    return settings


def adapter_state(state: Stored, method: str) -> Stored:
    """Migrate a snapshot of an adapter that has this method."""
    version, state = _split_version(state, "The adapter's state")
    if version < 2:
        subject = auto if method == "auto" else gradient_methods
        stages = {"method": subject.state_from_format_1(state["method"])}
        state = {"rows_seen": state["rows_seen"], "new_classes": [], "stages": stages}
    return state


def state_folder_files(contents: Path) -> dict[str, bytes]:
    """Those of the files that a `--state` folder of format 1 had beside its adapter."""
    paths = [contents / "seen.json", contents / "before-last.safetensors"]
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def _split_version(stored: Stored, what: str) -> tuple[int, Stored]:
    stored = dict(stored)
    version = stored.pop("format", 1)
    check_format(version, what)
    return version, stored
