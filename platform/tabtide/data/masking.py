"""Random removal of cells, which teaches a model to do without columns."""

import numpy as np

from tabtide.data.rows import Rows

COMPLETE_SHARE = 0.5
MAX_RATE = 0.9


def mask_at_random(rows: Rows, rng: np.random.Generator, complete: float = COMPLETE_SHARE) -> Rows:
    """Leave a share of the rows whole; each other row loses cells at a rate of its own."""
    rates = rng.uniform(0, MAX_RATE, len(rows)) * (rng.random(len(rows)) >= complete)
    return rows.masked(rng.random((len(rows), len(rows.schema.columns))) < rates[:, None])


def shared_masks(rows: int, columns: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of rows by columns, in which each row has one of `count` random patterns."""
    rates = rng.uniform(0, MAX_RATE, (count, 1))
    patterns = rng.random((count, columns)) < rates
    return patterns[rng.integers(count, size=rows)]
