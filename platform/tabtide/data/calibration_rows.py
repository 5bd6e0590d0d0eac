"""Set some validation rows aside, so that intervals are calibrated on rows that tuned nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tabtide.data.source import Labelled, Source
from tabtide.data.splits import twin_groups

MIN_VALIDATION_ROWS = 60
"""Fewer are not divided: neither part would be of any use."""
MAX_CALIBRATION_ROWS = 2000


def split_calibration(source: Source) -> tuple[Source, Labelled]:
    """The source with two thirds of its validation rows, and the other third for calibration.

    The split is the same at every call, and keeps the copies of a row on one side.
    """
    rows, labels = source.validation
    if len(labels) < MIN_VALIDATION_ROWS:
        return source, source.validation
    groups = twin_groups(pd.DataFrame(rows.cells))
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    sizes = np.cumsum(np.bincount(groups)[order])
    wanted = min(len(labels) // 3, MAX_CALIBRATION_ROWS)
    held = np.isin(groups, order[sizes <= wanted])
    tuning, calibration = np.flatnonzero(~held), np.flatnonzero(held)
    return (
        replace(source, validation=Labelled(rows[tuning], labels[tuning])),
        Labelled(rows[calibration], labels[calibration]),
    )
