"""A model in production: it predicts, learns from late labels, keeps a history and can undo."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from tabtide.adapter import Adapter
from tabtide.arguments import checked
from tabtide.data.files.origin import FILE
from tabtide.data.files.reading import as_frame
from tabtide.deployment.database import Database
from tabtide.deployment.history import Period, read_history
from tabtide.deployment.late_labels import LabelCounts, learn_labels
from tabtide.deployment.parsing import parse_table
from tabtide.deployment.served_rows import delete_old_features
from tabtide.deployment.settings import Settings
from tabtide.deployment.state_folder import StateFolder
from tabtide.deployment.streams import Streams
from tabtide.deployment.table_predictor import TableDigest, TablePredictor, piece_rows
from tabtide.errors import TabtideError
from tabtide.methods import DEFAULT_METHOD
from tabtide.models.model import Model
from tabtide.registry import Choice, Count, as_entry

log = logging.getLogger(__name__)

ReadPieces = Callable[[], Iterable[pd.DataFrame]]
"""Goes through a table in pieces, from its start each time that it is called."""
MakeStreams = Callable[[Model, Settings, Database], Streams]


class Deployment:
    """A model and its state folder. `tabtide.deploy` opens one, and describes the settings.

    Each call is one transaction. Threads and processes may share a folder: their calls take turns.
    """

    def __init__(
        self,
        model: Model,
        path: str | PathLike[str],
        asked: Settings | None = None,
        make_streams: MakeStreams = Streams,
    ) -> None:
        self.model = model
        self.path = Path(path).expanduser()
        self._folder = StateFolder(self.path, model, asked or {})
        self.database = self._folder.database
        self._make_streams = make_streams
        self._streams: Streams | None = None
        self._data_version: int | None = None

    def __repr__(self) -> str:
        return f"Deployment({self.model!r} in {str(self.path)!r})"

    # What users call.

    def step(
        self, rows: Any, batch_size: int | None = None, *, set_aside: bool = False
    ) -> pd.DataFrame:
        """Predict a table, learn from its new rows, and record what was served.

        Args:
            rows: A table, or the path of one.
            batch_size: How many rows the method meets at a time. By default `auto` takes all at
                once, and other methods 512.
            set_aside: Give a row with a bad cell an empty prediction, and do not refuse the table.

        Returns:
            What `Adapter.step` returns. Its `attrs` also count the `new`, `repeated` and `changed`
            rows, and list under `set_aside` the `row`, `column` and `reason` of each bad one.
        """
        frame = self._as_frame(rows)
        if batch_size is not None:
            batch_size = checked("batch_size", batch_size, Count)
        pieces = _cut(frame, piece_rows(batch_size))
        name = frame.attrs.get(FILE, "")
        with self.predicting(lambda: pieces, name, batch_size, set_aside) as predictor:
            results = [predictor.predict(piece) for piece in pieces]

        attrs, bad_rows = results[-1].attrs, []
        for piece, result in zip(pieces, results, strict=True):
            for reason in result.attrs["set_aside"]:
                bad_rows.append({"row": piece.index[reason.pop("position")], **reason})
            result.attrs = {}
        counts = {name: getattr(predictor.counts, name) for name in ("new", "repeated", "changed")}
        result = results[0] if len(results) == 1 else pd.concat(results)
        result.attrs = attrs | counts | {"alerts": predictor.alerts, "set_aside": bad_rows}
        return result

    def learn(self, labels: Any) -> dict[str, int]:
        """Learn from a table of labels: the id and the target column, or else whole rows.

        Returns how many were `new`, `corrected`, `repeated` and `learnt`, and how many labels are
        `waiting` for their ids to be served.
        """
        frame = self._as_frame(labels)
        pieces = _cut(frame, piece_rows(None))
        return asdict(self.learn_pieces(lambda: pieces, frame.attrs.get(FILE, "")))

    def history(self, period: Period | None = None, key: Any = None) -> pd.DataFrame:
        """Volume, predictions, alerts, drift and scores, with one row for each period.

        Args:
            period: "batch", "day", "week" or "month". By default it is the batch if there is no
                time column, and otherwise the day or, beyond two months, the month.
            key: Count only the rows with this value in the `by` column.
        """
        return read_history(self.path, period, key, self.model).table

    def report(self) -> Path:
        """Write the history as `report.html` in the state folder, and return its path."""
        from tabtide.deployment.report_page import write_deployment_report

        return write_deployment_report(self.path)

    def undo(self, count: int = 1) -> list[str]:
        """Take back the latest `count` tables of rows or labels, and describe each of them."""
        with self._folder.thread_lock:
            self._streams = None
            return self._folder.undo(checked("count", count, Count))

    def insights(self) -> dict[str, Any]:
        """What the adapter has seen of the target so far. With `by`, that of the shared stream."""
        with self.transaction() as streams:
            return streams.shared.insights()

    def close(self) -> None:
        """Close the database. Nothing is lost without this, since each call has committed."""
        self.database.close()

    # What the command line and the server call too.

    @property
    def columns(self) -> dict[str, str | None]:
        """The names of the `id`, `time` and `by` columns, or None for those that there are not."""
        return self._folder.columns()

    @property
    def verbatim_columns(self) -> list[str]:
        """The columns that must be read from a file as they are written."""
        named = [name for role, name in self.columns.items() if name and role != "time"]
        return [*self.model.schema.worded, *named]

    def create(self) -> None:
        """Make the state folder if there is none. While it is unused, it takes the settings."""
        with self.transaction() as streams:
            if self.database.entries(limit=1)[0].number == 0:
                self.database.replace_settings(0, streams.settings)

    @contextmanager
    def transaction(self) -> Iterator[Streams]:
        """Take the folder's lock, and yield the streams as the latest commit left them."""
        with self._folder.thread_lock:
            try:
                with self._folder.transaction() as adopted:
                    # This number changes whenever another connection commits.
                    version = self.database.value("PRAGMA data_version")
                    if adopted or version != self._data_version:
                        self._streams, self._data_version = None, version
                    yield self._current_streams()
            except BaseException:
                self._streams = None  # they may have learnt what was not committed
                raise

    @contextmanager
    def predicting(
        self, read: ReadPieces, name: str, batch_size: int | None, set_aside: bool
    ) -> Iterator[TablePredictor]:
        """Yield the predictor for a table's pieces, and commit at the end of the block."""
        with self.transaction() as streams:
            first_seen = self._first_seen(streams, read, set_aside)
            self.database.execute("SAVEPOINT entry")
            if first_seen is not None and self.database.can_undo(first_seen):
                # Meet the table from the state that it first met. All this is rolled back.
                self.database.delete_entries_from(first_seen)
                self._streams = streams = self._new_streams(streams.settings)
            entry = self.database.add_entry("rows", name, streams.settings)
            predictor = TablePredictor(streams, entry, batch_size, set_aside)
            yield predictor
            predictor.check_set_aside()

            counts = predictor.counts
            if first_seen is not None:
                counts.new, counts.repeated = 0, counts.predicted - counts.changed
            if counts.new and streams.settings["id"] is None:
                self.database.add_seen_table(predictor.digest.whole, entry)
            self._finish(streams, entry, keep=counts.new > 0)
        if counts.changed:
            log.warning(
                "%s rows repeat an id, of this table or of an earlier one, with other cells. They "
                "were predicted, and neither learnt nor recorded. If they are other rows, give "
                "them ids of their own; if they replace an earlier table, undo that first.",
                f"{counts.changed:,}",
            )

    def learn_pieces(self, read: ReadPieces, name: str) -> LabelCounts:
        """`learn`, for a table that comes in pieces."""
        with self.transaction() as streams:
            self.database.execute("SAVEPOINT entry")
            entry = self.database.add_entry("labels", name, streams.settings)
            counts = learn_labels(streams, entry, read)
            self._finish(streams, entry, keep=any([counts.new, counts.corrected, counts.learnt]))
        if counts.waiting:
            log.warning(
                "%s labels have ids that have not been served. They are kept, and the first "
                "`learn` after their rows have come will use them.",
                f"{counts.waiting:,}",
            )
        return counts

    def _current_streams(self) -> Streams:
        if self._streams is None:
            self._streams = self._new_streams(self._folder.settings())
        return self._streams

    def _new_streams(self, settings: Settings) -> Streams:
        return self._make_streams(self.model, settings, self.database)

    def _first_seen(self, streams: Streams, read: ReadPieces, set_aside: bool) -> int | None:
        """The entry in which a table came before without ids, if it did."""
        if not self.database.value("SELECT 1 FROM seen_tables"):
            return None
        digest = TableDigest(streams.settings)
        for piece in read():
            digest.update(parse_table(piece, streams.shared, streams.settings, set_aside))
        entry = self.database.entry_of_table(digest.whole)
        return self.database.entry_of_table(digest.of_features) if entry is None else entry

    def _finish(self, streams: Streams, entry: int, keep: bool) -> None:
        """Store what an entry has changed, or else go back to the savepoint before it."""
        if keep:
            streams.store()
            self.database.delete_old_snapshots(entry)
            delete_old_features(self.database)
        else:
            self.database.execute("ROLLBACK TO entry")
            self._streams = None

    def _as_frame(self, table: Any) -> pd.DataFrame:
        if isinstance(table, str | Path):
            table = as_frame(table, text=self.verbatim_columns)
        return self.model.schema.table(table)


def deploy(
    model: Model,
    state: str | PathLike[str],
    *,
    id: str | None = None,
    time: str | None = None,
    by: str | None = None,
    method: Choice | None = None,
    **settings: Any,
) -> Deployment:
    """Put a model into production with a state folder, which is opened or else created.

    The folder remembers its settings, so they need to be given only once.

    Args:
        model: From `train`, `wrap` or `load`. It is never changed.
        state: The folder, which `tabtide predict --state` can use too.
        id: A column that names each row. With it no row is learnt twice, labels join by id, and
            the state keeps the rows' features for their labels.
        time: A column of dates, by which the history is divided.
        by: A column with a key, such as a shop. Each key gets a stream of its own.
        method: A name from `tabtide list`. By default it is `auto`.
        **settings: The other arguments of `adapt`, and the method's settings.
    """
    if not isinstance(model, Model):
        raise TabtideError(
            f"Expected a model, and got a {type(model).__name__}. `tabtide.wrap` makes one of an "
            "estimator, and `tabtide.load` opens a saved one."
        )
    adapter_arguments = inspect.signature(Adapter).parameters
    asked = {name: settings.pop(name) for name in list(settings) if name in adapter_arguments}
    if method is not None or settings:
        asked["method"] = as_entry(method or DEFAULT_METHOD) | settings
    for role, name in {"id": id, "time": time, "by": by}.items():
        if name is not None:
            asked[role] = str(name)
    deployment = Deployment(model, state, {k: v for k, v in asked.items() if v is not None})
    deployment.create()
    return deployment


def _cut(frame: pd.DataFrame, rows: int) -> list[pd.DataFrame]:
    if len(frame) <= rows:
        return [frame]
    return [frame.iloc[start : start + rows] for start in range(0, len(frame), rows)]
