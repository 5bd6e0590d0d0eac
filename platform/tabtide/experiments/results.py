"""The table of results: one row per run."""

import dataclasses
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from tabtide import storage
from tabtide.data.decrement import Removal
from tabtide.errors import TabtideError
from tabtide.evaluation.metrics import METRICS
from tabtide.experiments.plan import Run
from tabtide.experiments.recorder import RESULT
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.registry import Registry

KINDS: dict[str, Registry[Any]] = {"backbone": BACKBONES, "method": METHODS, "imputer": IMPUTERS}
COLUMNS = ("task", "backbone", "method", "stream", "decrement", "imputer", "seed", "rows", *METRICS)
LABELS = {"backbone": "backbone_label", "method": "label", "imputer": "imputer_label"}
"""The columns that tell apart entries of one name: the spec's label, or the differing settings."""


def run_folder(out: Path, key: str) -> Path:
    """Where a run keeps `result.json`, `trace.parquet` and `predictions.parquet`."""
    return out / "runs" / key


def run_file(out: Path, key: str, name: str) -> Path:
    """A file that a finished run must have."""
    if not (path := run_folder(out, key) / name).is_file():
        raise TabtideError(
            f"{path} is missing, and a report needs the whole of `runs`. Restore that folder, or "
            "run the spec.yaml beside it to make it anew."
        )
    return path


def read_result(out: Path, key: str) -> dict[str, Any]:
    """A finished run's record: its scores, or the reason why it was skipped."""
    path = run_file(out, key, RESULT)
    result = storage.read_json(path)
    storage.check_format(result["format"], path)
    return result


def collect(out: Path, runs: list[Run]) -> pd.DataFrame:
    """Gather finished runs, with a column for each setting that varies between them."""
    varying = {kind: varying_settings([_settings(run, kind) for run in runs]) for kind in KINDS}
    shared = [key for key in ("objective", "batch_size") if len({vars(r)[key] for r in runs}) > 1]
    taken = {*COLUMNS, *shared, "split", "removal", "draw", "after", "absent"}
    columns = {}
    for kind in ("method", "backbone", "imputer"):
        keys = {key for keys in varying[kind].values() for key in keys}
        columns[kind] = {key: f"{kind}_{key}" if key in taken else key for key in keys}
        taken |= keys
    columns["method"] |= {key: key for key in shared}

    rows = []
    for run in runs:
        result = read_result(out, run.key)
        own = ("task", "stream", "decrement", "seed", "split", *shared)
        row = {key: vars(run)[key] for key in own}
        for kind in KINDS:
            settings = _settings(run, kind)
            name = settings["name"]
            differing = {key: settings[key] for key in varying[kind][name]}
            row |= {kind: name} | {columns[kind][key]: value for key, value in differing.items()}
            row[LABELS[kind]] = run.labels.get(kind, entry_label(kind, name, differing))
        removal = Removal(**run.removal)
        row |= {"removal": removal.pick, "draw": removal.draw, "after": removal.after}
        row["decrement_label"] = removal.describe(run.decrement, result.get("lacking", []))
        row["absent"] = json.dumps(sorted(result.get("absent", [])), ensure_ascii=False)
        rows.append(row | result.get("scores", {}) | {"skipped": result.get("skipped")})
    table = pd.DataFrame(rows).assign(run=[run.key for run in runs])
    ordered = [*COLUMNS, *(column for column in table.columns if column not in COLUMNS)]
    return table.reindex(columns=ordered).astype({"rows": "Int64"})


def read_results(out: Path, name: str = "results.csv") -> pd.DataFrame:
    """An output folder's `results.csv`, or another table of runs."""
    names = dict.fromkeys(["task", "run", "skipped", "error", *LABELS.values()], "str")
    return pd.read_csv(out / name, dtype=names, keep_default_na=False, na_values=[""])


def entry_label(kind: str, name: str, differing: dict[str, Any]) -> str:
    """The name, with those of the differing settings that are not at their defaults."""
    usual = {field.name: field.default for field in dataclasses.fields(KINDS[kind][name])}
    changed = [f"{k}={v}" for k, v in differing.items() if k not in usual or v != usual[k]]
    return f"{name} ({', '.join(changed)})" if changed else name


def _settings(run: Run, kind: str) -> dict[str, Any]:
    options = {"objective": run.objective, "batch_size": run.batch_size}
    return vars(run)[kind] | (options if kind == "method" else {})


def varying_settings(entries: list[dict[str, Any]]) -> dict[str, list[str]]:
    """For each name, the settings that differ between its entries."""
    values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for entry in entries:
        for key, value in entry.items():
            values[entry["name"]][key].add(repr(value))
    return {name: [k for k, seen in keys.items() if len(seen) > 1] for name, keys in values.items()}
