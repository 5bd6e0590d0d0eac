"""The adapters of a deployment: a shared one, and one for each key that has enough rows.

The shared stream answers the keys that are still small, and also learns from a sample of all other
rows. A key's own stream starts as a copy of it, and then learns from that key's rows alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabtide.adapter import Adapter
from tabtide.checks.alerts import Alert
from tabtide.checks.drift import ColumnDrift
from tabtide.data.rows import Rows
from tabtide.deployment.database import SHARED, Database
from tabtide.deployment.settings import Settings, key_feature, stream_adapter
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.storage import serialisation

OWN_STREAM_ROWS = 200
"""A key gets its own stream once it has had this many rows."""
SHARED_SAMPLE_ROWS = 2048
"""How many of the large keys' rows, from each piece of a table, the shared stream learns from."""
MAX_IN_MEMORY = 64


class StreamWork(NamedTuple):
    """The rows of one piece of a table that go through one stream, in their order."""

    stream: str
    rows: Rows
    serials: np.ndarray | None
    batch_size: int

    def run(self, adapter: Adapter) -> list[Output]:
        """Predict the rows and learn from them, and return each batch's output."""
        outputs = []
        for number, batch in enumerate(self.rows.batches(self.batch_size)):
            start = number * self.batch_size
            serials = None if self.serials is None else self.serials[start : start + len(batch)]
            outputs.append(adapter.advance(batch, serials))
        return outputs

    def pack(self) -> bytes:
        """The work as bytes for the journal, without the user's own cells."""
        fields = (self.rows.cells, self.rows.absent, self.serials, self.batch_size)
        return serialisation.pack(fields)


def restore_stream(adapter: Adapter, database: Database, stream: str) -> int:
    """Bring an adapter to a stream's latest state. Returns how many batches it had to replay."""
    adapter.restore(database.snapshot(stream))
    journal = database.journal(stream)
    for content in journal:
        cells, absent, serials, batch_size = serialisation.unpack(content)
        rows = Rows(adapter.model.schema, cells, absent)
        StreamWork(stream, rows, serials, batch_size).run(adapter)
    return len(journal)


class Streams:
    """Loads adapters from their snapshots, keeps the latest used in memory, and stores them."""

    def __init__(self, model: Model, settings: Settings, database: Database) -> None:
        self.model = model
        self.settings = settings
        self.database = database
        self.journal_lengths: dict[str, int] = {}
        self.shared = self._load(SHARED)
        self.drift = ColumnDrift(model.schema, model.summaries)
        self._keyed: dict[str, Adapter] = {}
        self._changed_in: dict[str, int] = {}
        """For each stream that is ahead of its snapshot, the entry that has changed it."""

    def adapter(self, stream: str) -> Adapter:
        """The adapter of a stream that exists."""
        if stream == SHARED:
            return self.shared
        adapter = self._keyed.pop(stream, None) or self._load(stream)
        adapter.pipeline.set_new_classes(self.shared.pipeline.new_classes)
        if len(self._keyed) >= MAX_IN_MEMORY:
            least_recent = next(iter(self._keyed))
            self._store(least_recent)
            del self._keyed[least_recent]
        self._keyed[stream] = adapter
        return adapter

    def adapter_to_change(self, stream: str, entry: int) -> Adapter:
        """`adapter`, for a caller that makes it learn as part of an entry."""
        adapter = self.adapter(stream)
        self._changed_in[stream] = entry
        return adapter

    def route(self, keys: np.ndarray, entry: int | None = None) -> dict[str, np.ndarray]:
        """The positions of the rows that each stream answers.

        With an `entry`, the rows are new, and a key that they make large gets its own stream.
        """
        positions_of = {}
        answered_by_shared = np.ones(len(keys), dtype=bool)
        starting_point = None
        for key, positions in positions_by_value(keys).items():
            if key == SHARED:
                continue
            if key not in self._keyed and not self.database.has_stream(key):
                if entry is None or self._rows_of(key) + len(positions) < OWN_STREAM_ROWS:
                    continue
                starting_point = starting_point or self.shared.snapshot()
                self.database.write_snapshot(key, entry, starting_point)
            positions_of[key] = positions
            answered_by_shared[positions] = False
        positions_of[SHARED] = np.flatnonzero(answered_by_shared)
        return positions_of

    def step(
        self, rows: Rows, keys: np.ndarray, serials: np.ndarray | None, batch_size: int, entry: int
    ) -> tuple[list[tuple[np.ndarray, Output]], list[tuple[np.ndarray, Alert]]]:
        """Predict new rows and learn from them. Returns outputs and alerts with their positions."""
        answered = self.route(keys, entry)
        learnt = answered | {SHARED: _with_sample(answered[SHARED], len(rows))}
        work = []
        for stream, positions in learnt.items():
            own_rows = rows if len(positions) == len(rows) else rows[positions]
            own_serials = None if serials is None else serials[positions]
            work.append(StreamWork(stream, own_rows, own_serials, batch_size))

        batches, alerts = [], []
        for stream, outputs in zip(learnt, self.run(work, entry), strict=True):
            is_answered = np.zeros(len(rows), dtype=bool)
            is_answered[answered[stream]] = True
            for number, output in enumerate(outputs):
                positions = learnt[stream][number * batch_size : (number + 1) * batch_size]
                wanted = is_answered[positions]
                if wanted.any():
                    batches.append((positions[wanted], output.take(wanted)))
                alerts += self._alerts_of_batch(output, positions, wanted)
        return batches, alerts

    def _alerts_of_batch(
        self, output: Output, positions: np.ndarray, is_answered: np.ndarray
    ) -> list[tuple[np.ndarray, Alert]]:
        """A batch's alerts, for the rows that its stream answered and did not only learn from.

        Only the shared stream can see a fault in the key itself, so it reports that for all rows.
        """
        alerts = []
        for alert in output.alerts:
            parts: list[tuple[np.ndarray, Alert]] = [(is_answered, {})]
            if alert["column"] == key_feature(self.model, self.settings):
                parts.append((~is_answered, {"action": "reported", "expected_cost": {}}))
            for chosen, changes in parts:
                if chosen.any():
                    rows = max(round(alert["rows"] * chosen.mean()), 1)
                    alerts.append((positions[chosen], alert | changes | {"rows": rows}))
        return alerts

    def run(self, work: Sequence[StreamWork], entry: int) -> list[list[Output]]:
        """Do each stream's work. No stream depends on another, so a cluster does all at once."""
        return [each.run(self.adapter_to_change(each.stream, entry)) for each in work]

    def infer(self, rows: Rows, keys: np.ndarray) -> list[tuple[np.ndarray, Output]]:
        """Predict rows, and learn nothing. Returns each stream's positions and output."""
        return [
            (positions, self.adapter(stream).infer(rows[positions]))
            for stream, positions in self.route(keys).items()
            if len(positions)
        ]

    def learn(
        self,
        rows: Rows,
        labels: pd.Series,
        keys: np.ndarray,
        serials: np.ndarray | None,
        entry: int,
    ) -> None:
        """Give each key's stream its own labels, and the shared stream all of them."""
        for stream, positions in (self.route(keys) | {SHARED: np.arange(len(rows))}).items():
            own_serials = None if serials is None else serials[positions]
            adapter = self.adapter_to_change(stream, entry)
            adapter.learn_rows(rows[positions], labels.iloc[positions], own_serials)

    def store(self) -> None:
        """Write the snapshot of each stream that has changed."""
        for stream in list(self._changed_in):
            self._store(stream)

    def replace(self, stream: str, entry: int, snapshot: bytes) -> None:
        """Take the state that a stream has reached in another process."""
        self.database.write_snapshot(stream, entry, snapshot)
        self._keyed.pop(stream, None)
        if stream == SHARED:
            self.shared.restore(snapshot)

    def _load(self, stream: str) -> Adapter:
        adapter = stream_adapter(self.model, self.settings, stream == SHARED)
        self.journal_lengths[stream] = restore_stream(adapter, self.database, stream)
        return adapter

    def _store(self, stream: str) -> None:
        if stream in self._changed_in:
            adapter = self.shared if stream == SHARED else self._keyed[stream]
            self.database.write_snapshot(stream, self._changed_in.pop(stream), adapter.snapshot())
            self.journal_lengths[stream] = 0

    def _rows_of(self, key: str) -> int:
        return self.database.value("SELECT total(rows) FROM summaries WHERE key = ?", key)


def positions_by_value(values: np.ndarray) -> dict[str, np.ndarray]:
    """The positions at which each distinct value stands, in order of first occurrence."""
    codes, distinct = pd.factorize(values)
    order = np.argsort(codes, kind="stable")
    ends = np.cumsum(np.bincount(codes))
    return dict(zip(distinct, np.split(order, ends)[:-1], strict=True))


def _with_sample(positions: np.ndarray, count: int) -> np.ndarray:
    """These positions, and an evenly spaced sample of the others below `count`, in order."""
    if len(positions) == count:
        return positions
    others = np.setdiff1d(np.arange(count), positions, assume_unique=True)
    size = min(len(others), SHARED_SAMPLE_ROWS)
    return np.union1d(positions, others[np.arange(size) * len(others) // size])
