"""The kinds of table that estimators are fitted on, and the conversion of a DataFrame to each."""

import sys
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy
from pydantic import BaseModel

from tabtide.models.wrapped.dtypes import arrow_type_from_text, arrow_type_to_text

Kind = Literal["pandas", "polars", "arrow", "matrix", "objects", "sparse", "records", "series"]


class Container(BaseModel):
    """How an estimator takes its table."""

    kind: Kind
    arrow_types: dict[str, str] = {}
    """For Polars and Arrow: the type of each column, which pandas does not preserve."""
    nan_columns: list[str] = []
    """For Polars and Arrow: the columns in which an empty number is NaN, and not null."""

    @classmethod
    def like(cls, table: Any) -> Self:
        """Describe the container of a user's table."""
        container = cls(kind=_kind_of(table))
        if container.kind in ("polars", "arrow"):
            table = pa.table(table)
            for name, cells in zip(table.column_names, table.columns, strict=True):
                if not pa.types.is_dictionary(cells.type):
                    container.arrow_types[name] = arrow_type_to_text(cells.type)
                if pa.types.is_floating(cells.type) and pc.any(pc.is_nan(cells)).as_py():
                    container.nan_columns.append(name)
        return container

    def convert(self, frame: pd.DataFrame) -> Any:
        """Put a DataFrame's cells into this container."""
        match self.kind:
            case "polars":
                return self._to_polars(frame)
            case "arrow":
                return self._to_arrow(frame)
            case "matrix":
                return frame.to_numpy()
            case "objects":
                return frame.to_numpy(dtype=object)
            case "sparse":
                # XGBoost takes the cells that a sparse matrix omits as empty, not as zero.
                return scipy.sparse.csr_matrix(frame.to_numpy())
            case "records":
                return frame.to_dict("records")
            case "series":
                return frame.squeeze(axis="columns")
        return frame

    def _to_arrow(self, frame: pd.DataFrame) -> pa.Table:
        arrays = {}
        for label, cells in frame.items():
            name = str(label)
            array = pa.array(cells, from_pandas=name not in self.nan_columns)
            if name in self.arrow_types:
                array = _cast_if_exact(array, arrow_type_from_text(self.arrow_types[name]))
            arrays[name] = array
        return pa.table(arrays)

    def _to_polars(self, frame: pd.DataFrame) -> Any:
        import polars

        enums: dict[Any, Any] = {}
        for label, dtype in frame.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
                enums[str(label)] = polars.Enum(dtype.categories.tolist())
        return polars.DataFrame(self._to_arrow(frame)).cast(enums)


def candidates(table: Any, has_names: bool) -> list[Container]:
    """The containers to try on an estimator, from the likeliest down.

    Args:
        table: The validation rows as the user gave them, which may be in another container than
            the estimator was fitted on.
        has_names: Whether the estimator is expected to take its columns by name.
    """
    given = Container.like(table)
    named = [Container(kind="pandas")]
    if "polars" in sys.modules:
        named.append(Container(kind="polars"))
    if given.kind in ("polars", "arrow"):
        named.insert(0, given)
    unnamed = [Container(kind="matrix"), Container(kind="objects")]
    if given.kind in ("objects", "sparse", "series"):
        unnamed.insert(0, given)
    likeliest = named + unnamed if has_names else unnamed + named
    return [*likeliest, Container(kind="records"), Container(kind="series")]


def _kind_of(table: Any) -> Kind:
    if isinstance(table, pa.Table):
        return "arrow"
    if type(table).__module__.startswith("polars"):
        return "polars"
    if scipy.sparse.issparse(table):
        return "sparse"
    if isinstance(table, pd.Series):
        return "series"
    if isinstance(table, np.ndarray) and not table.dtype.names:
        return "objects" if table.dtype == object else "matrix"
    return "pandas"


def _cast_if_exact(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    try:
        return array.cast(arrow_type)
    except pa.ArrowException:
        return array
