"""How far a task's target rows lie from its source rows, for the report."""

from pathlib import Path
from typing import Any

import numpy as np

from tabtide.data.source import Labelled
from tabtide.models.model import Model

MAX_ROWS = 20_000
_QUANTILES = np.linspace(0.005, 0.995, 100)


def shift_file(out: Path, data: str, split: str) -> Path:
    """Where an output folder keeps `measure_shift` for a task's hash and a split."""
    return out / "tasks" / f"{data[:16]}-{split}.json"


def measure_shift(model: Model, source: Labelled, target: Labelled) -> dict[str, Any]:
    """Wasserstein distances of the label and of each column, with the target's class mix."""
    schema = model.schema
    classes = len(model.classes)
    before, after = source.sample(MAX_ROWS), target.sample(MAX_ROWS)
    columns = {}
    for name, start in zip(schema.names, schema.starts, strict=True):
        feature = schema.features[start]
        first = before.rows.cells[:, start] / feature.scale
        second = after.rows.cells[:, start] / feature.scale
        columns[name] = _distance(first, second, levels=feature.levels)
    return {
        "label": _distance(before.labels, after.labels, levels=classes),
        "covariate": float(np.mean(list(columns.values()))),
        "columns": columns,
        "target_mix": [np.mean(target.labels == label) for label in range(classes)],
        "left_out": schema.left_out,
    }


def _distance(first: np.ndarray, second: np.ndarray, levels: int) -> float:
    """The 1-Wasserstein distance of two samples. For codes, it is their total variation."""
    if levels:
        return float(np.abs(_shares(first, levels) - _shares(second, levels)).sum() / 2)
    if np.isnan(first).all() or np.isnan(second).all():
        return 0.0
    gaps = np.nanquantile(first, _QUANTILES) - np.nanquantile(second, _QUANTILES)
    return float(np.abs(gaps).mean())


def _shares(codes: np.ndarray, levels: int) -> np.ndarray:
    """The share of each level, and last that of the unknown cells."""
    known_or_last = np.nan_to_num(codes, nan=levels).astype(int)
    return np.bincount(known_or_last, minlength=levels + 1) / len(codes)
