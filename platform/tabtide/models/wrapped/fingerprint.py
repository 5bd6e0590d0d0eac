"""How `load` knows the estimator that a model was saved with, without holding it or any row."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch

from tabtide.data.columns import Category
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema

PROBES = 64


def probes(schema: Schema) -> np.ndarray:
    """The cells of made-up rows within the schema's ranges."""
    rng = np.random.default_rng(0)
    cells = np.full((PROBES, len(schema.features)), np.nan)
    for column, start in zip(schema.columns, schema.starts, strict=True):
        if isinstance(column, Category):
            cells[:, start] = rng.integers(len(column.levels), size=PROBES)
        else:
            draws = rng.normal(column.mean, column.scale, PROBES)
            cells[:, start] = draws.clip(column.low, column.high)
    return cells


def as_fills(schema: Schema, cells: np.ndarray) -> Rows:
    """Rows whose every cell counts as a fill, and so is made valid for its column."""
    return Rows(schema, cells, np.ones((len(cells), len(schema.columns)), dtype=bool))


def numeric_rows(schema: Schema) -> Rows:
    """Rows of numbers of many sizes, for columns of which only the names are known."""
    turns = np.arange(PROBES * len(schema.names)).reshape(PROBES, -1)
    values = np.abs(np.sin(turns**2)) * 10.0 ** (np.arange(PROBES)[:, None] % 4)
    return Rows.encode(schema, pd.DataFrame(values, columns=schema.names))


def fitted_numbers(estimator: Any) -> np.ndarray:
    """A checksum of each array of floats within an estimator."""
    sums = []
    for array in (each for each in _arrays(estimator, {}) if each.dtype.kind == "f"):
        values = np.nan_to_num(array.astype(float).ravel(), posinf=0, neginf=0)
        sums.append(np.arcsinh(values) @ np.cos(np.arange(len(values))))
    return np.array(sums)


def vocabularies(estimator: Any) -> list[set[str]]:
    """The words of each array within an estimator, such as an encoder's categories."""
    arrays = (array for array in _arrays(estimator, {}) if array.dtype.kind in "OU")
    return [{word for word in array.ravel().tolist() if isinstance(word, str)} for array in arrays]


def _arrays(node: Any, seen: dict[int, Any]) -> Iterator[np.ndarray]:
    if isinstance(node, torch.Tensor):
        yield node.detach().cpu().double().numpy()
    elif isinstance(node, np.ndarray) and node.dtype != object:
        yield from [node[name] for name in node.dtype.names] if node.dtype.names else [node]
    elif id(node) not in seen and not isinstance(node, type | ModuleType):
        seen[id(node)] = node
        if isinstance(node, np.ndarray):
            yield node
        for part in _parts(node):
            yield from _arrays(part, seen)


def _parts(node: Any) -> list[Any]:
    if isinstance(node, list | tuple | np.ndarray):
        return list(node)
    if isinstance(node, dict):
        return [node[key] for key in sorted(node, key=str)]
    if isinstance(node, torch.nn.Module):
        return [node.state_dict()]
    if not hasattr(node, "fit") and not hasattr(node, "predict"):
        return []
    # Compiled trees show no arrays, but each library gives their importances.
    try:
        return [np.asarray(node.feature_importances_, dtype=float)]
    except AttributeError:
        return [getattr(node, "__dict__", {})]
