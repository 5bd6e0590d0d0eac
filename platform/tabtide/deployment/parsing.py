"""Parse each row's features, id, key and day, and set bad rows aside if that is asked for."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tabtide.adapter import Adapter
from tabtide.data.columns import Date, scalar
from tabtide.data.dates import dates
from tabtide.data.files.origin import CellError, quote, refusal
from tabtide.data.headers import find_header, match_headers
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.type_inference import refuse_nested
from tabtide.deployment.database import NO_DATE, SHARED, today
from tabtide.deployment.settings import COLUMNS, Settings
from tabtide.models.wrapped.scores import ScoreColumns

_WHOLE_NUMBER_AS_FLOAT = re.compile(r"\d+\.0")


@dataclass
class ParsedTable:
    """The usable rows of a table. Each array has one value for each of them."""

    rows: Rows
    attrs: dict[str, Any]
    """Which columns are absent, as `Adapter.encode` tells."""
    ids: np.ndarray | None
    keys: np.ndarray
    days: np.ndarray
    """YYYY-MM-DD: the row's own date, or else the date on which it came."""
    context: np.ndarray
    """A hash of what decides a row's answer besides its encoded cells."""
    positions: np.ndarray
    """Where the rows stand in the table."""
    set_aside: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By position, the `column` and the `reason` for each row that cannot be used."""

    def take(self, chosen: np.ndarray) -> "ParsedTable":
        """The rows that a boolean mask chooses."""
        if chosen.all():
            return self
        ids = None if self.ids is None else self.ids[chosen]
        others = (values[chosen] for values in (self.keys, self.days, self.context, self.positions))
        return ParsedTable(self.rows[chosen], self.attrs, ids, *others)


def parse_table(
    frame: pd.DataFrame, adapter: Adapter, settings: Settings, set_aside: bool
) -> ParsedTable:
    """Parse a table. A bad cell raises `CellError`, unless its row is to be set aside."""
    positions = np.arange(len(frame))
    bad_rows: dict[int, dict[str, Any]] = {}
    while True:
        try:
            parsed = _parse(frame, adapter, settings, positions)
        except CellError as error:
            if not set_aside:
                raise
            cells = _cells_of_error(frame, error, adapter)[error.failed].tolist()
            for position, cell in zip(positions[error.failed].tolist(), cells, strict=True):
                reason = f"{quote(cell)} {error.problem}"
                bad_rows[position] = {"column": str(error.column), "reason": reason}
            frame, positions = frame[~error.failed], positions[~error.failed]
        else:
            parsed.set_aside = dict(sorted(bad_rows.items()))
            return parsed


def column(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """The cells of a column that the user has named. A named index serves too."""
    if name in frame.index.names and name not in frame.columns:
        return pd.Series(frame.index.get_level_values(name), frame.index, name=name)
    return frame[find_header(frame, name, f"{role} column")]


def parse_ids(cells: pd.Series) -> np.ndarray:
    """Ids as text, which every row must have."""
    ids = as_identifiers(cells)
    if (ids == "").any():
        raise refusal(cells, ids == "", "is empty, and every row needs an id.")
    return ids


def parse_keys(frame: pd.DataFrame, name: str | None) -> np.ndarray:
    """Each row's key as text. A row with none belongs to the shared stream."""
    if name is None:
        return np.full(len(frame), SHARED, dtype=object)
    return as_identifiers(column(frame, name, "key"))


def as_identifiers(cells: pd.Series) -> np.ndarray:
    """Cells as text in which 17, 17.0, "17" and "17.0" are the same. "017" is different."""
    try:
        codes, distinct = cells.array.factorize(use_na_sentinel=False)
    except TypeError:
        refuse_nested(cells)
        raise
    return np.array([identifier(value) for value in distinct.tolist()], dtype=object)[codes]


def identifier(cell: Any) -> str:
    """`as_identifiers`, for one cell."""
    value = scalar(cell)
    text = "" if value is None else str(value).strip()
    return text.removesuffix(".0") if _WHOLE_NUMBER_AS_FLOAT.fullmatch(text) else text


def encode_features(
    frame: pd.DataFrame, adapter: Adapter, settings: Settings
) -> tuple[Rows, dict[str, Any]]:
    """`Adapter.encode`, which must not take the id, time or key for a renamed feature."""
    features = [*adapter.model.schema.names, *settings["rename"]]
    named = [settings[role] for role in COLUMNS if settings[role] is not None]
    if named and not set(adapter.model.schema.names) <= set(frame.columns):
        headers = frame.columns.tolist()
        used = match_headers(features, headers).values()
        unused = [header for header in match_headers(named, headers).values() if header not in used]
        frame = frame.drop(columns=unused)
    return adapter.encode(frame)


def _parse(
    frame: pd.DataFrame, adapter: Adapter, settings: Settings, positions: np.ndarray
) -> ParsedTable:
    ids = None if settings["id"] is None else parse_ids(column(frame, settings["id"], "id"))
    keys = parse_keys(frame, settings["by"])
    days = _parse_days(frame, settings["time"], adapter.model.schema)
    rows, attrs = encode_features(frame, adapter, settings)
    if isinstance(adapter.model.backbone, ScoreColumns):
        adapter.model.backbone.check_cells(rows)
    context = pd.util.hash_array(keys)
    if adapter.model.backbone.reads_frame:
        context += _hash_unknown_levels(rows)
    return ParsedTable(rows, attrs, ids, keys, days, context, positions)


def _hash_unknown_levels(rows: Rows) -> np.ndarray:
    """Hash the cells with no code, such as free text, which a wrapped estimator still reads."""
    assert rows.frame is not None
    hashes = np.zeros(len(rows), dtype=np.uint64)
    headers = rows.schema.match(rows.frame.columns)
    for each, start in zip(rows.schema.columns, rows.schema.starts, strict=True):
        unknown = np.isnan(rows.cells[:, start])
        if each.kind == "category" and each.name in headers and unknown.any():
            texts = as_identifiers(rows.frame[headers[each.name]][unknown])
            hashes[unknown] += pd.util.hash_array(f"{start} " + texts)
    return hashes


def _parse_days(frame: pd.DataFrame, name: str | None, schema: Schema) -> np.ndarray:
    if name is None or not len(frame):
        return np.full(len(frame), today(), dtype=object)
    order_of = {each.name: each.order for each in schema.columns if isinstance(each, Date)}
    moments = dates(column(frame, name, "time"), order_of.get(name))
    days = np.datetime_as_string(moments, unit="D").astype(object)
    days[np.isnat(moments)] = NO_DATE
    return days


def _cells_of_error(frame: pd.DataFrame, error: CellError, adapter: Adapter) -> pd.Series:
    """The column that an error names, which may be under the name that `rename` gave it."""
    renamed = adapter.absence_check.table(frame)
    return column(renamed if error.column in renamed.columns else frame, error.column, "bad")
