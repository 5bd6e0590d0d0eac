"""What an adapter predicted for each row, kept until the row's label arrives."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.labels.buffer import RowBuffer, compact
from tabtide.labels.feedback import Feedback
from tabtide.labels.keys import combined_keys, last_positions, occurrence_numbers, row_keys
from tabtide.models.output import Output, widen

MAX_ROWS = 50_000
MAX_BYTES = 8 * 2**20


class PredictionLog:
    """Predictions under a hash of each row's id or, if there are no ids, of its cells.

    It holds no cells, and stays empty until the first ids or labels are given. Once it is full it
    keeps a sample, in which a row's chance is inversely proportional to its age, so that some
    labels find their rows however late they are.
    """

    def __init__(self) -> None:
        self._entries = RowBuffer()
        self._active = False
        self._next_position = 0
        self._labelled_until = 0

    def record(self, rows: Rows, ids: np.ndarray | None, output: Output) -> None:
        """Log a batch, given as it was before any repair."""
        start = self._next_position
        self._next_position += len(rows)
        self._active |= ids is not None
        if self._active:
            positions = np.arange(start, self._next_position)
            self._append(_keys(rows, ids), positions, _served(output), predicted=True)

    def join(
        self,
        rows: Rows,
        ids: np.ndarray | None,
        labels: np.ndarray,
        repaired: Rows,
        predict: Callable[[], Output],
        outputs: int,
    ) -> Feedback:
        """Pair each label with the latest prediction for its row, or else with a new one.

        An id names one row, so the last of its labels counts. Without ids, rows with equal cells
        in one call are different rows. In a later call they are the same rows again, unless a row
        with those cells has been predicted in between.

        Args:
            rows: The rows as they came, before any repair.
            ids: The rows' ids, if they were predicted with ids.
            labels: The encoded labels.
            repaired: The rows as the method is to get them.
            predict: Predicts those rows now. It is called only if the log lacks something.
            outputs: The number of classes by now, or 1 for a quantity.
        """
        self._active = True
        self._thin()
        keys = _keys(rows, ids)
        places = np.full(len(keys), -1)
        if len(self._entries):
            places = last_positions(self._entries["keys"], keys)
        served = self._stored(places) if (places >= 0).all() else {}
        if not served or any(np.isnan(values).any() for values in served.values()):
            current = _served(predict())
            self._add_missing(keys, places, current)
            served = _completed(self._stored(places), current)
        served["scores"] = widen(served["scores"], outputs)
        positions = self._entries["positions"][places]
        self._labelled_until = max(self._labelled_until, int(positions.max()) + 1)

        chosen = np.arange(len(keys))
        if ids is None:
            keys = self._distinct_keys(keys, places)
        else:
            chosen = np.unique(last_positions(keys, keys))
        return Feedback(
            rows=repaired[chosen],
            labels=labels[chosen],
            keys=keys[chosen],
            positions=positions[chosen],
            served={name: values[chosen] for name, values in served.items()},
            logged=self._entries["predicted"][places[chosen]],
        )

    def state_dict(self) -> dict[str, Any]:
        """The log, as a tree of arrays."""
        return {
            "entries": self._entries.to_dict(),
            "active": self._active,
            "next_position": self._next_position,
            "labelled_until": self._labelled_until,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from where `state_dict` was taken."""
        self._entries = RowBuffer(state["entries"])
        self._active = state["active"]
        self._next_position = state["next_position"]
        self._labelled_until = state["labelled_until"]

    def _stored(self, places: np.ndarray) -> dict[str, np.ndarray]:
        names = sorted(self._entries.names - {"keys", "positions", "predicted"})
        return {name: self._entries[name][places] for name in names}

    def _add_missing(
        self, keys: np.ndarray, places: np.ndarray, current: Mapping[str, np.ndarray]
    ) -> None:
        """Log the current prediction for each row that has no entry, and fill in its place."""
        missing = np.flatnonzero(places < 0)
        if len(missing):
            distinct = missing[occurrence_numbers(keys[missing]) == 0]
            positions = self._estimate_positions(len(distinct), places[places >= 0])
            start = len(self._entries)
            values = {name: array[distinct] for name, array in current.items()}
            self._append(keys[distinct], positions, values, predicted=False)
            places[missing] = start + last_positions(keys[distinct], keys[missing])

    def _estimate_positions(self, count: int, found: np.ndarray) -> np.ndarray:
        """Place unlogged rows among the logged rows of their call, or after all labelled rows."""
        if len(found) and self._entries["predicted"][found].all():
            return np.full(count, int(np.median(self._entries["positions"][found])))
        end = self._labelled_until + count
        self._next_position = max(self._next_position, end)
        return np.arange(self._labelled_until, end)

    def _distinct_keys(self, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Tell rows with equal cells apart, by their latest prediction and their order."""
        stored = self._entries["keys"]
        first_places = len(stored) - 1 - last_positions(stored[::-1], keys)
        recurrence = np.where(first_places == places, -1, self._entries["positions"][places])
        return combined_keys(combined_keys(keys, recurrence), occurrence_numbers(keys))

    def _append(
        self,
        keys: np.ndarray,
        positions: np.ndarray,
        served: Mapping[str, np.ndarray],
        predicted: bool,
    ) -> None:
        own = {"keys": keys, "positions": positions, "predicted": np.full(len(keys), predicted)}
        self._entries.append(own | dict(served))
        if predicted:
            self._thin()

    def _thin(self) -> None:
        """If the log is full, drop a quarter of it by priority sampling."""
        if not len(self._entries):
            return
        limit = min(MAX_ROWS, MAX_BYTES // self._entries.row_bytes)
        if len(self._entries) > limit:
            uniform = self._entries["keys"] / 2.0**64
            ages = self._next_position - self._entries["positions"]
            kept = limit - limit // 4
            self._entries.keep(np.sort(np.argpartition(ages * uniform, kept)[:kept]))


def _keys(rows: Rows, ids: np.ndarray | None) -> np.ndarray:
    if ids is None:
        return row_keys(rows)
    return combined_keys(np.zeros(len(ids), dtype=np.uint64), ids)


def _completed(
    stored: Mapping[str, np.ndarray], current: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The stored arrays, with the current values wherever none were stored."""
    completed = {**stored, **current}
    for name in stored.keys() & current.keys():
        values = stored[name]
        if values.ndim > 1:
            values = widen(values, current[name].shape[-1])
        completed[name] = np.where(np.isnan(values), current[name], values)
    return completed


def _served(output: Output) -> dict[str, np.ndarray]:
    arrays = {"scores": output.scores, **output.trace}
    return {name: compact(values) for name, values in arrays.items()}
