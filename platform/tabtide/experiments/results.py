"""The table of results: one row for each run."""

import json
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from tabtide.data.decrement import Removal
from tabtide.data.faults import NO_FAULT, Fault
from tabtide.evaluation.metrics import ALL_METRICS, METRICS
from tabtide.evaluation.options import RunOptions, as_cell, display_name
from tabtide.experiments.plan import Run
from tabtide.experiments.run_store import read_result
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.registry import Registry

KINDS: dict[str, Registry[Any]] = {"method": METHODS, "backbone": BACKBONES, "imputer": IMPUTERS}
COLUMNS = ("task", "backbone", "method", "stream", "decrement", "imputer", "seed", "rows", *METRICS)
"""The first columns of every table of results."""
LABELS = {"backbone": "backbone_label", "method": "label", "imputer": "imputer_label"}
"""The columns that tell apart entries of one name: the spec's label, or the differing settings."""
_OWN_COLUMNS = frozenset(
    {*COLUMNS, *ALL_METRICS, "split", "removal", "draw", "after", "absent", "fault"}
    | {"skipped", "run"}
    | {"trial", "status", "varied", "error", "role"}  # of a sweep
)


def collect(out: Path, runs: list[Run]) -> pd.DataFrame:
    """Gather finished runs, with a column for each setting that varies between them."""
    rows = describe_runs(runs)
    for run, row in zip(runs, rows, strict=True):
        result = read_result(out, run.key)
        removal = Removal(**run.removal)
        row["decrement_label"] = removal.describe(run.decrement, result.get("lacking", []))
        row["absent"] = json.dumps(sorted(result.get("absent", [])), ensure_ascii=False)
        row |= result.get("scores", {})
        row["skipped"] = result.get("skipped")
        row["run"] = run.key
    return results_table(rows)


def results_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Rows of results as a table that starts with `COLUMNS`."""
    table = pd.DataFrame(rows)
    others = [column for column in table.columns if column not in COLUMNS]
    return table.reindex(columns=[*COLUMNS, *others]).astype({"rows": "Int64"})


def read_results(out: Path, name: str = "results.csv") -> pd.DataFrame:
    """An output folder's `results.csv`, or another table of runs."""
    texts = dict.fromkeys(["task", "run", "skipped", "error", *LABELS.values()], str)
    table = pd.read_csv(out / name, dtype=texts, keep_default_na=False, na_values=[""])
    return table if "fault" in table else table.assign(fault=NO_FAULT)  # format 1 has none


def describe_runs(runs: list[Run], reserved: Collection[str] = ()) -> list[dict[str, Any]]:
    """The columns that identify each run: its stream, its names, and the settings that vary.

    Args:
        runs: All runs of a table.
        reserved: Further columns of that table. A backbone's or imputer's setting that has the
            name of another column gets a prefix, as in `backbone_lr`.
    """
    described = [run.as_dict() for run in runs]
    options = _varying([run.options.model_dump() for run in runs])
    rows = []
    for values in described:
        keys = ("task", "stream", "decrement", "seed", "split", *options)
        row = {key: as_cell(key, values[key]) for key in keys}
        removal = Removal(**values["removal"])
        row |= {"removal": removal.pick, "draw": removal.draw, "after": removal.after}
        row["fault"] = Fault(**values["fault"]).describe() if values["fault"] else NO_FAULT
        rows.append(row)

    taken = {*_OWN_COLUMNS, *RunOptions.model_fields, *reserved}
    for kind, registry in KINDS.items():
        differing = _differing_settings([_settings(values, kind) for values in described])
        for run, row, settings in zip(runs, rows, differing, strict=True):
            name = getattr(run, kind)["name"]
            row[kind] = name
            row[LABELS[kind]] = run.labels.get(kind) or display_name(name, registry[name], settings)
            for key, value in settings.items():
                if kind == "method":
                    row[method_column(key)] = as_cell(key, value)
                else:
                    row[f"{kind}_{key}" if key in taken else key] = value
        taken.update(*differing)
    return rows


def method_column(setting: str) -> str:
    """The column that holds a method's setting: its name, unless another column has that."""
    return f"method_{setting}" if setting in _OWN_COLUMNS else setting


def _settings(run: dict[str, Any], kind: str) -> dict[str, Any]:
    """The name and settings of a run's method, backbone or imputer. Options go with the method."""
    if kind != "method":
        return run[kind]
    return run[kind] | {key: run[key] for key in RunOptions.model_fields if key not in run[kind]}


def _differing_settings(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each entry, the settings in which the entries of its name differ."""
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry["name"]].append(entry)
    varying = {name: _varying(group) for name, group in by_name.items()}
    differing = []
    for entry in entries:
        differing.append({key: entry[key] for key in varying[entry["name"]]})
    return differing


def _varying(entries: list[dict[str, Any]]) -> list[str]:
    """The keys whose values are not the same in all of the entries."""
    first = entries[0]
    return [key for key in first if any(entry[key] != first[key] for entry in entries)]
