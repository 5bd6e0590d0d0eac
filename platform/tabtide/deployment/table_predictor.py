"""Answer the pieces of one table, learn from its new rows, and record them under one entry."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tabtide.checks.alerts import merge_alerts
from tabtide.deployment import served_rows
from tabtide.deployment.answers import AnswerLayout
from tabtide.deployment.parsing import ParsedTable, parse_table
from tabtide.deployment.settings import Settings
from tabtide.deployment.streams import Streams
from tabtide.deployment.summaries import add_summary, summarise
from tabtide.errors import TabtideError
from tabtide.models.output import Output

PIECE_ROWS = 65_536
"""A table is taken in pieces of about this many rows, which bounds the memory in use."""
DEFAULT_BATCH_SIZE = 512


@dataclass
class RowCounts:
    """What became of a table's rows."""

    new: int = 0
    repeated: int = 0
    """They had been served before, and got the same answer."""
    changed: int = 0
    """Their ids had been served with other cells. They were predicted, and not learnt."""
    set_aside: int = 0
    first_reasons: list[str] = field(default_factory=list)

    @property
    def predicted(self) -> int:
        """How many rows got a prediction."""
        return self.new + self.repeated + self.changed


def piece_rows(batch_size: int | None) -> int:
    """The size of a piece, which is a whole number of batches."""
    return PIECE_ROWS if batch_size is None else -(-PIECE_ROWS // batch_size) * batch_size


class TableDigest:
    """A hash of a table that comes in pieces, by which it is recognised without ids."""

    def __init__(self, settings: Settings) -> None:
        self._has_time = settings["time"] is not None
        self._features = hashlib.sha256()
        self._keys_and_days = hashlib.sha256()

    def update(self, table: ParsedTable) -> None:
        """Add the next piece."""
        self._features.update(np.nan_to_num(table.rows.cells, nan=np.inf).tobytes())
        hashes = table.context
        if self._has_time:
            hashes = hashes + pd.util.hash_array(table.days)
        self._keys_and_days.update(hashes.tobytes())

    @property
    def of_features(self) -> str:
        """The digest of the features alone, which is what format 1 stored."""
        return self._features.hexdigest()

    @property
    def whole(self) -> str:
        """The digest of the features, keys and days."""
        return self.of_features + self._keys_and_days.hexdigest()


class TablePredictor:
    """Predicts one table's pieces in their order, inside a deployment's transaction."""

    def __init__(
        self, streams: Streams, entry: int, batch_size: int | None, set_aside: bool
    ) -> None:
        self.streams = streams
        self.database = streams.database
        self.model = streams.model
        self.entry = entry
        self.set_aside = set_aside
        if batch_size is None and not streams.shared.method.takes_any_size:
            batch_size = DEFAULT_BATCH_SIZE
        self.batch_size = batch_size
        self.counts = RowCounts()
        self.alerts: list[dict[str, Any]] = []
        self.latest_alerts: list[tuple[np.ndarray, dict[str, Any]]] = []
        """The alerts of the latest piece, each with the positions of its rows."""
        self.digest = TableDigest(streams.settings)
        self._layout: AnswerLayout | None = None

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The predictions for the next piece, on its index."""
        shared = self.streams.shared
        table = parse_table(frame, shared, self.streams.settings, self.set_aside)
        if table.ids is None:
            self.digest.update(table)
        result = shared.table(self.answer(table), frame.index[table.positions], {})
        if self.set_aside:
            result = _with_empty_rows(result, table.positions, frame.index)
        reasons = [{"position": at, **reason} for at, reason in table.set_aside.items()]
        self.counts.set_aside += len(reasons)
        self.counts.first_reasons += [f"{r['column']!r}: {r['reason']}" for r in reasons[:1]]
        result.attrs = {**table.attrs, "set_aside": reasons}
        return result

    def answer(self, table: ParsedTable) -> Output:
        """The output for parsed rows, of which only those with new ids are learnt and recorded."""
        if not len(table.rows):
            layout = self._layout or self._probe_layout(table)
            return layout.to_output(np.empty((0, layout.width)))
        self.latest_alerts = []
        is_new = self._find_new(table)
        parts = []
        if is_new.any():
            parts.append((np.flatnonzero(is_new), self._serve_new(table.take(is_new))))
        self._layout = self._layout or self._probe_layout(table)
        if not is_new.all():
            parts.append((np.flatnonzero(~is_new), self._serve_again(table.take(~is_new))))
        return self._gather(parts, len(table.rows))

    def check_set_aside(self) -> None:
        """Refuse a table if most of its rows were set aside, since then the table is at fault."""
        if self.counts.set_aside > self.counts.predicted:
            raise TabtideError(
                f"Most of the rows ({self.counts.set_aside:,}) cannot be used, so nothing was "
                f"learnt. The first has in column {self.counts.first_reasons[0]}"
            )

    def _find_new(self, table: ParsedTable) -> np.ndarray:
        if table.ids is None:
            return np.ones(len(table.rows), dtype=bool)
        ids = pd.Index(table.ids, dtype=object)
        known = served_rows.find_served(self.database, table.ids)
        return ~(ids.duplicated() | ids.isin(list(known)))

    def _serve_new(self, table: ParsedTable) -> Output:
        count, target = len(table.rows), self.streams.shared.target
        serials = None
        if table.ids is not None:
            serials = served_rows.next_serial(self.database) + np.arange(count)
        batches, alerts = self.streams.step(
            table.rows, table.keys, serials, self.batch_size or count, self.entry
        )
        self._layout = self._layout or AnswerLayout.of(target, batches[0][1])
        output = self._gather(batches, count)

        self.latest_alerts = [(table.positions[positions], alert) for positions, alert in alerts]
        self.alerts = merge_alerts([*self.alerts, *(alert for _, alert in alerts)])
        for key, day, summary in summarise(target, self.streams.drift, table, output, alerts):
            add_summary(self.database, self.entry, key, day, summary)
        if serials is not None:
            unadapted = self.model.output(self.model.imputer("native").fill(table.rows))
            answers = self._layout.to_matrix(output)
            served_rows.record_served(
                self.database, self.entry, table, serials, answers, unadapted.predictions
            )
        self.database.grow_entry(self.entry, count, self._layout._asdict())
        self.counts.new += count
        return output

    def _serve_again(self, table: ParsedTable) -> Output:
        """Repeat the answers for rows that were served, or predict anew those that have changed."""
        assert table.ids is not None
        known = served_rows.find_served(self.database, table.ids)
        records = [known[name] for name in table.ids]
        is_same = served_rows.row_digests(table) == [record.digest for record in records]
        positions_of_entry = defaultdict(list)
        for position in np.flatnonzero(is_same).tolist():
            positions_of_entry[records[position].entry].append(position)

        parts = []
        for entry, repeated in positions_of_entry.items():
            layout = AnswerLayout(**self.database.layout(entry))
            stored = layout.from_blobs([records[position].answer for position in repeated])
            parts.append((np.array(repeated), stored))
        changed = np.flatnonzero(~is_same)
        for positions, output in self.streams.infer(table.rows[changed], table.keys[changed]):
            self.alerts = merge_alerts([*self.alerts, *output.alerts])
            parts.append((changed[positions], output))
        self.counts.repeated += int(is_same.sum())
        self.counts.changed += len(changed)
        return self._gather(parts, len(table.rows))

    def _gather(self, parts: list[tuple[np.ndarray, Output]], count: int) -> Output:
        """One output for all rows, from outputs for the rows at given positions."""
        assert self._layout is not None
        matrix = np.empty((count, self._layout.width))
        for positions, output in parts:
            matrix[positions] = self._layout.to_matrix(output)
        return self._layout.to_output(matrix)

    def _probe_layout(self, table: ParsedTable) -> AnswerLayout:
        """The columns that a new row would get."""
        shared = self.streams.shared
        return AnswerLayout.of(shared.target, shared.infer(table.rows[:1]))


def _with_empty_rows(result: pd.DataFrame, positions: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """Put the results at their positions, with empty cells for the rows that were set aside."""
    nullable = {"i": "Int64", "b": "boolean"}
    types = {name: nullable.get(dtype.kind, dtype) for name, dtype in result.dtypes.items()}
    return result.astype(types).set_axis(positions).reindex(range(len(index))).set_axis(index)
