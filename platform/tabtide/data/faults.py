"""Break a column of a stream on purpose, as an entry of a spec's `faults` describes."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, model_validator

from tabtide.data.decrement import importance
from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.errors import TabtideError, UnsupportedError, unknown

NO_FAULT = "none"
"""The description of a run whose stream is unbroken."""
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
_SETTINGS = {
    "unit": {"factor", "offset"},
    "swap": {"other"},
    "stuck": {"value"},
    "code": {"value", "share"},
    "noise": set(),
    "rename": set(),
}


class Fault(BaseModel, extra="forbid", allow_inf_nan=False):
    """One broken column, from some point of the stream to its end."""

    kind: Literal["unit", "swap", "stuck", "code", "noise", "rename"]
    column: Name | None = None
    """By default the most important number, or for `rename` the most important category."""
    other: Name | None = None
    """The second column of a swap. By default the most important other one of the same type."""
    factor: float = 1
    offset: float = 0
    """In another unit, a column holds `factor * value + offset`."""
    value: float | str | None = None
    """The value of a stuck column, by default 0, or the code, by default -999."""
    share: Annotated[float, Field(gt=0, le=1)] = 1 / 3
    """The share of the rows that hold the code."""
    after: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The share of the stream that arrives unbroken."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"kind", "column", "after"}
        for setting in sorted(given - _SETTINGS[self.kind]):
            raise TabtideError(f"A fault of kind {self.kind!r} takes no `{setting}`.")
        if self.kind == "unit" and (self.factor == 0 or (self.factor, self.offset) == (1, 0)):
            raise TabtideError("A change of unit needs a `factor` other than 0, or an `offset`.")
        return self

    def describe(self) -> str:
        """The fault in words that no seed changes."""
        column = self.column or "top column"
        offset = f" {self.offset:+g}" if self.offset else ""
        what = {
            "unit": f"{column} x {self.factor:g}{offset}",
            "swap": f"{column} swapped with {self.other or 'the next'}",
            "stuck": f"{column} stuck at {self._value_text()}",
            "code": f"{self._value_text()} in {self.share:.0%} of {column}",
            "noise": f"{column} shuffled",
            "rename": f"{self.column or 'top category'} renamed",
        }[self.kind]
        return what if self.after == 0.5 else f"{what} after {100 * self.after:g}% of the stream"

    def inject(self, rows: Rows, source: Callable[[], Source], seed: int = 0) -> Rows:
        """Break encoded rows, in the stream's order. `source` is called only to rank columns."""
        schema = rows.schema
        columns = self._columns(rows, source)
        table = self.break_table(rows.decode(), columns, seed)
        broken = np.isin(schema.names, columns)[schema.owners] & self._late(len(rows))[:, None]
        cells = np.where(broken, Rows.encode(schema, table).cells, rows.cells)
        frame = None
        if rows.frame is not None:
            frame, headers = rows.frame.copy(), schema.match(rows.frame.columns)
            for name in set(columns) & set(headers):
                frame[headers[name]] = table[name].to_numpy()
        elif table[columns[0]].dtype.kind != "f":
            frame = table  # a category's unknown names exist only as written
        result = Rows(schema, cells, None, frame)
        return result if rows.absent is None else result.masked(rows.absent)

    def break_table(self, table: pd.DataFrame, columns: list[str], seed: int = 0) -> pd.DataFrame:
        """A copy of a table with the fault in `columns`: one name, or two for a swap."""
        rng, late = np.random.default_rng(seed), self._late(len(table))
        result = table.copy()
        for name, other in zip(columns, columns[::-1], strict=True):
            numeric = table[name].dtype.kind in "fiu"
            cells = table[name].to_numpy(float if numeric else object, copy=True)
            if self.kind == "unit":
                cells[late] = cells[late] * self.factor + self.offset
            elif self.kind == "swap":
                cells[late] = table[other].to_numpy(cells.dtype)[late]
            elif self.kind == "stuck":
                cells[late] = self._value()
            elif self.kind == "code":
                cells[late & (rng.random(len(table)) < self.share)] = self._value()
            elif self.kind == "noise":
                cells[late] = rng.permutation(cells[late])
            else:
                # The new names say nothing of the old ones, which is the hard case.
                codes, levels = pd.factorize(cells)
                new_names = np.array([f"c{number}" for number in rng.permutation(len(levels))])
                cells[late & (codes >= 0)] = new_names[codes[late & (codes >= 0)]].tolist()
            result[name] = cells
        return result

    def _late(self, count: int) -> np.ndarray:
        return np.arange(count) >= int(self.after * count)

    def _value(self) -> float | str:
        if self.value is not None:
            return self.value
        return -999 if self.kind == "code" else 0

    def _value_text(self) -> str:
        value = self._value()
        return value if isinstance(value, str) else f"{value:g}"

    def _columns(self, rows: Rows, source: Callable[[], Source]) -> list[str]:
        """The column or columns to break, checked against the schema."""
        kinds = {column.name: column.kind for column in rows.schema.columns}
        chosen = [self.column, self.other] if self.kind == "swap" else [self.column]
        named = [name for name in chosen if name is not None]
        for name in named:
            if name not in kinds:
                raise unknown("column to break", name, kinds)
        wanted = "category" if self.kind == "rename" or isinstance(self.value, str) else "number"
        if named and self.kind in ("swap", "noise") and kinds[named[0]] != "date":
            wanted = kinds[named[0]]
        if self.kind == "stuck" and named and kinds[named[0]] == "category":
            wanted = "category"
        if len(named) < len(chosen):
            scores = importance(source())
            ranked = sorted(scores, key=scores.__getitem__, reverse=True)
            free = (name for name in ranked if kinds[name] == wanted and name not in named)
            chosen = [name or next(free, None) for name in chosen]
        columns = [name for name in chosen if name is not None and kinds[name] == wanted]
        if len(set(columns)) < len(chosen):
            needs = f"{len(chosen)} {'column' if len(chosen) == 1 else 'different columns'}"
            raise UnsupportedError(f"The fault '{self.describe()}' needs {needs} of type {wanted}.")
        return columns
