"""The schema: which columns a model reads, and as what. It is fitted on source rows alone."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Column, Date, Feature, Number
from tabtide.data.dense import DenseLayout
from tabtide.data.encoder import Encoder
from tabtide.data.files.cells import check_width
from tabtide.data.files.origin import name_of
from tabtide.data.files.reading import as_frame
from tabtide.data.headers import check_headers, find_header
from tabtide.data.type_inference import Kind, infer_kind, nested, why_useless
from tabtide.errors import TabtideError, unknown

MAX_LEVELS = 500_000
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
        check_width(len(frame.columns))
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

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.columns, self.left_out, self.order)

    def table(self, table: Any) -> pd.DataFrame:
        """Take any kind of table, or a path, as a DataFrame for this schema."""
        return as_frame(table, text=self.worded)

    def cells(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
        """A table's features, and the mask of its absent columns, as `Rows` holds them."""
        return self._encoder(frame)

    def match(self, headers: pd.Index) -> dict[str, Any]:
        """Find the header of each column: by its exact name, else ignoring case and spaces."""
        return self._encoder.plan(headers).found
