"""Running summaries of a stream, of a fixed size and the same however the rows are batched."""

from typing import Any

import numpy as np

CHUNK = 32
"""Rows that count as one moment of the stream."""
HORIZON = 65_536
"""Rows after which the long run begins to be forgotten."""
RECENT = 4096
"""Rows over which a departure from the long run is measured."""
SAMPLE = 4096
MIN_VARIANCE = 0.05
"""Keeps a rare category from looking like a large move."""

_GOLDEN = (5**0.5 - 1) / 2


class Stateful:
    """A part of the method. Its public attributes are its state: arrays, numbers and parts."""

    def state_dict(self) -> dict[str, Any]:
        return {
            name: value.state_dict() if isinstance(value, Stateful) else value
            for name, value in vars(self).items()
            if not name.startswith("_")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(part := getattr(self, name), Stateful):
                part.load_state_dict(value)
            else:
                setattr(self, name, value)


class Chunks(Stateful):
    """Cuts a stream of rows into chunks, and carries the sum of the unfinished one."""

    def __init__(self, width: int) -> None:
        self.partial, self.filled = np.zeros(width), 0

    def add(self, rows: np.ndarray) -> np.ndarray:
        """The mean of each chunk that these rows complete."""
        count, left = divmod(self.filled + len(rows), CHUNK)
        means = np.empty((count, len(self.partial)))
        if count:
            first, last = CHUNK - self.filled, len(rows) - left
            means[0] = self.partial + rows[:first].sum(axis=0)
            whole = rows[first:last].reshape(count - 1, CHUNK, len(self.partial))
            means[1:] = np.ones(CHUNK, rows.dtype) @ whole
            self.partial, rows = np.zeros_like(self.partial), rows[last:]
        self.partial += rows.sum(axis=0)
        self.filled = left
        return means / CHUNK


class Swing(Stateful):
    """The long-run mean of each coordinate, and how far recent chunks stay away from it."""

    def __init__(self, width: int, floor: float) -> None:
        self.chunks, self._floor = Chunks(width), floor / CHUNK
        self.mean, self.rows = np.zeros(width), np.zeros(width)
        self.last, self.lasting, self.passing = np.zeros((3, width))
        self.recent = 0.0

    def add(self, rows: np.ndarray, present: np.ndarray | bool = True) -> bool:
        """Take in rows, but for the coordinates that are absent. True if that ended a chunk."""
        means = self.chunks.add(rows)
        if not len(means):
            return False
        count = len(means) * CHUNK * present
        self.rows = np.minimum(self.rows + count, HORIZON)
        self.mean += (means.mean(axis=0) - self.mean) * count / np.maximum(self.rows, 1)
        gaps = np.vstack([self.last, (means - self.mean) * present])
        # Sampling noise differs from one chunk to the next; a real move is in both.
        lasting = np.einsum("ij,ij->j", gaps[1:], gaps[:-1])
        steps = gaps[1:] - gaps[:-1]
        kept = np.exp(-len(means) * CHUNK / RECENT)
        self.lasting = kept * self.lasting + lasting
        self.passing = kept * self.passing + np.einsum("ij,ij->j", steps, steps) / 2
        self.last, self.recent = gaps[-1], kept * self.recent + len(means)
        return True

    def strongest(self) -> float:
        """The largest ratio, over the coordinates, of lasting movement to sampling noise."""
        return float((self.lasting / (self.passing + self._floor * self.recent + 1e-12)).max())


class Sample(Stateful):
    """Probabilities of rows from all over the long run, with the classes as the first axis."""

    def __init__(self, classes: int) -> None:
        self.slots, self.seen = np.zeros((classes, SAMPLE), np.float32), 0

    def add(self, p: np.ndarray) -> None:
        """Reservoir sampling, with the golden ratio's even sequence in place of random draws."""
        if self.seen + p.shape[1] <= SAMPLE:
            self.slots[:, self.seen : self.seen + p.shape[1]] = p
        else:
            places = np.arange(self.seen, self.seen + p.shape[1])
            draws = (places * _GOLDEN % 1 * np.minimum(places, HORIZON)).astype(np.intp)
            slots = np.where(places < SAMPLE, places, draws)
            kept = slots < SAMPLE
            self.slots[:, slots[kept]] = p[:, kept]
        self.seen += p.shape[1]

    @property
    def p(self) -> np.ndarray:
        """The slots that are filled."""
        return self.slots[:, : self.seen]
