"""How `load` recognises the estimator that a model was saved with, without storing it or a row."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from tabtide.data.columns import Category
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.models.wrapped import libraries

PROBES = 64
"""The number of made-up rows on which the estimator's answers are recorded."""


def probes(schema: Schema) -> np.ndarray:
    """The encoded cells of made-up rows within the schema's ranges."""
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
    """Rows in which every cell counts as a fill, and so is made valid for its column."""
    return Rows(schema, cells, np.ones((len(cells), len(schema.columns)), dtype=bool))


def numeric_rows(schema: Schema) -> Rows:
    """Rows of numbers of many sizes, for columns of which only the names are known."""
    counter = np.arange(PROBES * len(schema.names)).reshape(PROBES, -1)
    values = np.abs(np.sin(counter**2)) * 10.0 ** (np.arange(PROBES)[:, None] % 4)
    return Rows.encode(schema, pd.DataFrame(values, columns=schema.names))


def checksums(estimator: Any) -> np.ndarray:
    """A checksum of each array of floats within an estimator."""
    sums = []
    for array in arrays_within(estimator):
        if array.dtype.kind == "f":
            values = np.nan_to_num(array.astype(float).ravel(), posinf=0, neginf=0)
            sums.append(np.arcsinh(values) @ np.cos(np.arange(len(values))))
    return np.array(sums)


def arrays_within(estimator: Any) -> Iterator[np.ndarray]:
    """The arrays of an estimator and of the estimators inside it, in a fixed order."""
    return _arrays(estimator, {})


def _arrays(node: Any, seen: dict[int, Any]) -> Iterator[np.ndarray]:
    if libraries.is_instance(node, "torch", "Tensor"):
        yield node.detach().cpu().double().numpy()
    elif isinstance(node, np.ndarray) and node.dtype.names:
        yield from (node[name] for name in node.dtype.names)
    elif isinstance(node, np.ndarray) and node.dtype != object:
        yield node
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
    if libraries.is_torch_module(node):
        return [node.state_dict()]
    if not hasattr(node, "fit") and not hasattr(node, "predict"):
        return []
    # Compiled trees show no arrays, but each library gives their importances.
    try:
        return [np.asarray(node.feature_importances_, dtype=float)]
    except AttributeError:
        return [getattr(node, "__dict__", {})]
