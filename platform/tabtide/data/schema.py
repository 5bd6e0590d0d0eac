"""The schema: which columns a model reads, and as what. It is fitted on source rows alone."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Column, Date, Feature, Number
from tabtide.data.dense import DenseLayout
from tabtide.data.files.limits import MAX_COLUMNS, check_limit
from tabtide.data.files.origin import UNNAMED_COLUMNS, name_of
from tabtide.data.files.reading import as_frame
from tabtide.data.headers import check_headers, find_header, match_headers
from tabtide.data.missing_codes import find_missing_codes
from tabtide.data.numbers import bounded, numbers
from tabtide.data.privacy import MIN_ROWS, is_personal, shared_cells, tells_people_apart
from tabtide.data.type_inference import Kind, infer_kind, nested, why_useless
from tabtide.errors import TabtideError, listing, unknown

log = logging.getLogger(__name__)

MAX_LEVELS = 500_000
MIN_ROWS_TO_WARN = 17
"""In a smaller batch, a column may be empty by chance."""
SMALL_TABLE_ROWS = 100
"""In a smaller table, a level is stored if two rows share it."""

MissingCodes = Mapping[str, Sequence[float]] | Literal[False] | None
"""Codes for "missing" by column. The other columns' codes are detected, unless this is False."""


class Schema(BaseModel):
    """The columns in use, and the reason why each of the others was left out."""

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
        missing_codes: MissingCodes = None,
    ) -> Self:
        """Infer each column's kind, and summarise it.

        Ids, constants and columns that identify people are left out, unless they are named in
        `keep` or `types`. Rare levels are stored only for the columns in `keep`.
        """
        check_limit(len(frame.columns), MAX_COLUMNS, "columns")
        frame = frame.rename(columns=str)
        check_headers(frame.columns, f"In {name_of(frame)}, the header")
        drop = {find_header(frame, name) for name in drop}
        keep = {find_header(frame, name) for name in keep}
        types = {find_header(frame, name): kind for name, kind in (types or {}).items()}
        for given in set(types.values()) - set(get_args(Kind)):
            raise unknown("column type", given, get_args(Kind))

        personal = [name for name in frame.columns if is_personal(frame[name])]
        people = [frame[name] for name in personal if tells_people_apart(frame[name])]
        columns, left_out = [], {}
        # The names are sorted, so that the order of the user's columns has no effect on the model.
        for name in sorted(frame.columns):
            cells = frame[name]
            if name in drop or nested(cells).any():
                left_out[name] = "dropped" if name in drop else "nested"
                continue
            is_personal_text = name in personal and cells.dtype.kind not in "fiu"
            kind = types.get(name) or ("category" if is_personal_text else infer_kind(cells))
            is_wanted = name in keep or name in types
            reason = None if is_wanted else _why_left_out(cells, kind, name in personal)
            if reason:
                left_out[name] = reason
                continue
            column = _fit_column(cells, kind, missing_codes, people, keep_rare=name in keep)
            if isinstance(column, Category) and column.levels == [None] and not is_wanted:
                left_out[name] = "rare"
            else:
                columns.append(column)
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
            column = self.columns[index]
            is_plain = isinstance(column, Number) and not column.missing_codes
            if is_plain and dtypes[position].kind in "fiub":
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
            self._warned.add(int(index))
            column = self.columns[index]
            if not isinstance(column, Category):
                remedy = "If the column is gone, say that it is absent."
                log.warning("No cell of column %r holds a %s. %s", column.name, column.kind, remedy)
            elif len(column.levels) > 1:
                levels = listing(column.levels, most=5)
                log.warning("No cell of column %r holds a known level (%s).", column.name, levels)


def codes_of(cells: pd.Series, given: MissingCodes) -> list[float]:
    """Return the codes for "missing" in a column of numbers: those given, or else those found."""
    if given is False:
        return []
    if given and cells.name in given:
        return [float(code) for code in given[str(cells.name)]]
    return find_missing_codes(numbers(cells, percent=True))


def _why_left_out(cells: pd.Series, kind: Kind, personal: bool) -> str | None:
    reason = why_useless(cells, kind)
    if personal and (reason is None or cells.nunique() <= cells.count() / 2):
        return "personal"
    return reason


def _fit_column(
    cells: pd.Series, kind: Kind, codes: MissingCodes, people: list[pd.Series], keep_rare: bool
) -> Column:
    name = str(cells.name)
    if kind == "date":
        return Date.fit(name, cells)
    if kind == "number":
        return Number.fit(name, cells, missing_codes=codes_of(cells, codes))
    if len(cells) > MAX_LEVELS and cells.nunique() > MAX_LEVELS:
        raise TabtideError(
            f"Column {cells.name!r} has {cells.nunique():,} categories; the limit is "
            f"{MAX_LEVELS:,}. Drop it, or group its values."
        )
    if keep_rare:
        return Category.fit(name, cells)
    min_rows = MIN_ROWS if len(cells) >= SMALL_TABLE_ROWS else 2
    others = [column for column in people if column.name != cells.name]
    return Category.fit(name, shared_cells(cells, others, min_rows), min_rows)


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
