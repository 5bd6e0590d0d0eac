"""A batch on its way through the checks, with the repairs that have been made to it so far."""

from functools import lru_cache

import numpy as np
import pandas as pd

from tabtide.checks.column_layout import ColumnLayout
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import BLOCK_ROWS, LEVEL_ROWS, MEMORY_ROWS, Reference, Scores
from tabtide.data.columns import Number
from tabtide.data.rows import Rows

MAX_OTHER_SURPRISE = 1.5


class CheckedBatch:
    """The checked columns of some rows, as given and as repaired, in arrays of columns by rows."""

    def __init__(self, rows: Rows, reference: Reference, trusted: np.ndarray) -> None:
        self.rows, self.reference = rows, reference
        self.layout: ColumnLayout = reference.layout
        self.given = self.layout.values(rows.cells)
        self.values = self.given.copy()
        self.absent = None if rows.absent is None else rows.absent.T[self.layout.positions]
        self.trusted = trusted
        """The columns whose values the user has said are real."""
        self.open = ~trusted
        """The columns in which a fault may still be looked for."""
        self.was_stuck = np.zeros(len(self.given), dtype=bool)
        """The columns that were stuck at the end of the previous batch."""
        self.healthy = np.ones(len(self.given), dtype=bool)
        """The columns that the reference may learn from."""
        if self.absent is not None:
            self.healthy = ~self.absent.any(axis=1)
            self.open &= ~self.absent.all(axis=1)
        self.findings: list[tuple[Finding, np.ndarray]] = []
        """Each fault, with a mask of the rows that it affects."""
        self.sample = _sample_positions(len(rows))
        self._scores: Scores | None = None
        self._marginal_surprise: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def scores(self) -> Scores:
        """The scores of the sampled rows, as they are now."""
        if self._scores is None:
            absent = None if self.absent is None else self.absent[:, self.sample]
            self._scores = self.reference.score(self.values.take(self.sample, axis=1), absent)
        return self._scores

    @property
    def marginal_surprise(self) -> np.ndarray:
        """How far each column's distribution in the sample has moved, in nats."""
        if self._marginal_surprise is None:
            surprise = self.reference.marginal_surprise(self.scores)
            self._marginal_surprise = surprise * (self.healthy & ~self.trusted)
        return self._marginal_surprise

    def moved_alone(self, column: int) -> bool:
        """Whether no other column has moved far. If one has, relations may have changed with it."""
        return bool(np.delete(self.marginal_surprise, column).max(initial=0) < MAX_OTHER_SURPRISE)

    def order_is_known(self) -> bool:
        """Whether the reference can tell which columns are slow, or this batch has no slow one.

        A source that was shuffled hides them until the stream has shown them.
        """
        reference = self.reference
        if reference.rows_seen >= MEMORY_ROWS or reference.order["autocorrelation"].max() > 0.5:
            return True
        if not reference.informed:
            return False
        features = self.scores.features[self.layout.numbers]
        steps = features[:, 1::2] - features[:, :-1:2]
        is_slow = (steps**2).sum(axis=1) < 0.5 * steps.shape[1] * features.var(axis=1)
        return not (is_slow.any() or reference.autocorrelation.max() > 0.8)

    def rows_between(self, start: int, stop: int | None = None) -> np.ndarray:
        """A mask of consecutive rows."""
        mask = np.zeros(len(self), dtype=bool)
        mask[start:stop] = True
        return mask

    def written(self, column: int) -> pd.Series:
        """A column as the user wrote it, or failing that as the names of its known levels."""
        frame = self.rows.frame
        if frame is not None:
            header = self.rows.schema.match(frame.columns).get(self.layout.names[column])
            if header is not None:
                return frame[header]
        return pd.Series(self.layout.columns[column].decode(self.given[column]))

    def report(self, finding: Finding) -> None:
        """Record a fault that cannot be repaired, and keep its columns from being learnt."""
        self.findings.append((finding, self.rows_between(0)))
        self.healthy[list(finding.columns)] = False

    def replace(self, finding: Finding, affected: np.ndarray, values: np.ndarray) -> None:
        """Record a fault, and put `values` in its columns in the affected rows."""
        columns = list(finding.columns)
        self.values[columns] = np.where(affected, values, self.values[columns])
        self.findings.append((finding, affected))
        self._scores = self._marginal_surprise = None

    def remove(self, finding: Finding, affected: np.ndarray) -> None:
        """Record a fault, and make its column absent in the affected rows."""
        (column,) = finding.columns
        self.replace(finding, affected, np.array(np.nan))
        if self.absent is None:
            self.absent = np.zeros(self.values.shape, dtype=bool)
        self.absent[column] |= affected
        self.healthy[column] = False

    def repaired(self, columns: list[int]) -> Rows:
        """The rows with the repairs of these columns."""
        rows, layout = self.rows, self.layout
        cells = rows.cells.copy()
        for column in columns:
            start, values = layout.starts[column], self.values[column]
            if isinstance(layout.columns[column], Number) and layout.columns[column].has_empties:
                changed = np.isnan(values) != np.isnan(cells[:, start])
                cells[changed, start + 1] = np.isnan(values[changed])
            cells[:, start] = values
        repaired = Rows(rows.schema, cells, rows.absent, self._repaired_frame(columns))
        if self.absent is None or not self.absent[columns].any():
            return repaired
        absent = np.zeros((len(rows), len(rows.schema.columns)), dtype=bool)
        absent[:, layout.positions[columns]] = self.absent[columns].T
        return repaired.masked(absent)

    def _repaired_frame(self, columns: list[int]) -> pd.DataFrame | None:
        """The user's cells with the repairs, for a wrapped model, which may know rarer levels."""
        frame = self.rows.frame
        if frame is None:
            return None
        frame = frame.copy(deep=False)
        headers = self.rows.schema.match(frame.columns)
        for finding, affected in self.findings:
            for column, other in zip(finding.columns, finding.columns[::-1], strict=True):
                header = headers.get(self.layout.names[column])
                if column not in columns or header is None:
                    continue
                if column < self.layout.number_count:
                    frame[header] = self.values[column]
                    continue
                levels = self.layout.columns[column].decode(self.values[column])
                if finding.kind == "swap":
                    levels = self.written(other).to_numpy(object)
                frame[header] = np.where(affected, levels, frame[header].to_numpy(object))
        return frame


@lru_cache(maxsize=16)
def _sample_positions(count: int) -> np.ndarray:
    """All rows of a small batch, or evenly spaced pairs and the last rows of a large one."""
    if count <= BLOCK_ROWS:
        return np.arange(count)
    pairs = (BLOCK_ROWS - LEVEL_ROWS) // 2
    firsts = np.arange(pairs) * (count - LEVEL_ROWS) // pairs
    return np.append(firsts[:, None] + np.arange(2), np.arange(count - LEVEL_ROWS, count))
