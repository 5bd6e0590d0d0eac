"""Record a table of labels, join them to served rows by id, and pass them on to the streams."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabtide.data.headers import find_header, match_headers
from tabtide.data.target import Target
from tabtide.deployment import parsing
from tabtide.deployment.served_rows import rows_from_blobs
from tabtide.deployment.streams import Streams
from tabtide.deployment.table_predictor import PIECE_ROWS
from tabtide.errors import TabtideError
from tabtide.labels.encoding import encode_labels
from tabtide.labels.keys import cell_keys

_UNLEARNT = "FROM latest_labels AS label LEFT JOIN served USING (id) WHERE learnt_in IS NULL"


@dataclass
class LabelCounts:
    """What became of a table of labels. Empty labels are not counted."""

    new: int = 0
    corrected: int = 0
    repeated: int = 0
    """They had been given before, and changed nothing."""
    learnt: int = 0
    """These were passed on to the adapter, with any earlier ones whose rows have since come."""
    waiting: int = 0
    """Of all labels so far, those whose ids have not been served."""


def learn_labels(
    streams: Streams, entry: int, read: Callable[[], Iterable[pd.DataFrame]]
) -> LabelCounts:
    """Take the pieces of a table of labels as part of an entry."""
    counts = LabelCounts()
    if streams.settings["id"] is None:
        _learn_whole_rows(streams, entry, read, counts)
    else:
        for frame in read():
            _record(streams, entry, frame, counts)
        counts.learnt = _learn_recorded(streams, entry)
        counts.waiting = streams.database.value(f"SELECT count(*) {_UNLEARNT}")
    layout = {"classes": streams.shared.target.classes, "columns": {}}
    streams.database.grow_entry(entry, counts.new + counts.corrected, layout)
    return counts


def _record(streams: Streams, entry: int, frame: pd.DataFrame, counts: LabelCounts) -> None:
    """Store those labels that are new or corrected. Of several for one id, the last counts."""
    if not len(frame):
        return
    id_cells = parsing.column(frame, streams.settings["id"], "id")
    known, values = _encode(streams, entry, frame[_label_header(streams, frame)])
    given = dict(zip(parsing.parse_ids(id_cells.iloc[known]), values.tolist(), strict=True))
    query = "SELECT id, value FROM latest_labels WHERE id IN"
    earlier = dict(streams.database.select_in(query, list(given)))
    records = [(name, entry, value) for name, value in given.items() if earlier.get(name) != value]
    streams.database.execute_many("REPLACE INTO labels VALUES (?, ?, ?, NULL)", records)
    new = len(given) - len(earlier)
    counts.new += new
    counts.corrected += len(records) - new
    counts.repeated += len(known) - len(records)


def _learn_recorded(streams: Streams, entry: int) -> int:
    """Pass on the labels whose rows have been served, in the order of serving."""
    database, target = streams.database, streams.shared.target
    joined = database.execute(
        "SELECT serial, key, value, cells FROM latest_labels JOIN served USING (id) "
        "JOIN features USING (serial) WHERE learnt_in IS NULL ORDER BY serial"
    )
    learnt = 0
    while records := joined.fetchmany(PIECE_ROWS):
        serials, keys, values, blobs = zip(*records, strict=True)
        rows = rows_from_blobs(streams.model.schema, blobs)
        labels = _decode(target, np.array(values))
        streams.learn(rows, labels, np.array(keys, dtype=object), np.array(serials), entry)
        learnt += len(records)
    database.execute(
        "UPDATE labels SET learnt_in = ? WHERE learnt_in IS NULL "
        "AND EXISTS (SELECT 1 FROM served WHERE served.id = labels.id)",
        (entry,),
    )
    return learnt


def _learn_whole_rows(
    streams: Streams, entry: int, read: Callable[[], Iterable[pd.DataFrame]], counts: LabelCounts
) -> None:
    """Without ids, each label comes with its row's features, and no prediction can be scored."""
    digest = hashlib.sha256(b"labels")
    for frame in read():
        if not len(frame):
            continue
        header = _label_header(streams, frame)
        features = frame.drop(columns=header)
        if not match_headers(streams.model.schema.names, features.columns.tolist()):
            raise TabtideError(
                "This deployment has no id column, so labels must come with their rows' features. "
                "For labels to join by id, give `id` (--id) when the rows are predicted."
            )
        rows, _ = parsing.encode_features(features, streams.shared, streams.settings)
        by = streams.settings["by"]
        has_keys = by is not None and match_headers([by], frame.columns.tolist())
        keys = parsing.parse_keys(frame, by if has_keys else None)
        known, values = _encode(streams, entry, frame[header])
        if len(known):
            labels = _decode(streams.shared.target, values)
            streams.learn(rows[known], labels, keys[known], None, entry)
            digest.update(cell_keys(np.column_stack([rows.cells[known], values])).tobytes())
            counts.new += len(known)
    if streams.database.entry_of_table(digest.hexdigest()) is None:
        streams.database.add_seen_table(digest.hexdigest(), entry)
        counts.learnt = counts.new
    else:
        counts.new, counts.repeated = 0, counts.new


def _label_header(streams: Streams, frame: pd.DataFrame) -> object:
    """The target's header. A model that was wrapped with unnamed labels takes the spare one."""
    model = streams.model
    named = [streams.settings[role] for role in ("id", "time", "by") if streams.settings[role]]
    others = list(match_headers(named, frame.columns.tolist()).values())
    if model.target.name in named:
        return find_header(frame, model.target.name, "target column")
    return streams.shared.label_header(frame.drop(columns=others))


def _encode(streams: Streams, entry: int, labels: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the labels that are not empty, and their class codes or plain numbers."""
    target, pipeline = streams.model.target, streams.shared.pipeline
    known, values, new_classes = encode_labels(target, pipeline.new_classes, labels)
    if new_classes != pipeline.new_classes:
        streams.adapter_to_change(parsing.SHARED, entry).pipeline.set_new_classes(new_classes)
    if target.quantity:
        values = values * target.quantity.scale + target.quantity.mean
    return known, values.astype(float)


def _decode(target: Target, values: np.ndarray) -> pd.Series:
    return pd.Series(target.decode(values.astype(np.intp)) if target.classes else values)
