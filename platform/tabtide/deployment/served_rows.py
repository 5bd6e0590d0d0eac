"""The record of the rows that came with ids: what each was told, and its features for its label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.deployment.database import Database
from tabtide.deployment.parsing import ParsedTable
from tabtide.labels.keys import cell_keys

KEPT_FEATURE_ROWS = 1_000_000
"""Features are kept for this many rows before the entries that can be undone, and for theirs."""


class ServedRow(NamedTuple):
    """What is stored for an id."""

    entry: int
    digest: int
    answer: bytes


def row_digests(table: ParsedTable) -> np.ndarray:
    """A hash of each row's features and key, which tells a repeated row from a changed one."""
    return (cell_keys(table.rows.cells) + table.context).view(np.int64)


def find_served(database: Database, ids: np.ndarray) -> dict[str, ServedRow]:
    """The records of those ids that have been served."""
    query = "SELECT id, entry, digest, answer FROM served WHERE id IN"
    found = database.select_in(query, ids.tolist())
    return {name: ServedRow(*record) for name, *record in found}


def next_serial(database: Database) -> int:
    """The number that the next row gets. The numbers count rows in the order of serving."""
    return database.value("SELECT coalesce(max(serial) + 1, 0) FROM served")


def record_served(
    database: Database,
    entry: int,
    table: ParsedTable,
    serials: np.ndarray,
    answers: np.ndarray,
    unadapted: np.ndarray,
) -> None:
    """Record new rows, with their answers and the unadapted model's encoded predictions."""
    assert table.ids is not None
    records = zip(
        serials.tolist(),
        table.ids,
        [entry] * len(serials),
        table.keys,
        table.days,
        row_digests(table).tolist(),
        _blobs(answers),
        unadapted.tolist(),
        strict=True,
    )
    database.execute_many("INSERT INTO served VALUES (?, ?, ?, ?, ?, ?, ?, ?)", records)
    features = zip(serials.tolist(), _feature_blobs(table.rows), strict=True)
    database.execute_many("INSERT INTO features VALUES (?, ?)", features)


def rows_from_blobs(schema: Schema, blobs: Sequence[bytes]) -> Rows:
    """The rows whose features `record_served` stored."""
    matrix = np.frombuffer(b"".join(blobs), dtype=np.uint8).reshape(len(blobs), -1)
    cell_bytes = 8 * len(schema.features)
    cells = matrix[:, :cell_bytes].copy().view(np.float64)
    absent = np.unpackbits(matrix[:, cell_bytes:], axis=1, count=len(schema.columns)).astype(bool)
    return Rows(schema, cells, absent if absent.any() else None)


def delete_old_features(database: Database) -> None:
    """Delete the oldest features. Their rows' labels are still scored, and no longer learnt."""
    last_permanent = database.value(
        "SELECT serial FROM served WHERE entry <= (SELECT max(number) FROM entries "
        "WHERE NOT can_undo) ORDER BY entry DESC, serial DESC LIMIT 1"
    )
    if last_permanent is not None:
        oldest = last_permanent - KEPT_FEATURE_ROWS
        database.execute("DELETE FROM features WHERE serial <= ?", (oldest,))


def _feature_blobs(rows: Rows) -> list[bytes]:
    """For each row, its cells and then one bit for each column, which is set if it is absent."""
    shape = (len(rows), len(rows.schema.columns))
    absent = np.zeros(shape, dtype=bool) if rows.absent is None else rows.absent
    cells = np.ascontiguousarray(rows.cells, dtype=np.float64).view(np.uint8)
    return _blobs(np.hstack([cells, np.packbits(absent, axis=1)]))


def _blobs(matrix: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in matrix]
