"""The table that a wrapped model reads: its own columns, in its own order and types."""

import statistics
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Column, Date, Number, Scalar, scalar
from tabtide.data.dates import holds_dates
from tabtide.data.numbers import distinct_text
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema

MAX_CODES = 32
"""A column with at most this many whole numbers may hold codes, which a fill must be one of."""


class InputColumn(BaseModel):
    """One of the model's columns, as it was in the rows that the user gave."""

    name: str
    label: Scalar
    """The header under which the model knows it."""
    dtype: str | None = None
    """None if no rows were given: the cells are then handed on as they come."""
    values: list[Scalar] = []
    """The categories of a categorical dtype, in their order, or a column's few whole numbers."""
    ordered: bool = False
    distinct: list[str] = []
    """Names that the model knows as they are, though the given rows spell them otherwise."""

    @classmethod
    def fit(cls, label: Any, cells: pd.Series) -> Self:
        slot = cls(name=str(cells.name), label=scalar(label), dtype=str(cells.dtype))
        if isinstance(cells.dtype, pd.CategoricalDtype):
            slot.values = [scalar(value) for value in cells.dtype.categories]
            slot.ordered = bool(cells.dtype.ordered)
        elif cells.dtype.kind in "fiu":
            distinct = cells.dropna().unique().astype(float)
            if len(distinct) <= MAX_CODES and (distinct == distinct.round()).all():
                slot.values = sorted(distinct.tolist())
        return slot

    def numbers(self, column: Number | Date, values: np.ndarray, made_up: np.ndarray) -> np.ndarray:
        """The values, of which those that are made up become ones that the column could hold."""
        if not made_up.any():
            return values
        fills = np.nan_to_num(values[made_up], nan=column.mean)
        if self.values:
            codes = np.array(self.values)
            fills = codes[np.abs(fills[:, None] - codes).argmin(axis=1)]
        elif pd.api.types.is_integer_dtype(self.dtype):
            fills = fills.round()
        values = values.copy()
        values[made_up] = fills
        return values

    def typed(self, values: Any) -> pd.Series:
        """The cells in the column's own dtype, unless that would change one of them."""
        cells = pd.Series(values, dtype=values.dtype)
        if self.dtype == "category":
            unseen = [value for value in cells.dropna().unique() if value not in self.values]
            return cells.astype(pd.CategoricalDtype([*self.values, *unseen], self.ordered))
        dtype = pd.api.types.pandas_dtype(self.dtype)
        if dtype.kind == "M":
            moments = pd.to_datetime(cells, unit="D", utc=True).dt.round("ms")
            return moments.dt.tz_convert(getattr(dtype, "tz", None)).astype(dtype)
        if dtype.kind in "iub":
            known = cells if isinstance(dtype, np.dtype) else cells.dropna()
            if not _holds(np.dtype(getattr(dtype, "numpy_dtype", dtype)), known):
                return cells
        return cells.astype(dtype)


class ModelInputs(BaseModel):
    """Turns encoded rows back into what the model was fitted on, with absent columns filled."""

    slots: list[InputColumn]
    named: bool
    """Whether the model takes a DataFrame, and not a matrix."""
    takes_empties: bool = True
    """If not, an empty number is filled too, in the columns where the given rows had none."""

    def __call__(self, rows: Rows) -> Any:
        schema = rows.schema
        places = {name: i for i, name in enumerate(schema.names)}
        headers = {} if rows.frame is None else schema.match(rows.frame.columns)
        table = {}
        for slot in self.slots:
            i = places[slot.name]
            absent = np.zeros(len(rows), bool) if rows.absent is None else rows.absent[:, i]
            written = None
            if rows.frame is not None and slot.name in headers:
                written = rows.frame[headers[slot.name]].reset_index(drop=True)
            values = rows.cells[:, schema.starts[i]]
            table[slot.label] = self._column(slot, schema.columns[i], values, absent, written)
        frame = pd.DataFrame(table)
        return frame if self.named else frame.to_numpy()

    def _column(
        self,
        slot: InputColumn,
        column: Column,
        values: np.ndarray,
        absent: np.ndarray,
        written: pd.Series | None,
    ) -> pd.Series:
        if slot.dtype is None:
            return (
                pd.Series(np.full(len(values), np.nan)) if written is None else written.mask(absent)
            )
        if isinstance(column, Category):
            return slot.typed(_levels(slot, column, values, absent, written))
        if written is not None and written.dtype == slot.dtype == "int64" and not absent.any():
            return written  # long ids would not survive as floats
        tolerated = self.takes_empties or getattr(column, "has_empties", True)
        made_up = absent if tolerated else absent | np.isnan(values)
        return slot.typed(slot.numbers(column, values, made_up))


def describe(frame: pd.DataFrame) -> Schema:
    """A schema of all the columns, each of the kind that its dtype says."""
    return Schema(columns=[_describe(str(name), cells) for name, cells in frame.items()])


def _describe(name: str, cells: pd.Series) -> Column:
    if (kind := cells.infer_objects().dtype.kind) in "fiu":
        return Number.fit(name, cells)
    if kind == "M" and cells.dtype != object:
        return Date.fit(name, cells)
    held = pd.api.types.infer_dtype(cells.astype(object))
    if held in ("date", "datetime", "time", "timedelta", "decimal", "period", "interval"):
        return Category(name=name, levels=[None])
    if cells.count() >= 20 and cells.nunique() > 0.9 * cells.count():
        # Free text and ids must not be kept. A date in text needs a fill that can be parsed.
        dated = held == "string" and holds_dates(distinct_text(cells)[1])
        return Category(name=name, levels=[statistics.median_low(cells.dropna()) if dated else ""])
    return Category.fit(name, cells)


def _levels(
    slot: InputColumn,
    column: Category,
    codes: np.ndarray,
    absent: np.ndarray,
    written: pd.Series | None,
) -> np.ndarray:
    """Known categories in the source's spelling, others as written, the commonest if absent."""
    levels = column.decode(np.where(absent & np.isnan(codes), 0, codes))
    levels[pd.isna(levels)] = np.nan
    if written is None:
        return levels
    verbatim = np.isnan(codes) | written.isna().to_numpy()
    if slot.distinct:
        verbatim |= written.isin(slot.distinct).to_numpy()
    return np.where(~absent & verbatim, written.to_numpy(object), levels)


def _holds(dtype: np.dtype, cells: pd.Series) -> bool:
    if dtype.kind == "b":
        return bool(cells.isin([False, True]).all())
    values, limits = cells.to_numpy(float), np.iinfo(dtype)
    return bool((values == values.round().clip(limits.min, limits.max)).all())
