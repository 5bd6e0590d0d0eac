"""What a user says of a table's columns, and what they are told of the absent ones."""

import logging
from collections.abc import Collection, Mapping
from itertools import islice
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
            if name not in schema.names:
                raise unknown("column of the model:", name, schema.names)
        if both := set(self.rename.values()) & set(self.absent):
            raise TabtideError(f"{listing(sorted(both))} cannot be both renamed and absent.")
        self._cleared: set[tuple[Any, ...]] = set()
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
        if not (absent := rows.absent_columns):
            return {"absent": [], "expected_cost": {}}
        if (headers := tuple(frame.columns.tolist())) not in self._cleared:
            self._refuse_lookalikes(frame, absent)
            if len(frame) >= renames.MIN_CELLS:
                self._cleared.add(headers)
        if (key := tuple(absent)) not in self._costs:
            mask = pd.Index(self.schema.names).isin(absent)
            summary = self.summaries.get(absence_cost.KEY)
            self._costs[key] = absence_cost.expected(summary, self.target, mask) if summary else {}
            log.warning(
                "Absent: %s (%d of the model's %d columns). %s",
                *(listing(absent, most=50), len(absent), len(mask), _worded(self._costs[key])),
            )
        return {"absent": absent, "expected_cost": dict(self._costs[key])}

    def _refuse_lookalikes(self, frame: pd.DataFrame, absent: list[str]) -> None:
        used = set(self.schema.match(frame.columns).values())
        known = {name.strip().casefold() for name in (self.target.name, *self.schema.left_out)}
        doubtful = [
            c for c in self.schema.columns if c.name in absent and c.name not in self.absent
        ]
        unknown_columns = (
            renames.UnknownColumn(str(header), cells, self.summaries.get(renames.KEY, {}))
            for header, cells in frame.items()
            if header not in used and str(header).strip().casefold() not in known
        )
        best = ((s.header, s.likeliest(doubtful)) for s in unknown_columns)
        if pairs := list(islice((pair for pair in best if pair[1]), MAX_NAMED)):
            (header, name), *others = pairs
            more = "".join(f" {theirs!r} looks like {ours!r}." for theirs, ours in others)
            raise TabtideError(
                f"The model's column {name!r} is absent, and {header!r} looks like it under "
                f"another name. If it is, pass rename={{{header!r}: {name!r}}} (--rename "
                f"{f'{header}={name}'!r}); if not, absent=[{name!r}] (--absent {name!r}).{more}"
            )


def _worded(expected: dict[str, float]) -> str:
    if not expected:
        return "The cost is unknown: the model has no measurement on validation rows."
    if "rmse" in expected:
        size = f"{expected['rmse']:.3g} more RMSE ({expected['nrmse']:.1%} of the target's range)"
    else:
        points = [100 * expected[metric] for metric in ("accuracy", "balanced_accuracy")]
        size = "{:.1f} points of accuracy and {:.1f} of balanced accuracy".format(*points)
    return f"Expected cost, with no fill or adaptation: about {size}."
