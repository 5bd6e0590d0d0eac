"""The schema: which columns a model reads, and as what. It is fitted on source rows alone."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Column, Date, Feature, Number, dates, numbers
from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.errors import TabtideError, listing, unknown

Kind = Literal["number", "category", "date"]
KINDS: dict[str, type[Number | Category | Date]] = {
    "number": Number,
    "category": Category,
    "date": Date,
}
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|nbr|no|number|uuid))$|[a-z](Id|ID|No)$")


class Schema(BaseModel):
    """The columns in use, and the reason why each other one was left out."""

    columns: list[Column]
    left_out: dict[str, str] = {}

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        *,
        drop: Collection[str] = (),
        keep: Collection[str] = (),
        types: Mapping[str, Kind] | None = None,
    ) -> Self:
        """Infer each column's kind. Ids and constants are left out unless kept or typed."""
        frame = frame.rename(columns=str)
        types = types or {}
        for name in (*drop, *keep, *types):
            if name not in frame.columns:
                raise unknown("column", name, frame.columns)
        for kind in set(types.values()) - set(KINDS):
            raise unknown("column type", kind, KINDS)
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            raise TabtideError(f"The table has more than one column named {listing(repeated)}.")

        columns, left_out = [], {}
        # Sorted, so that the order of the user's columns has no effect on the model.
        for name in sorted(frame.columns):
            if name in drop:
                left_out[name] = "dropped"
                continue
            column = KINDS[types.get(name) or _infer_kind(frame[name])].fit(name, frame[name])
            if name not in keep and name not in types and (why := _useless(column, frame[name])):
                left_out[name] = why
            else:
                columns.append(column)
        if not columns:
            raise TabtideError(f"No column is left to learn from. Left out: {left_out}.")
        return cls(columns=columns, left_out=left_out)

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns in use."""
        return [column.name for column in self.columns]

    @cached_property
    def features(self) -> list[Feature]:
        """The columns of the encoded matrix."""
        return [feature for column in self.columns for feature in column.features]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each feature, the position of the column that it comes from."""
        return np.repeat(np.arange(len(self.columns)), [len(c.features) for c in self.columns])

    @cached_property
    def starts(self) -> np.ndarray:
        """For each column, the position of its first feature, which holds its value."""
        return np.searchsorted(self.owners, np.arange(len(self.columns)))

    @cached_property
    def layout(self) -> DenseLayout:
        """How the features become a network's input."""
        return DenseLayout(self.columns)

    def encode(self, frame: pd.DataFrame) -> Rows:
        """Parse a table. Extra columns are ignored, and the missing ones are marked absent."""
        headers = self.match(frame.columns)
        cells = np.full((len(frame), len(self.features)), np.nan)
        for column, start in zip(self.columns, self.starts, strict=True):
            if column.name in headers:
                for offset, values in enumerate(column.encode(frame[headers[column.name]])):
                    cells[:, start + offset] = values
        absent = np.array([name not in headers for name in self.names])
        mask = np.broadcast_to(absent, (len(frame), len(absent))) if absent.any() else None
        return Rows(self, cells, mask, frame)

    def decode(self, rows: Rows) -> pd.DataFrame:
        """Turn encoded rows back into a table, with empty cells for what is unknown."""
        pairs = zip(self.columns, self.starts, strict=True)
        return pd.DataFrame({c.name: c.decode(rows.cells[:, start]) for c, start in pairs})

    def match(self, headers: pd.Index) -> dict[str, Any]:
        """Find the header of each column: by its exact name, else ignoring case and spaces."""
        known = {*self.names, *self.left_out}
        exact: dict[str, list[Any]] = {}
        loose: dict[str, list[Any]] = {}
        for header in headers.tolist():
            if (text := str(header)) in known:
                exact.setdefault(text, []).append(header)
            else:
                loose.setdefault(_squeeze(text), []).append(header)
        found = {}
        for name in self.names:
            candidates = exact.get(name) or loose.get(_squeeze(name), [])
            if len(candidates) > 1:
                raise TabtideError(f"The headers {listing(candidates)} all match column {name!r}.")
            if candidates:
                found[name] = candidates[0]
        if not found:
            raise TabtideError(
                f"The table has none of the model's columns ({listing(self.names)}). "
                f"It has {listing(headers)}."
            )
        return found


def _squeeze(header: str) -> str:
    return re.sub(r"[\s_]", "", header.casefold())


def _infer_kind(cells: pd.Series) -> Kind:
    if cells.dtype.kind == "M":
        return "date"
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind == "b":
        return "category"
    parsers: dict[Kind, Any] = {"number": numbers, "date": dates}
    for kind, parse in parsers.items():
        try:
            parse(cells.drop_duplicates())
        except TabtideError:
            continue
        return kind
    return "category"


def _useless(column: Column, cells: pd.Series) -> str | None:
    """Why a column cannot help a model, if it cannot."""
    if cells.nunique(dropna=False) == 1:
        return "constant"
    filled, distinct = cells.count(), cells.nunique()
    if isinstance(column, Date) or filled < 20:
        return None
    if isinstance(column, Category):
        return "id-like" if distinct > 0.9 * filled else None
    if (np.nan_to_num(numbers(cells)) % 1).any():
        return None
    # Prices and incomes are distinct whole numbers too, but neither count rows nor have such names.
    counts_rows = distinct == filled and column.high - column.low < 2 * filled
    named = distinct > 0.5 * filled and _ID_NAME.search(column.name)
    return "id-like" if counts_rows or named else None
