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
    schema, classes = model.schema, len(model.classes)
    before, after = source.sample(MAX_ROWS), target.sample(MAX_ROWS)
    columns = {}
    for name, start in zip(schema.names, schema.starts, strict=True):
        feature = schema.features[start]
        cells = (part.rows.cells[:, start] / feature.scale for part in (before, after))
        columns[name] = _distance(*cells, levels=feature.levels)
    return {
        "label": _distance(before.labels, after.labels, levels=classes),
        "covariate": float(np.mean(list(columns.values()))),
        "columns": columns,
        "target_mix": [np.mean(target.labels == label) for label in range(classes)],
        "left_out": schema.left_out,
    }


def _distance(*samples: np.ndarray, levels: int) -> float:
    """Between numbers as they are; between codes, with any two of them one apart."""
    if levels:
        codes = (np.nan_to_num(sample, nan=levels).astype(int) for sample in samples)
        first, second = (np.bincount(c, minlength=levels + 1) / len(c) for c in codes)
        return float(np.abs(first - second).sum() / 2)
    if any(np.isnan(sample).all() for sample in samples):
        return 0.0
    first, second = (np.nanquantile(sample, _QUANTILES) for sample in samples)
    return float(np.abs(first - second).mean())
