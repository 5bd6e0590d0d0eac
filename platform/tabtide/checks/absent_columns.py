"""Applies a user's `rename` and `absent` to tables, and reports the columns that are absent."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from tabtide.arguments import names
from tabtide.checks import absence_cost, renames
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.target import Target
from tabtide.errors import TabtideError, listing, unknown

log = logging.getLogger(__name__)

MAX_NAMED = 10


class AbsenceCheck:
    """Applies `rename` and `absent` to tables, and reports each set of absent columns once."""

    def __init__(
        self,
        schema: Schema,
        target: Target,
        summaries: Mapping[str, Any],
        rename: Mapping[str, str] | None = None,
        absent: Collection[str] = (),
    ) -> None:
        self.schema, self.target, self.summaries = schema, target, summaries
        self.rename = {str(header): str(name) for header, name in (rename or {}).items()}
        self.absent = sorted(map(str, names(absent)))
        for name in (*self.rename.values(), *self.absent):
            if name not in schema.names and name not in schema.left_out:
                raise unknown("column of the model:", name, schema.names)
        both = set(self.rename.values()) & set(self.absent)
        if both:
            raise TabtideError(f"{listing(sorted(both))} cannot be both renamed and absent.")
        self._headers_without_renames: set[tuple[Any, ...]] = set()
        self._costs: dict[tuple[str, ...], dict[str, float]] = {}

    def table(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The table under the model's names, without the columns that are said to be absent."""
        if self.rename:
            frame = frame.rename(columns=lambda header: self.rename.get(str(header), header))
        if self.absent:
            headers = self.schema.match(frame.columns)
            frame = frame.drop(columns=[headers[name] for name in self.absent if name in headers])
        return frame

    def review(self, frame: pd.DataFrame, rows: Rows) -> dict[Any, Any]:
        """Refuse a likely rename, warn of absent columns, and return the result's `attrs`."""
        absent = rows.absent_columns
        if not absent:
            return {"absent": [], "expected_cost": {}}
        headers = tuple(frame.columns.tolist())
        if headers not in self._headers_without_renames:
            self._refuse_likely_renames(frame, absent)
            if len(frame) >= renames.MIN_CELLS:
                self._headers_without_renames.add(headers)
        key = tuple(absent)
        if key not in self._costs:
            self._costs[key] = self._report(absent)
        return {"absent": absent, "expected_cost": dict(self._costs[key])}

    def _report(self, absent: list[str]) -> dict[str, float]:
        """Warn of the absent columns, and return their expected cost."""
        mask = pd.Index(self.schema.names).isin(absent)
        summary = self.summaries.get(absence_cost.KEY)
        cost = absence_cost.expected(summary, self.target, mask) if summary else {}
        if cost:
            size = absence_cost.describe_cost(cost)
            sentence = f"Expected cost, with no fill or adaptation: about {size}."
        else:
            sentence = "The cost is unknown: the model has no measurement on validation rows."
        message = "Absent: %s (%d of the model's %d columns). %s"
        log.warning(message, listing(absent, most=50), len(absent), len(mask), sentence)
        return cost

    def _refuse_likely_renames(self, frame: pd.DataFrame, absent: list[str]) -> None:
        pairs = self._likely_renames(frame, absent)
        if not pairs:
            return
        header, name = pairs[0]
        more = "".join(f" {theirs!r} looks like {ours!r}." for theirs, ours in pairs[1:])
        option = f"{header}={name}"
        raise TabtideError(
            f"The model's column {name!r} is absent, and {header!r} looks like it under "
            f"another name. If it is, pass rename={{{header!r}: {name!r}}} (--rename "
            f"{option!r}); if not, absent=[{name!r}] (--absent {name!r}).{more}"
        )

    def _likely_renames(self, frame: pd.DataFrame, absent: list[str]) -> list[tuple[str, str]]:
        """Pairs of an unknown header and the absent column that it looks like."""
        used = set(self.schema.match(frame.columns).values())
        known = {name.strip().casefold() for name in (self.target.name, *self.schema.left_out)}
        undeclared = set(absent) - set(self.absent)
        columns = [column for column in self.schema.columns if column.name in undeclared]
        quantiles = self.summaries.get(renames.KEY, {})
        pairs = []
        for header, cells in frame.items():
            if header in used or str(header).strip().casefold() in known:
                continue
            name = renames.UnknownColumn(str(header), cells, quantiles).likeliest(columns)
            if name is not None:
                pairs.append((str(header), name))
            if len(pairs) == MAX_NAMED:
                break
        return pairs
