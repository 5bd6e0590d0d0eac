"""Answer many small requests with one batch and one commit, as a server needs it."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabtide.data.files.origin import FILE, CellError
from tabtide.deployment.database import Database, today
from tabtide.deployment.deployment import Deployment
from tabtide.deployment.parsing import ParsedTable, parse_table
from tabtide.deployment.served_rows import delete_old_features
from tabtide.deployment.settings import Settings
from tabtide.deployment.streams import Streams, StreamWork
from tabtide.deployment.table_predictor import TablePredictor
from tabtide.errors import TabtideError
from tabtide.models.model import Model
from tabtide.models.output import Output

MAX_JOURNAL_BATCHES = 200
"""A stream's snapshot is written after this many batches, which bounds the time to recover."""
RESPONSE_DAYS = 7
"""For how long the response to a request with an idempotency key is kept."""

Record = dict[str, Any]
Answer = list[Record] | Exception


@dataclass
class PredictRequest:
    """One or more records to predict, and the client's key for retries, if it gave one."""

    records: list[Record]
    idempotency_key: str | None = None

    @property
    def digest(self) -> str:
        """A hash of the records."""
        return hashlib.sha256(json.dumps(self.records, sort_keys=True).encode()).hexdigest()[:32]


class JournalledStreams(Streams):
    """Streams that commit each batch's rows, and only now and then their large snapshots.

    Snapshots grow large with ids or labels, which is also when a state may keep rows.
    """

    def run(self, work: Sequence[StreamWork], entry: int) -> list[list[Output]]:
        if self.settings["id"] is None and not self.database.has_entry_of_kind("labels"):
            return super().run(work, entry)
        outputs = []
        for each in work:
            outputs.append(each.run(self.adapter(each.stream)))
            self.database.write_journal(each.stream, entry, each.pack())
            self.journal_lengths[each.stream] += 1
            if self.journal_lengths[each.stream] >= MAX_JOURNAL_BATCHES:
                self.adapter_to_change(each.stream, entry)
        return outputs


class RequestHandler:
    """Serves requests from a state folder. What it returns has been committed."""

    def __init__(self, model: Model, state: Path, asked: Settings | None = None) -> None:
        self.deployment = Deployment(model, state, asked, JournalledStreams)
        self.database: Database = self.deployment.database
        self.database.use_write_ahead_log(True)
        self.row_counts: Counter[str] = Counter()
        """How many rows were `new`, `repeated` and `changed` since the start."""
        self.alert_counts: Counter[tuple[str, str]] = Counter()
        """By column and kind, the rows of the batches that raised an alert."""

    def predict(self, requests: Sequence[PredictRequest]) -> list[Answer]:
        """Each request's predictions, or the error that it alone has caused."""
        try:
            with self.deployment.transaction() as streams:
                predictor = TablePredictor(streams, self._open_entry(streams), None, False)
                answers = self._answer_all(predictor, requests)
                streams.store()
        except Exception as error:
            if len(requests) == 1 or isinstance(error, OSError):
                return [error] * len(requests)
            # All was rolled back. Halving finds the request that is at fault.
            half = len(requests) // 2
            return self.predict(requests[:half]) + self.predict(requests[half:])
        for outcome in ("new", "repeated", "changed"):
            self.row_counts[outcome] += getattr(predictor.counts, outcome)
        for alert in predictor.alerts:
            self.alert_counts[alert["column"], alert["kind"]] += alert["rows"]
        return answers

    def learn(self, records: list[Record]) -> dict[str, int]:
        """`Deployment.learn`, for records."""
        return self.deployment.learn(_as_frame(records))

    def _open_entry(self, streams: Streams) -> int:
        """The entry for today's requests. Another one starts after any labels or file."""
        (latest,) = self.database.entries(limit=1)
        is_todays = (latest.kind, latest.received) == ("requests", today())
        if is_todays and latest.settings == json.loads(json.dumps(streams.settings)):
            return latest.number
        entry = self.database.add_entry("requests", "", streams.settings)
        self.database.delete_old_snapshots(entry)
        delete_old_features(self.database)
        oldest = date.fromisoformat(today()) - timedelta(days=RESPONSE_DAYS)
        self.database.execute(
            "DELETE FROM responses WHERE entry IN (SELECT number FROM entries WHERE received < ?)",
            (oldest.isoformat(),),
        )
        return entry

    def _answer_all(
        self, predictor: TablePredictor, requests: Sequence[PredictRequest]
    ) -> list[Answer]:
        answers: dict[int, Answer] = {}
        keys_in_batch = set()
        # A field that a request lacks is an absent column, so only alike requests share a table.
        alike: dict[frozenset[str], dict[int, PredictRequest]] = defaultdict(dict)
        for position, request in enumerate(requests):
            key = request.idempotency_key
            if key is None or (key not in keys_in_batch and self._earlier(request) is None):
                keys_in_batch.add(key)
                alike[frozenset().union(*request.records)][position] = request
        for group in alike.values():
            answers |= self._answer_alike(predictor, group)

        for position, request in enumerate(requests):
            if position not in answers:  # a retry, perhaps of a request that was just refused
                earlier = self._earlier(request)
                answers[position] = earlier or self._answer_all(predictor, [request])[0]
        return [answers[position] for position in range(len(requests))]

    def _answer_alike(
        self, predictor: TablePredictor, group: dict[int, PredictRequest]
    ) -> dict[int, Answer]:
        records = [record for request in group.values() for record in request.records]
        owners = np.repeat(list(group), [len(request.records) for request in group.values()])
        streams = predictor.streams
        try:
            table = parse_table(_as_frame(records), streams.shared, streams.settings, False)
        except TabtideError as error:
            if len(group) == 1:
                return dict.fromkeys(group, error)
            # Take the suspects singly, so that each error speaks of its own request alone.
            suspects = owners[error.failed] if isinstance(error, CellError) else owners
            others = dict(group)
            parts = [{at: others.pop(at)} for at in np.unique(suspects).tolist()]
            answers: dict[int, Answer] = {}
            for part in filter(None, [*parts, others]):
                answers |= self._answer_alike(predictor, part)
            return answers

        predictions = _as_records(predictor, table)
        answers, start = {}, 0
        for position, request in group.items():
            answers[position] = predictions[start : start + len(request.records)]
            start += len(request.records)
            if request.idempotency_key is not None:
                response = json.dumps(answers[position])
                stored = (request.idempotency_key, predictor.entry, request.digest, response)
                self.database.execute("INSERT INTO responses VALUES (?, ?, ?, ?)", stored)
        return answers

    def _earlier(self, request: PredictRequest) -> Answer | None:
        """The response that a request with this idempotency key has had, if any."""
        query = "SELECT digest, response FROM responses WHERE key = ?"
        for digest, response in self.database.execute(query, (request.idempotency_key,)).fetchall():
            if digest != request.digest:
                return TabtideError("This Idempotency-Key was used for other records.")
            return json.loads(response)
        return None


def _as_frame(records: list[Record]) -> pd.DataFrame:
    frame = pd.DataFrame(records)
    for name in frame.columns[frame.dtypes == np.float64]:
        # One empty cell makes floats of a column of whole numbers, and so changes long ids.
        if np.nanmax(np.abs(frame[name].to_numpy()), initial=0) >= 2**53:
            frame[name] = np.array([record.get(name) for record in records], dtype=object)
    frame.attrs[FILE] = "the request"
    return frame


def _as_records(predictor: TablePredictor, table: ParsedTable) -> list[Record]:
    """Predict parsed rows. A value that is not finite, as of an open interval, becomes None."""
    output = predictor.answer(table)
    columns = {}
    for name, cells in output.frame(predictor.streams.shared.target).items():
        values = cells.to_numpy()
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            values = np.where(np.isfinite(values), values.astype(object), np.array(None))
        columns[name] = values.tolist()
    if table.attrs["absent"]:
        columns["absent"] = [table.attrs["absent"]] * len(table.rows)
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for positions, alert in predictor.latest_alerts:
        brief = {name: alert[name] for name in ("column", "kind", "action", "seen")}
        for position in positions:
            records[position].setdefault("alerts", []).append(brief)
    return records
