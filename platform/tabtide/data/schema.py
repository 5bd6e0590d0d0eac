"""The schema: which columns a model reads, and as what. It is fitted on source rows alone."""

import logging
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Column, Date, Feature, Number
from tabtide.data.dense import DenseLayout
from tabtide.data.files.limits import MAX_COLUMNS, check_limit
from tabtide.data.files.origin import UNNAMED_COLUMNS, name_of
from tabtide.data.files.reading import as_frame
from tabtide.data.headers import check_headers, find_header, match_headers
from tabtide.data.numbers import bounded
from tabtide.data.type_inference import Kind, infer_kind, nested, why_useless
from tabtide.errors import TabtideError, listing, unknown

log = logging.getLogger(__name__)

MAX_LEVELS = 500_000
MIN_ROWS_TO_WARN = 17
"""In a smaller batch, a column may be empty by chance."""
KINDS: dict[str, type[Number | Category | Date]] = {
    "number": Number,
    "category": Category,
    "date": Date,
}


class Schema(BaseModel):
    """The columns in use, and the reason why each other one was left out."""

    columns: list[Column]
    left_out: dict[str, str] = {}
    order: list[str] = []
    """All the source's columns in their own order, which a matrix with no headers must follow."""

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
        check_limit(len(frame.columns), MAX_COLUMNS, "columns")
        frame = frame.rename(columns=str)
        check_headers(frame.columns, f"In {name_of(frame)}, the header")
        drop, keep = ({find_header(frame, name) for name in names} for names in (drop, keep))
        types = {find_header(frame, name): kind for name, kind in (types or {}).items()}
        for given in set(types.values()) - set(KINDS):
            raise unknown("column type", given, KINDS)

        columns, left_out = [], {}
        # Sorted, so that the order of the user's columns has no effect on the model.
        for name in sorted(frame.columns):
            cells = frame[name]
            if name in drop or nested(cells).any():
                left_out[name] = "dropped" if name in drop else "nested"
                continue
            kind = types.get(name) or infer_kind(cells)
            if name not in keep and name not in types and (why := why_useless(cells, kind)):
                left_out[name] = why
                continue
            if kind == "category" and len(cells) > MAX_LEVELS and cells.nunique() > MAX_LEVELS:
                raise TabtideError(
                    f"Column {name!r} has {cells.nunique():,} categories; the limit is "
                    f"{MAX_LEVELS:,}. Drop it, or group its values."
                )
            columns.append(KINDS[kind].fit(name, cells))
        if not columns:
            raise TabtideError(
                f"No column is left to learn from. Left out: {left_out}. `keep` brings one back."
            )
        return cls(columns=columns, left_out=left_out, order=frame.columns.tolist())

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

    @cached_property
    def worded(self) -> list[str]:
        """The categories with text among their levels, in which 1.10 is not the number 1.1."""
        categories = (column for column in self.columns if isinstance(column, Category))
        return [c.name for c in categories if any(isinstance(level, str) for level in c.levels)]

    def table(self, table: Any) -> pd.DataFrame:
        """Convert any kind of table, or a path, to a DataFrame for this schema.

        A matrix or a file without a header gets the source's column names, if it has as many.
        """
        frame = as_frame(table, text=self.worded)
        has_no_names = frame.attrs.get(UNNAMED_COLUMNS) == len(self.order)
        if has_no_names and frame.columns.tolist() == list(range(len(self.order))):
            return frame.set_axis(self.order, axis="columns")
        return frame

    def match(self, headers: pd.Index) -> dict[str, Any]:
        """Find the header of each column: by its exact name, else ignoring case and spaces."""
        given = headers.tolist()
        return {self.names[column]: given[i] for column, i in self._positions(given).items()}

    def cells(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
        """Encode a table.

        Returns:
            The features, of shape (rows, features), and the mask of absent columns, of shape
            (rows, columns). The mask is None if no column is absent.
        """
        try:
            positions = self._positions(frame.columns.tolist())
        except TabtideError as error:
            raise TabtideError(f"In {name_of(frame)}: {error}") from None
        features = np.full((len(self.features), len(frame)), np.nan)
        if len(frame):
            self._encode(frame, positions, features)
        if len(frame) >= MIN_ROWS_TO_WARN:
            self._warn_of_unusable_columns(positions, features)
        cells = np.ascontiguousarray(features.T)
        if len(positions) == len(self.columns):
            return cells, None
        absent = np.array([column not in positions for column in range(len(self.columns))])
        return cells, np.broadcast_to(absent, (len(frame), len(self.columns)))

    def _positions(self, headers: list[Any]) -> dict[int, int]:
        known = (tuple(self.names), tuple(self.left_out), tuple(self.order))
        return _find_positions(*known, tuple(headers))

    def _encode(self, frame: pd.DataFrame, positions: dict[int, int], features: np.ndarray) -> None:
        """Write the features of the columns that are present into `features`, one to a row."""
        headers, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
        numeric, others = [], {}
        for index, position in positions.items():
            if self.columns[index].kind == "number" and dtypes[position].kind in "fiub":
                numeric.append(index)
            else:
                others[position] = index

        # Numbers that need no parsing are copied together, as pandas is slow column by column.
        if numeric:
            block = frame.take([positions[index] for index in numeric], axis="columns")
            starts = self.starts[numeric]
            features[starts] = bounded(block.to_numpy(dtype=float, na_value=np.nan)).T
            with_flag = starts[self._has_empty_flag[numeric]]
            features[with_flag + 1] = np.isnan(features[with_flag])

        for position, index in others.items():
            encoded = self.columns[index].encode(frame[headers[position]])
            start = self.starts[index]
            features[start : start + len(encoded)] = encoded

    @cached_property
    def _has_empty_flag(self) -> np.ndarray:
        return np.array([isinstance(c, Number) and c.has_empties for c in self.columns])

    @cached_property
    def _warned(self) -> set[int]:
        return set()

    def _warn_of_unusable_columns(self, present: Collection[int], features: np.ndarray) -> None:
        """Warn, once, of a column in which no cell can be used: it was emptied or recoded."""
        for index in np.flatnonzero(np.isnan(features[self.starts, 0]) & ~self._has_empty_flag):
            if index not in present or index in self._warned:
                continue
            if not np.isnan(features[self.starts[index]]).all():
                continue
            self._warned.add(index)
            column = self.columns[index]
            if not isinstance(column, Category):
                remedy = "If the column is gone, say that it is absent."
                log.warning("No cell of column %r holds a %s. %s", column.name, column.kind, remedy)
            elif len(column.levels) > 1:
                levels = listing(column.levels, most=5)
                log.warning("No cell of column %r holds a known level (%s).", column.name, levels)


@lru_cache(maxsize=64)
def _find_positions(
    names: tuple[str, ...],
    left_out: tuple[str, ...],
    order: tuple[str, ...],
    headers: tuple[Any, ...],
) -> dict[int, int]:
    """Map the index in `names` of each column that is present to its position in `headers`."""
    is_numbered = list(headers) == list(range(len(order)))
    if is_numbered and not all(name.isdecimal() for name in order):
        matched = dict(zip(order, headers, strict=True))
    else:
        matched = match_headers([*names, *left_out], headers)
    position_of = {header: position for position, header in enumerate(headers)}
    found = {i: position_of[matched[name]] for i, name in enumerate(names) if name in matched}
    if not found:
        raise TabtideError(
            f"The headers ({listing(headers)}) match none of the model's columns "
            f"({listing(names)})."
        )
    return found
