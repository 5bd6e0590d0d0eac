"""The SQLite database of a state folder: its tables, transactions, entries and snapshots.

Each change to a deployment is one transaction, and belongs to an *entry*: a table of rows, a table
of labels, or a day's requests. Every record names its entry, so deleting the entry undoes it.
"""

import json
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from tabtide import storage
from tabtide.errors import TabtideError

FILE_NAME = "history.sqlite"
UNDO_DEPTH = 24
"""How many of the latest entries can be undone. Older snapshots are deleted."""
WAIT_SECONDS = 24 * 3600
SHARED = ""
"""The name of the stream that all keys share, and the key of a row that has none."""
NO_DATE = ""
"""The day of a row whose time is empty."""
_MAX_PARAMETERS = 999

EntryKind = Literal["rows", "labels", "requests", "adapter"]

_TABLES = """
CREATE TABLE entries (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,        -- of the file, if there was one
    received TEXT NOT NULL,    -- the date in UTC
    size INTEGER NOT NULL,     -- how many rows or labels were new
    settings TEXT NOT NULL,    -- JSON: what the deployment remembers from this entry on
    layout TEXT,               -- JSON: the classes, and the columns of the answers
    can_undo INTEGER NOT NULL DEFAULT 1
);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE snapshots (
    stream TEXT NOT NULL,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    state BLOB NOT NULL,
    PRIMARY KEY (stream, entry)
);
CREATE TABLE journal (         -- batches that a stream has learnt since its snapshot
    number INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    batch BLOB NOT NULL
);
CREATE INDEX journal_by_stream ON journal (stream, entry);
CREATE TABLE responses (       -- to the requests that came with an idempotency key
    key TEXT PRIMARY KEY,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    digest TEXT NOT NULL,
    response TEXT NOT NULL
);
CREATE INDEX responses_by_entry ON responses (entry);
CREATE TABLE seen_tables (     -- the tables that came without ids
    digest TEXT PRIMARY KEY,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE
);
CREATE TABLE summaries (
    key TEXT NOT NULL,
    day TEXT NOT NULL,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    rows INTEGER NOT NULL,
    totals BLOB NOT NULL,
    PRIMARY KEY (key, day, entry)
);
CREATE TABLE served (          -- the rows that came with ids
    serial INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    key TEXT NOT NULL,
    day TEXT NOT NULL,
    digest INTEGER NOT NULL,
    answer BLOB NOT NULL,
    unadapted REAL
);
CREATE INDEX served_by_entry ON served (entry);
CREATE TABLE features (
    serial INTEGER PRIMARY KEY REFERENCES served ON DELETE CASCADE,
    cells BLOB NOT NULL
);
CREATE TABLE labels (          -- a correction is a further record with the same id
    id TEXT NOT NULL,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    value REAL NOT NULL,       -- a class code, or a number in the target's units
    learnt_in INTEGER REFERENCES entries ON DELETE SET NULL,
    PRIMARY KEY (id, entry)
) WITHOUT ROWID;
CREATE INDEX labels_by_entry ON labels (entry);
CREATE INDEX labels_by_learning ON labels (learnt_in);
CREATE VIEW latest_labels AS SELECT * FROM labels
WHERE entry = (SELECT max(entry) FROM labels AS same WHERE same.id = labels.id)
"""


@dataclass(frozen=True)
class Entry:
    """One change to a deployment. Entry 0 is its starting point."""

    number: int
    kind: EntryKind
    name: str
    received: str
    size: int
    settings: dict[str, Any]
    layout: dict[str, Any] | None
    can_undo: bool

    def describe(self) -> str:
        """The entry in a few words, such as "1,200 labels from may.csv"."""
        if self.kind == "adapter":
            return "the adapter that was saved over the state"
        what = "labels" if self.kind == "labels" else "rows"
        origin = "requests" if self.kind == "requests" else self.name
        amount = f"{self.size:,} {what}" if self.size else f"the latest {what}"
        return f"{amount} from {origin}" if origin else amount


def today() -> str:
    """The date in UTC, as YYYY-MM-DD."""
    return datetime.now(UTC).date().isoformat()


class Database:
    """A connection to a state folder's database, for one thread at a time."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        with self._errors_explained():
            self._connection = sqlite3.connect(
                self.path, WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self.close = weakref.finalize(self, self._connection.close)
            self.execute = self._connection.execute
            self.execute_many = self._connection.executemany
            for pragma in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
                self.execute(f"PRAGMA {pragma}")
            storage.check_format(self.value("PRAGMA user_version"), self.path)

    def value(self, query: str, *parameters: Any) -> Any:
        """The first cell of a query's result, or None."""
        row = self.execute(query, parameters).fetchone()
        return None if row is None else row[0]

    def select_in(self, query: str, values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """The rows of a query that ends in `IN`, for any number of values."""
        for start in range(0, len(values), _MAX_PARAMETERS):
            part = list(values[start : start + _MAX_PARAMETERS])
            yield from self.execute(f"{query} ({','.join('?' * len(part))})", part)

    @property
    def is_empty(self) -> bool:
        """Whether nothing was ever committed."""
        return not self.value("PRAGMA user_version")

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """Commit the block's changes durably, or none of them if it raises or is killed."""
        with self._errors_explained():
            try:
                self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if write and self.is_empty:
                    for statement in _TABLES.split(";"):
                        self.execute(statement)
                    self.execute(f"PRAGMA user_version = {storage.FORMAT}")
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()

    def use_write_ahead_log(self, is_used: bool) -> None:
        """Switch the log, under which commits are quicker and never wait for a reader.

        It needs all connections to be on one machine, so only a server uses it. While another
        connection is open, it stays on.
        """
        with suppress(sqlite3.OperationalError):
            self.execute(f"PRAGMA journal_mode = {'WAL' if is_used else 'DELETE'}")

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.path} cannot be used: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise TabtideError(f"{self.path} is damaged: {error}.") from error

    def read_property(self, name: str) -> str | None:
        """A value that belongs to no entry, and so outlasts `undo`."""
        return self.value("SELECT value FROM properties WHERE name = ?", name)

    def write_property(self, name: str, value: str) -> None:
        """Set what `read_property` returns."""
        self.execute("REPLACE INTO properties VALUES (?, ?)", (name, value))

    def entries(self, limit: int = -1) -> list[Entry]:
        """The entries, latest first."""
        found = []
        for row in self.execute("SELECT * FROM entries ORDER BY number DESC LIMIT ?", (limit,)):
            number, kind, name, received, size, settings, layout, can_undo = row
            settings, layout = json.loads(settings), json.loads(layout)
            found.append(Entry(number, kind, name, received, size, settings, layout, can_undo))
        return found

    def latest_entry(self) -> Entry | None:
        """The entry that `undo` would take back, or None before the starting point is written."""
        return next(iter(self.entries(limit=1)), None)

    def settings(self) -> dict[str, Any]:
        """What the deployment remembers now."""
        return self.entries(limit=1)[0].settings

    def replace_settings(self, entry: int, settings: dict[str, Any]) -> None:
        """Change what the deployment remembers from an entry on."""
        text = json.dumps(settings)
        self.execute("UPDATE entries SET settings = ? WHERE number = ?", (text, entry))

    def has_entry_of_kind(self, kind: EntryKind) -> bool:
        """Whether there has been an entry of this kind."""
        return bool(self.value("SELECT 1 FROM entries WHERE kind = ?", kind))

    def can_undo(self, entry: int) -> bool:
        """Whether the snapshots from before an entry are still kept."""
        return bool(self.value("SELECT can_undo FROM entries WHERE number = ?", entry))

    def layout(self, entry: int) -> dict[str, Any]:
        """The layout of the answers that an entry has served."""
        return json.loads(self.value("SELECT layout FROM entries WHERE number = ?", entry))

    def add_entry(self, kind: EntryKind, name: str, settings: dict[str, Any]) -> int:
        """Start an entry, and return its number."""
        number = self.value("SELECT coalesce(max(number) + 1, 0) FROM entries")
        self.execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?, 0, ?, 'null', ?)",
            (number, kind, name, today(), json.dumps(settings), number > 0),
        )
        return number

    def grow_entry(self, number: int, size: int, layout: dict[str, Any] | None = None) -> None:
        """Count new rows or labels into an entry."""
        self.execute(
            "UPDATE entries SET size = size + ?, layout = ? WHERE number = ?",
            (size, json.dumps(layout), number),
        )

    def delete_entries_from(self, number: int) -> None:
        """Delete an entry and all later ones, with all that was recorded under them."""
        self.execute("DELETE FROM entries WHERE number >= ?", (number,))

    def add_seen_table(self, digest: str, entry: int) -> None:
        """Record the digest of a table that came without ids."""
        self.execute("INSERT INTO seen_tables VALUES (?, ?)", (digest, entry))

    def entry_of_table(self, digest: str) -> int | None:
        """The entry in which a table without ids was first seen, if it was."""
        return self.value("SELECT entry FROM seen_tables WHERE digest = ?", digest)

    def has_stream(self, stream: str) -> bool:
        """Whether a key has a stream of its own."""
        return bool(self.value("SELECT 1 FROM snapshots WHERE stream = ?", stream))

    def snapshot(self, stream: str) -> bytes:
        """A stream's latest snapshot."""
        query = "SELECT state FROM snapshots WHERE stream = ? ORDER BY entry DESC LIMIT 1"
        return self.value(query, stream)

    def write_snapshot(self, stream: str, entry: int, state: bytes) -> None:
        """Record a stream's state after an entry."""
        self.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", (stream, entry, state))
        self.execute("DELETE FROM journal WHERE stream = ? AND entry = ?", (stream, entry))

    def journal(self, stream: str) -> list[bytes]:
        """The batches that a stream has learnt since its latest snapshot, in their order."""
        batches = self.execute(
            "SELECT batch FROM journal WHERE stream = ?1 AND entry >= "
            "(SELECT max(entry) FROM snapshots WHERE stream = ?1) ORDER BY number",
            (stream,),
        )
        return [batch for (batch,) in batches]

    def write_journal(self, stream: str, entry: int, batch: bytes) -> None:
        """Record a batch in place of a snapshot."""
        self.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?)", (stream, entry, batch))

    def delete_old_snapshots(self, latest: int) -> None:
        """Delete the snapshots that no `undo` within `UNDO_DEPTH` entries goes back to."""
        oldest = latest - UNDO_DEPTH
        self.execute("UPDATE entries SET can_undo = 0 WHERE can_undo AND number <= ?", (oldest,))
        self.execute(
            "DELETE FROM snapshots WHERE entry < (SELECT max(entry) FROM snapshots AS same "
            "WHERE same.stream = snapshots.stream AND entry <= ?)",
            (oldest,),
        )
        self.execute(
            "DELETE FROM journal "
            "WHERE entry < (SELECT min(entry) FROM snapshots WHERE stream = journal.stream)"
        )
