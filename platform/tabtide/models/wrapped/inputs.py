"""The table that a wrapped model reads: its own columns, in its own order and types."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from tabtide.data.columns import Category, Column, Date, Number, Scalar
from tabtide.data.headers import match_headers
from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.models.wrapped.containers import Container
from tabtide.models.wrapped.dtypes import DURATIONS, ColumnType

EMPTY_VALUES = {"nan": np.nan, "none": None, "na": pd.NA}
Empty = Literal["nan", "none", "na", "text", "as written"]


class InputColumn(BaseModel):
    """One of the model's columns: its type, and what the model accepts in it."""

    name: str
    """Its name in the schema."""
    label: Scalar
    """The header under which the model knows it."""
    type: ColumnType | None = None
    """None if no validation rows were given. The cells are then handed on as they come."""

    takes_empty: bool = True
    """If the model refuses an empty cell, the cell is filled as an absent one is."""
    empty: Empty = "nan"
    """How the model knows an empty cell: as one of `EMPTY_VALUES`, or as `empty_text`."""
    empty_text: str = ""

    codes: list[float] = []
    """For a column of a few whole numbers: the common ones. A fill is the nearest of them."""
    decimals: int | None = None
    """The digits to which a filled number is rounded."""
    takes_infinity: bool = False

    restores_spelling: bool = True
    """Whether another spelling of a level, such as " RED" for "red", is replaced by the level."""
    distinct: list[str] = []
    """Other spellings of the levels that the model knows as levels of their own."""
    fill: Literal["level", "constant", "vocabulary", "none"] = "level"
    """What fills an absent category. A column with no stored level needs one of the last three."""
    constant: Scalar = None
    vocabulary_digest: str | None = None
    """Identifies the list of this column's levels within the estimator, if it has one."""

    vocabulary: frozenset[str] = Field(default=frozenset(), exclude=True)
    """That list, which is read from the estimator and never saved."""
    private_categories: list[Scalar] = Field(default=[], exclude=True)
    """The categories of the dtype that are too rare to be saved."""
    cannot_be_saved: bool = Field(default=False, exclude=True)

    def cells(
        self, column: Column, values: np.ndarray, absent: np.ndarray, written: pd.Series | None
    ) -> pd.Series:
        """Build the column for a batch.

        Args:
            column: The schema's description of the column.
            values: The encoded cells, with an imputer's fills if there are any.
            absent: For each row, whether the cell is to be filled.
            written: The user's own cells, unless the batch lacks the column.
        """
        if self.type is None:
            if written is None:
                return pd.Series(np.full(len(values), np.nan))
            return written.mask(absent)
        if not isinstance(column, Category):
            return self._quantities(self.type, column, values, absent, written)
        if written is not None and not absent.any() and self._needs_no_change(column, written):
            return written
        return self._levels(column, values, absent, written)

    def typed(self, values: np.ndarray) -> pd.Series:
        """Convert an array of objects to the column's type, with its own spelling of empty."""
        assert self.type is not None
        values = values.copy()
        if self.empty == "text":
            values[pd.isna(values)] = self.empty_text
        elif self.empty != "as written":
            values[pd.isna(values)] = EMPTY_VALUES[self.empty]
        return self.type.cast(pd.Series(values, dtype=object))

    def _quantities(
        self,
        kind: ColumnType,
        column: Number | Date,
        values: np.ndarray,
        absent: np.ndarray,
        written: pd.Series | None,
    ) -> pd.Series:
        unknown = np.isnan(values)
        to_fill = absent if self.takes_empty else absent | unknown
        if to_fill.any():
            values = values.copy()
            values[to_fill] = self._valid_numbers(np.nan_to_num(values[to_fill], nan=column.mean))
        elif written is not None and kind.describes(written):
            # The user's cells are exact, which long integers and times are not once encoded.
            has_infinity = unknown.any() and written[unknown].notna().any()
            if self.takes_infinity or not has_infinity:
                return written
        cells = pd.Series(values)
        if isinstance(column, Date):
            cells = _to_dates(cells, kind)
        elif kind.content in DURATIONS:
            cells = pd.to_timedelta(cells, unit="s").dt.round("us")
        return self.typed(cells.to_numpy(object)) if kind.name == "object" else kind.cast(cells)

    def _valid_numbers(self, fills: np.ndarray) -> np.ndarray:
        if self.codes:
            codes = np.array(self.codes)
            return codes[np.abs(fills[:, None] - codes).argmin(axis=1)]
        return fills if self.decimals is None else fills.round(self.decimals)

    def _needs_no_change(self, column: Category, written: pd.Series) -> bool:
        """Whether a categorical column already is as the model knows it, as it usually is."""
        if self.type is None or not self.type.describes(written):
            return False
        if written.hasnans:
            has_one_kind_of_empty = written.dtype != object and self.empty != "text"
            if not (self.takes_empty and has_one_kind_of_empty):
                return False
        if not self.restores_spelling:
            return True
        _, distinct = written.array.factorize()
        codes = column.codes
        return all(value in codes or np.isnan(codes[value]) for value in distinct.tolist())

    def _levels(
        self, column: Category, codes: np.ndarray, absent: np.ndarray, written: pd.Series | None
    ) -> pd.Series:
        is_known = ~np.isnan(codes)
        levels = column.decode(np.where(is_known, codes, 0))
        if written is None:
            values = column.decode(codes)
        else:
            values = written.to_numpy(dtype=object, copy=True)
            if self.restores_spelling:
                restored = is_known & ~pd.isna(values)
                if self.distinct:
                    restored &= ~written.isin(self.distinct).to_numpy()
                values[restored] = levels[restored]
        to_fill = absent if self.takes_empty else absent | pd.isna(values)
        if self.fill == "level":
            # The first level is the commonest, and an imputer may have chosen another.
            values[absent] = levels[absent]
            if not self.takes_empty:
                filled_levels = (level for level in column.levels if level is not None)
                values[pd.isna(values)] = next(filled_levels, None)
        elif self.fill == "vocabulary":
            values[to_fill] = min(self.vocabulary, default=None)
        elif self.fill == "constant":
            values[to_fill] = self.constant
        return self.typed(values)

    def without_private_values(self) -> Self:
        """A copy that can be saved."""
        if self.cannot_be_saved:
            raise TabtideError(
                f"This model cannot be saved: the values of column {self.name!r} identify people, "
                "and the estimator relies on the order of their categorical dtype, so they would "
                "all have to be stored. Encode the column inside the estimator, or leave it out."
            )
        if self.type is None or not self.private_categories:
            return self
        private = set(self.private_categories)
        categories = [category for category in self.type.categories if category not in private]
        public_type = ColumnType.model_validate(self.type.model_dump() | {"categories": categories})
        return self.model_copy(update={"type": public_type})


class ModelInputs(BaseModel):
    """Turns encoded rows back into the table that a model was fitted on."""

    columns: list[InputColumn]
    container: Container

    @property
    def has_types(self) -> bool:
        """Whether the types and ranges of the columns are known from validation rows."""
        return any(column.type is not None for column in self.columns)

    def frame(self, rows: Rows) -> pd.DataFrame:
        """The model's columns under its own headers, with absent cells filled."""
        schema = rows.schema
        positions = {name: position for position, name in enumerate(schema.names)}
        written = self.written_columns(rows)
        none_absent = np.zeros(len(rows), dtype=bool)
        table = {}
        for column in self.columns:
            if column.name not in positions:
                table[column.label] = _required(written, column.name)
                continue
            position = positions[column.name]
            table[column.label] = column.cells(
                schema.columns[position],
                rows.cells[:, schema.starts[position]],
                none_absent if rows.absent is None else rows.absent[:, position],
                written.get(column.name),
            )
        return pd.DataFrame(table)

    def written_columns(self, rows: Rows) -> dict[str, pd.Series]:
        """The user's own cells of each column that the batch has."""
        if rows.frame is None:
            return {}
        frame = rows.frame.reset_index(drop=True)
        headers = rows.schema.match(frame.columns)
        if len(self.columns) > len(rows.schema.columns):
            headers |= match_headers(rows.schema.left_out, frame.columns)
        return {name: frame[header] for name, header in headers.items()}

    def to_save(self) -> dict[str, Any]:
        """The description as plain values, without rare categories."""
        columns = [column.without_private_values() for column in self.columns]
        return self.model_copy(update={"columns": columns}).model_dump()


def _required(written: dict[str, pd.Series], name: str) -> pd.Series:
    if name not in written:
        raise TabtideError(f"Column {name!r} is absent, and a column of lists cannot be filled.")
    return written[name]


def _to_dates(days: pd.Series, kind: ColumnType) -> pd.Series:
    """Convert days since 1970 to times in the zone and the resolution of a column's type."""
    details = getattr(kind.dtype, "pyarrow_dtype", kind.dtype)
    resolution = "s" if getattr(details, "unit", None) == "s" else "ms"
    times = pd.to_datetime(days, unit="D", utc=True).dt.round(resolution)
    return times.dt.tz_convert(getattr(details, "tz", None))
