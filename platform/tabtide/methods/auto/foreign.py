"""Categories that have become far commoner than the source explains, and so mean something new."""

import numpy as np
from scipy.special import chdtri, rel_entr

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Labelled

FOREIGN = 4.0
"""A category is foreign once it is this many times as common as in any class of the source."""
TELLING = 1.5
"""A level that is this many times as common in one class as in another tells them apart..."""
CHANCE = 0.01
"""...unless a gap as large is more likely than this to be luck."""
STRAY_ROWS, STRAY_SHARE = 30, 0.001
"""A level below both was an exception in the source, and says nothing of a stream full of it."""


def telling_levels(train: Labelled, classes: int) -> np.ndarray:
    """For each level of each category, end to end, whether it told the classes apart."""
    rows, labels = train
    sizes, found = np.bincount(labels, minlength=classes).clip(1), [np.empty(0, dtype=bool)]
    for i in rows.schema.layout.categories:
        known, levels = ~np.isnan(rows.cells[:, i]), rows.schema.features[i].levels
        pairs = rows.cells[known, i].astype(np.intp) * classes + labels[known]
        counts = np.bincount(pairs, minlength=levels * classes).reshape(levels, classes)
        due = counts.sum(axis=1, keepdims=True) * sizes / sizes.sum()
        sure = 2 * rel_entr(counts, due).sum(axis=1) > chdtri(classes - 1, CHANCE)  # a G-test
        sure &= counts.sum(axis=1) >= min(STRAY_ROWS, STRAY_SHARE * len(labels))
        shares = counts / sizes
        found.append(sure & (shares.max(axis=1) > TELLING * shares.min(axis=1)))
    return np.concatenate(found)


def ceilings(schema: Schema, means: np.ndarray, rows: int) -> np.ndarray:
    """The share of the stream above which each dense position is foreign."""
    named = np.array([column.kind == "category" for column in schema.columns])
    watched = named[schema.owners[schema.layout.origins]]
    return np.where(watched, FOREIGN * (means.max(axis=0) + 1 / rows), np.inf)


def set_aside(rows: Rows, slots: np.ndarray, telling: np.ndarray) -> Rows:
    """The rows with the categories in these one-hot slots made unknown, but for telling levels."""
    layout = rows.schema.layout
    found, which = np.nonzero(rows.dense[:, slots])
    slots, features = slots[which], layout.origins[slots[which]]
    idle = ~telling[layout.first_levels[features] + rows.cells[found, features].astype(np.intp)]
    if not idle.any():
        return rows
    cells, dense = rows.cells.copy(), rows.dense.copy()
    cells[found[idle], features[idle]], dense[found[idle], slots[idle]] = np.nan, 0
    rows = Rows(rows.schema, cells, rows.absent, rows.frame)
    rows.memo("dense", lambda: dense)  # laying the rows out again would take far longer
    return rows
