"""Encode a batch in a few passes over all its cells, since pandas is slow column by column."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tabtide.data.columns import Category, Codes, Column, Number
from tabtide.data.files.origin import name_of
from tabtide.data.headers import match_headers
from tabtide.data.numbers import bounded
from tabtide.data.type_inference import refuse_nested
from tabtide.errors import TabtideError, listing

log = logging.getLogger(__name__)

_BLOCK_CELLS = 1 << 15
_BLOCK_COLUMNS = 64
"""Columns are taken in blocks of at most this size, whose work stays in the processor's cache."""
_FEW_ROWS = 16


class Slot(NamedTuple):
    """A column, its position in the table, and the position of its first feature."""

    column: Column
    position: int
    start: int


class Plan(NamedTuple):
    """Where the columns are under one set of headers."""

    headers: list[Any]
    found: dict[str, Any]
    slots: dict[str, list[Slot]]
    """By the kind of the column."""
    flags: np.ndarray
    """The features that say whether the number before them is empty."""
    absent: np.ndarray | None


class Encoder:
    """Gives the same features as each column's own `encode`, many columns at a time."""

    def __init__(self, columns: Sequence[Column], left_out: Collection[str], order: Sequence[str]):
        self._columns, self._order = columns, order
        self._names = [*(column.name for column in columns), *left_out]
        *self._starts, self._width = np.cumsum([0, *(len(c.features) for c in columns)]).tolist()
        self._last: Plan | None = None
        self._reported: set[str] = set()

    def __call__(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
        """The cells and the mask of absent ones, as `Rows` holds them."""
        try:
            plan, rows = self.plan(frame.columns), len(frame)
        except TabtideError as error:
            raise TabtideError(f"In {name_of(frame)}: {error}") from None
        # Not public, but pandas has no other way to a column that does not build a Series.
        arrays = list(frame._iter_column_arrays())
        features = np.full((self._width, rows), np.nan)
        size = min(max(_BLOCK_CELLS // max(rows, 1), 1), _BLOCK_COLUMNS)
        for kind, slots in plan.slots.items() if rows else ():
            for storage, alike in _by_storage(slots, arrays).items():
                for first in range(0, len(alike), size):
                    block = alike[first : first + size]
                    _encode(kind, storage, block, frame, arrays, features)
        if len(plan.flags):
            features[plan.flags] = np.isnan(features[plan.flags - 1])
        if rows > _FEW_ROWS:
            self._report_blanks(plan, features)
        shape = (rows, len(self._columns))
        absent = None if plan.absent is None else np.broadcast_to(plan.absent, shape)
        return np.ascontiguousarray(features.T), absent

    def plan(self, index: pd.Index) -> Plan:
        """Find the columns, unless the last table had the same headers."""
        headers, plan = index.tolist(), self._last
        if plan is None or plan.headers != headers:
            plan = self._last = self._plan(headers)
        return plan

    def _report_blanks(self, plan: Plan, features: np.ndarray) -> None:
        """Warn, once, of a column of which no cell can be used: it was emptied or recoded."""
        if not (unknown := np.isnan(features[:, 0])).any():
            return
        for column, _, start in chain(*plan.slots.values()):
            if not unknown[start] or column.name in self._reported:
                continue
            if np.isnan(features[start]).all() and (wanted := _wanted(column)):
                self._reported.add(column.name)
                log.warning("No cell of column %r holds %s.", column.name, wanted)

    def _plan(self, headers: list[Any]) -> Plan:
        unnamed = headers == list(range(len(self._order)))
        if unnamed and set(self._order) != set(map(str, headers)):
            matched = dict(zip(self._order, headers, strict=True))
        else:
            matched = match_headers(self._names, headers)
        found = {c.name: matched[c.name] for c in self._columns if c.name in matched}
        if not found:
            names = [column.name for column in self._columns]
            raise TabtideError(
                f"The headers ({listing(headers)}) match none of the model's columns "
                f"({listing(names)})."
            )
        positions = {header: position for position, header in enumerate(headers)}
        slots: dict[str, list[Slot]] = defaultdict(list)
        flags = []
        for column, start in zip(self._columns, self._starts, strict=True):
            if column.name in found:
                slots[column.kind].append(Slot(column, positions[found[column.name]], start))
                if isinstance(column, Number) and column.has_empties:
                    flags.append(start + 1)
        absent = np.array([column.name not in found for column in self._columns])
        return Plan(headers, found, slots, np.array(flags), absent if absent.any() else None)


def _wanted(column: Column) -> str | None:
    """What some cell of a batch should hold, unless the source's may well have lacked it too."""
    if isinstance(column, Category):
        known = f"a category that the model knows ({listing(column.levels, most=5)})"
        return known if len(column.levels) > 1 else None
    if isinstance(column, Number) and column.has_empties:
        return None
    return f"a {column.kind}. If the column is gone, say that it is absent"


def _by_storage(slots: list[Slot], arrays: list[Any]) -> dict[Any, list[Slot]]:
    """Group columns by their NumPy dtype, or by the class of their pandas array."""
    groups = defaultdict(list)
    for slot in slots:
        array = arrays[slot.position]
        groups[array.dtype if type(array) is np.ndarray else type(array)].append(slot)
    return groups


def _encode(
    kind: str,
    storage: Any,
    block: list[Slot],
    frame: pd.DataFrame,
    arrays: list[Any],
    features: np.ndarray,
) -> None:
    """Write the features of columns that are of one kind and are stored alike."""
    starts, cells = [slot.start for slot in block], [arrays[slot.position] for slot in block]
    if kind == "category":
        codes = [slot.column.codes for slot in block if isinstance(slot.column, Category)]
        try:
            features[starts] = _look_up(codes, storage, cells)
        except TypeError:  # looked for only now, since it takes a pass over every cell
            for slot in block:
                refuse_nested(frame.iloc[:, slot.position])
            raise
    elif kind == "number" and isinstance(storage, np.dtype) and storage.kind in "fiub":
        features[starts] = bounded(np.array(cells, dtype=float))
    else:
        for column, position, start in block:
            encoded = column.encode(frame.iloc[:, position])
            features[start : start + len(encoded)] = encoded


def _factorize(storage: Any, cells: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """For the columns' cells, end to end, their positions in a list of values, and that list."""
    if storage is pd.arrays.ArrowStringArray:
        coded = _joined(cells).dictionary_encode(null_encoding="encode")
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()
    if isinstance(storage, np.dtype):
        positions, distinct = pd.factorize(np.concatenate(cells), use_na_sentinel=False)
        return positions, distinct.tolist()
    parts = []
    values: list[Any] = []
    for array in cells:
        if storage is pd.Categorical and len(array.categories) <= 2 * len(array):
            positions, distinct = array.codes, array.categories
        else:
            positions, distinct = array.factorize()
        parts.append(np.add(positions, len(values) + 1, dtype=np.intp))  # an empty cell is at -1
        values += [None, *distinct.tolist()]
    return np.concatenate(parts), values


def _joined(cells: list[Any]) -> pa.Array:
    return pa.concat_arrays([chunk for array in cells for chunk in array.__arrow_array__().chunks])


def _look_up(codes: list[Codes], storage: Any, cells: list[Any]) -> Any:
    """Code each pair of column and value once, however many cells hold it."""
    if len(cells[0]) <= _FEW_ROWS and storage is not pd.arrays.ArrowStringArray:
        return [
            [each[value] for value in array.tolist()]
            for each, array in zip(codes, cells, strict=True)
        ]
    positions, values = _factorize(storage, cells)
    count = len(values)
    pairs = positions.reshape(len(codes), -1) + count * np.arange(len(codes))[:, None]
    occurs = np.zeros(len(codes) * count, dtype=bool)
    occurs[pairs] = True
    present = np.flatnonzero(occurs)
    table = np.empty(len(occurs))
    table[present] = [codes[pair // count][values[pair % count]] for pair in present.tolist()]
    return table.take(pairs)
