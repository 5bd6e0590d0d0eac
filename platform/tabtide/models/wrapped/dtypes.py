"""The dtype of a column, as data that can be saved, and the conversion of cells to it."""

import base64
import datetime
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from tabtide.data.columns import Scalar, fold, scalar

NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
DURATIONS = ("timedelta", "timedelta64")
DATES = ("date", "datetime", "datetime64")
_CONVERSION_ERRORS = (ValueError, TypeError, ArithmeticError, NotImplementedError)


class ColumnType(BaseModel):
    """A pandas dtype, with all that its name leaves out."""

    name: str
    """pandas' name for the dtype, or for the dtype of the values if the column is sparse."""
    content: str
    """What the cells are, in the terms of `pandas.api.types.infer_dtype`."""
    arrow: str | None = None
    """The Arrow type of a column that is backed by Arrow."""
    sparse: bool = False
    sparse_fill: Scalar = None
    categories: list[Scalar] = []
    category_type: "ColumnType | None" = None
    """The type of the categories, if the dtype is categorical."""
    ordered: bool = False

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        """Describe the dtype of a column."""
        dtype = cells.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            category_type = cls.of(pd.Series(dtype.categories, dtype=dtype.categories.dtype))
            return cls(
                name="category",
                content=category_type.content,
                categories=[scalar(category) for category in dtype.categories],
                category_type=category_type,
                ordered=bool(dtype.ordered),
            )
        described = cls(name=str(dtype), content=content_of(cells))
        if isinstance(dtype, pd.ArrowDtype):
            described.arrow = arrow_type_to_text(dtype.pyarrow_dtype)
        elif isinstance(dtype, pd.SparseDtype):
            described.name = str(dtype.subtype)
            described.sparse = True
            described.sparse_fill = scalar(dtype.fill_value)
        elif described.name == "string":
            described.name = f"string[{dtype.storage}]"
        return described

    @cached_property
    def dtype(self) -> Any:
        """The dtype itself."""
        if self.category_type:
            categories = self.category_type.cast(pd.Series(self.categories, dtype=object))
            return pd.CategoricalDtype(pd.Index(categories, dtype=categories.dtype), self.ordered)
        if self.arrow:
            return pd.ArrowDtype(arrow_type_from_text(self.arrow))
        if self.sparse:
            fill = np.nan if self.sparse_fill is None else self.sparse_fill
            return pd.SparseDtype(self.name, fill)
        if self.name == "str":
            return pd.Series(["text"]).dtype  # This is `object` before pandas 3.
        return pd.api.types.pandas_dtype(self.name)

    def describes(self, cells: pd.Series) -> bool:
        """Whether the cells already have this type."""
        if cells.dtype != self.dtype:
            return False
        if self.category_type:
            # Unordered dtypes are equal whatever their order, but their codes differ.
            return bool(cells.dtype.categories.equals(self.dtype.categories))
        return cells.dtype != object or content_of(cells) == self.content

    def cast(self, cells: pd.Series) -> pd.Series:
        """Convert cells to this type. If that would change a value, they keep a wider dtype."""
        if self.describes(cells):
            return cells
        if self.category_type:
            return self._as_categorical(self.category_type.cast(cells))
        if cells.dtype.kind == "O" or self.dtype.kind == "O":
            cells = self._convert_each(cells)
        try:
            converted = cells.astype(self.dtype)
        except _CONVERSION_ERRORS:
            return cells.infer_objects()
        if self.dtype.kind in "iub" and not _same_values(cells, converted):
            return cells.infer_objects()
        return converted

    def _convert_each(self, cells: pd.Series) -> pd.Series:
        values = cells.to_numpy(dtype=object, copy=True)
        convert = _CONVERTERS.get(self.content)
        if convert and content_of(cells) != self.content:
            for row in np.flatnonzero(cells.notna()):
                values[row] = _converted(convert, values[row])
        return pd.Series(values, dtype=object)

    def _as_categorical(self, cells: pd.Series) -> pd.Series:
        """Categories that the dtype lacks are added after its own."""
        categories = self.dtype.categories
        values = pd.Index(cells.to_numpy(dtype=object), dtype=object)
        codes = categories.astype(object).get_indexer(values)
        is_new = (codes < 0) & values.notna()
        if is_new.any():
            new_codes, new = pd.factorize(values[is_new])
            codes[is_new] = len(categories) + new_codes
            new = new.infer_objects()
            categories = categories.append(new) if len(categories) else new
        return pd.Series(pd.Categorical.from_codes(codes, categories, self.ordered))


def content_of(cells: pd.Series) -> str:
    """What the cells of a column are, such as "string", "integer" or "decimal"."""
    if not isinstance(cells.dtype, np.dtype):
        cells = cells.dropna().head(1000).astype(object)
    return pd.api.types.infer_dtype(cells, skipna=True)


def arrow_type_to_text(arrow_type: pa.DataType) -> str:
    """Serialise an Arrow type in Arrow's own format, since its name cannot be parsed."""
    return base64.b64encode(pa.schema([("", arrow_type)]).serialize()).decode()


def arrow_type_from_text(text: str) -> pa.DataType:
    """Read what `arrow_type_to_text` wrote."""
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))[0].type


def _same_values(cells: pd.Series, converted: pd.Series) -> bool:
    known = cells.notna().to_numpy()
    if (known != converted.notna().to_numpy()).any():
        return False
    return bool((cells.to_numpy(object)[known] == converted.to_numpy(object)[known]).all())


def _converted(convert: Callable[[Any], Any], value: Any) -> Any:
    """A value that cannot be converted is left for the estimator to judge."""
    try:
        return convert(value)
    except _CONVERSION_ERRORS:
        return value


def _to_text(value: Any) -> str:
    return str(scalar(value))


def _to_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _to_text(value).encode()


def _to_plain_value(value: Any) -> Scalar:
    return scalar(fold(scalar(value)))


def _to_interval(value: Any) -> pd.Interval:
    """Parse text such as "(35, 45]", which is how `pd.cut`'s bands are written to a file."""
    text = str(value)
    closed = {"(]": "right", "[)": "left", "[]": "both"}.get(text[:1] + text[-1:], "neither")
    left, right = pd.to_numeric(text[1:-1].split(", ")).tolist()
    return pd.Interval(left, right, closed)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": _to_text,
    "bytes": _to_bytes,
    "integer": _to_plain_value,
    "boolean": _to_plain_value,
    "floating": float,
    "decimal": lambda value: Decimal(str(value)),
    "date": lambda value: pd.Timestamp(value).date(),
    "datetime": pd.Timestamp,
    "datetime64": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "timedelta64": pd.Timedelta,
    "time": lambda value: datetime.time.fromisoformat(str(value)),
    "interval": _to_interval,
}
