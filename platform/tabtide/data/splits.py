"""Divide a table's rows into training, validation and test parts."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd

from tabtide.data.dates import dates, holds_dates
from tabtide.data.files.reading import Dialect, as_frame, read_like
from tabtide.data.headers import find_header
from tabtide.data.numbers import as_text, distinct_text
from tabtide.data.target import infer_problem
from tabtide.data.type_inference import nested, why_useless
from tabtide.errors import TabtideError

MAX_VALIDATION_ROWS = 20_000
_TIME_NAME = re.compile("time|date|year|quarter|month|week|day|hour|period|step|(^|_)ts?$", re.I)


def split_validation(
    frame: pd.DataFrame,
    target: str,
    validation: pd.DataFrame | str | None = None,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return training and validation rows: at random, as given, or by a time or group column."""
    target = find_header(frame, target, "target column")
    if isinstance(validation, float | int | tuple):
        raise TabtideError(
            "`validation` is a table that holds the target, or a time or group column to split by."
        )
    if validation is not None and not isinstance(validation, str):
        return frame, as_frame(validation)
    size = validation_size(len(frame))
    if validation is None:
        groups = twin_groups(frame.drop(columns=target))
        held = _random_groups(groups, size, seed)
    else:
        groups, held = _by_column(frame, validation, size, seed)
    held = _keep_classes(frame[target], groups, held)
    if held.all() or not held.any():
        by = "" if validation is None else f" by {validation!r}"
        raise TabtideError(
            f"The {len(frame)} rows cannot be divided{by} into training and validation rows. "
            "Bring more rows, or give a separate validation table."
        )
    return frame[~held], frame[held]


def validation_choice(
    name: str | None, frame: pd.DataFrame, dialect: Dialect
) -> pd.DataFrame | str | None:
    """Return what a command or a spec means by `validation`: a column, or else a file."""
    if name is None or name in frame.columns or not Path(name).is_file():
        return name
    return read_like(frame, name, dialect)


def validation_size(rows: int) -> int:
    """Hold out a fifth of a small table and a tenth of a large one, up to a cap."""
    return min(math.ceil(rows / 5), max(1_000, rows // 10), MAX_VALIDATION_ROWS)


def twin_groups(features: pd.DataFrame) -> np.ndarray:
    """Number the rows so that copies of one row share a number, and so stay on one side."""
    # Copies that were made by oversampling are often given ids of their own.
    features = features.loc[:, [not _is_row_id(cells) for _, cells in features.items()]]
    if features.columns.empty:
        return np.arange(len(features))
    groups = pd.factorize(row_hashes(features))[0]
    # A row that makes up a good part of the table is a common case, not a copy: a table of a
    # few yes/no columns holds nothing else, and training must see each of them.
    common = np.bincount(groups)[groups] > max(5, len(groups) / 50)
    return pd.factorize(np.where(common, -1 - np.arange(len(groups)), groups))[0]


def _is_row_id(cells: pd.Series) -> bool:
    if (
        cells.dtype.kind in "bmM"
        or nested(cells.head(1000)).any()
        or not cells.head(1000).is_unique
    ):
        return False
    if cells.dtype.kind in "fiu":
        return why_useless(cells, "number") == "id-like"
    return as_text(cells).is_unique and not holds_dates(distinct_text(cells.head(100))[1])


def row_hashes(frame: pd.DataFrame) -> np.ndarray:
    """Hash each row's cells, whatever they hold."""
    plain = {name: as_text(c) if c.dtype == object else c for name, c in frame.items()}
    return pd.util.hash_pandas_object(pd.DataFrame(plain, copy=False), index=False).to_numpy()


def peel(items: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Split off a random `share` of the items as `train_test_split` does. It is returned last."""
    shuffled = items[np.random.RandomState(seed).permutation(len(items))]
    cut = math.ceil(share * len(items))
    return shuffled[cut:], shuffled[:cut]


def latest(times: pd.Series, size: int) -> np.ndarray:
    """Mark about `size` of the latest rows, cutting between two moments."""
    moments, counts = np.unique(times.dropna().to_numpy(), return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(times), dtype=bool)
    from_each = np.cumsum(counts[::-1])[::-1][1:]
    return (times >= moments[1 + np.abs(from_each - size).argmin()]).to_numpy()


def _as_times(cells: pd.Series) -> pd.Series | None:
    """Read a column as times: dates, or numbers under a name such as `year`. Else None."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells if _TIME_NAME.search(str(cells.name)) else None
    dated = cells.dtype.kind == "M" or holds_dates(distinct_text(cells)[1])
    return pd.Series(dates(cells)) if dated else None


def _by_column(
    frame: pd.DataFrame, column: str, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Hold out the latest rows of a time column, or whole groups of any other."""
    column = find_header(frame, column, "validation column")
    groups = pd.factorize(frame[column], use_na_sentinel=False)[0]
    times = _as_times(frame[column])
    return groups, _random_groups(groups, size, seed) if times is None else latest(times, size)


def _random_groups(groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Mark whole groups, drawn at random, that hold about `size` rows."""
    counts = np.bincount(groups)
    order = np.random.default_rng(seed).permutation(len(counts))
    # A group far larger than the validation set comes last, so that training keeps it.
    order = order[np.argsort(counts[order] > 2 * size, kind="stable")]
    taken = 1 + np.abs(np.cumsum(counts[order]) - size).argmin() if len(order) else 0
    return np.isin(groups, order[:taken])


def _keep_classes(labels: pd.Series, groups: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Move one group to the training rows for each class that they would otherwise lack."""
    codes, classes = pd.factorize(labels)
    if len(classes) > min(100, len(labels) / 2) and infer_problem(labels) == "regression":
        return held  # a measurement, not classes
    for code in np.setdiff1d(codes[held], codes[~held]):
        rows = codes == code
        if held[rows].all():
            held = held & (groups != groups[rows.argmax()])
    return held
