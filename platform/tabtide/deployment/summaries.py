"""Sums over the rows of each key and day, from which the history is made. They hold no row."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabtide.checks.drift import ColumnDrift
from tabtide.data.target import Target
from tabtide.deployment.database import Database
from tabtide.deployment.parsing import ParsedTable
from tabtide.deployment.streams import positions_by_value
from tabtide.models.output import Output, widen
from tabtide.storage import serialisation

AlertKey = tuple[str, str, str]
"""An alert's column, kind and action."""


@dataclass
class Summary:
    """What is known of some served rows without their labels. Summaries add up."""

    rows: int
    predictions: np.ndarray
    """As `prediction_totals` gives them."""
    drift: np.ndarray
    """As `ColumnDrift.totals` gives them."""
    alerts: Counter[AlertKey]
    """For each alert, the number of rows in the batches that raised it."""

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.rows + other.rows,
            add_totals(self.predictions, other.predictions),
            self.drift + other.drift,
            self.alerts + other.alerts,
        )

    def pack(self) -> bytes:
        """The summary as bytes."""
        return zlib.compress(serialisation.pack(vars(self) | {"alerts": dict(self.alerts)}), 1)

    @classmethod
    def unpack(cls, content: bytes) -> Self:
        """The inverse of `pack`."""
        fields = serialisation.unpack(zlib.decompress(content))
        return cls(**fields | {"alerts": Counter(fields["alerts"])})


def prediction_totals(target: Target, output: Output) -> np.ndarray:
    """Sums over rows of what was predicted.

    For K classes the shape is (3, K): the expected number of right predictions of each class, its
    expected number of rows, and the number of its predictions. The expectations are under the
    served probabilities. For a regression it is (3, 1): the number of rows, and the sums of the
    predictions and of their squares, in the target's units.
    """
    if not target.classes:
        values = target.decode(output.predictions)
        return np.array([[len(values)], [values.sum()], [(values**2).sum()]])
    decisions, classes = output.predictions, output.scores.shape[1]
    confidence = output.scores[np.arange(len(decisions)), decisions]
    hits = np.bincount(decisions, confidence, classes)
    return np.stack([hits, output.scores.sum(axis=0), np.bincount(decisions, minlength=classes)])


def add_totals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Add two `prediction_totals`, of which the later may have more classes."""
    width = max(first.shape[-1], second.shape[-1])
    return widen(first, width) + widen(second, width)


def summarise(
    target: Target,
    drift: ColumnDrift,
    table: ParsedTable,
    output: Output,
    alerts: Sequence[tuple[np.ndarray, dict[str, Any]]],
) -> Iterator[tuple[str, str, Summary]]:
    """Summarise new rows by key and day. Each alert comes with the positions of its batch."""
    alerted: dict[AlertKey, np.ndarray] = {}
    for positions, alert in alerts:
        name = (alert["column"], alert["kind"], alert["action"])
        alerted.setdefault(name, np.zeros(len(table.rows), dtype=bool))[positions] = True
    for name in table.attrs["absent"]:
        alerted[name, "absent", "reported"] = np.ones(len(table.rows), dtype=bool)

    rows = table.rows.bare()
    for key, of_key in positions_by_value(table.keys).items():
        for day, of_day in positions_by_value(table.days[of_key]).items():
            positions = of_key[of_day]
            counts = {name: int(mask[positions].sum()) for name, mask in alerted.items()}
            summary = Summary(
                rows=len(positions),
                predictions=prediction_totals(target, output.take(positions)),
                drift=drift.totals(rows[positions]),
                alerts=+Counter(counts),
            )
            yield key, day, summary


def add_summary(database: Database, entry: int, key: str, day: str, summary: Summary) -> None:
    """Add a summary to what the entry already has for that key and day."""
    query = "SELECT totals FROM summaries WHERE key = ? AND day = ? AND entry = ?"
    if earlier := database.value(query, key, day, entry):
        summary = Summary.unpack(earlier) + summary
    record = (key, day, entry, summary.rows, summary.pack())
    database.execute("REPLACE INTO summaries VALUES (?, ?, ?, ?, ?)", record)
