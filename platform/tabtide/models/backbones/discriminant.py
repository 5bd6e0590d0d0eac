"""Mixture discriminant analysis (Hastie and Tibshirani, 1996), for rows that lack columns.

Each class is a mixture of Student-t distributions over the standardised numbers. The marginal of
such a distribution over any subset of the columns has a closed form. The classifier is therefore
as good without some columns as if it had been fitted again without them.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans2

from tabtide.data.privacy import MIN_ROWS
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled

MAX_COLUMNS = 256
MAX_COVARIANCE_CELLS = 2**20
"""Over all components. A wide table of many classes gets fewer components, or no classifier."""
MAX_TRAINING_ROWS = 20_000
MAX_COMPONENTS = 4
"""For each class."""
ROWS_PER_COMPONENT = 150
DEGREES_OF_FREEDOM = 8
RIDGE = 1e-3


class MixtureDiscriminant(NamedTuple):
    """The components of all the classes, one after another on the first axis."""

    classes: np.ndarray
    sizes: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def fit(cls, train: Labelled, classes: int, seed: int) -> Self | None:
        """Fit to a table's numbers, unless it has too few or too many of them."""
        rows, labels = train.sample(MAX_TRAINING_ROWS, seed)
        x = _numbers(rows)
        width = x.shape[1]
        if not 2 <= width <= MAX_COLUMNS or classes * width**2 > MAX_COVARIANCE_CELLS:
            return None
        most = min(MAX_COMPONENTS, MAX_COVARIANCE_CELLS // (classes * width**2))
        owners, groups = [], []
        for label in range(classes):
            for group in _clusters(x[labels == label], most, seed):
                owners.append(label)
                groups.append(group)
        if len(set(owners)) < 2:
            return None

        sizes = np.array([len(group) for group in groups])
        scatters = np.array([len(group) * np.cov(group.T, bias=True) for group in groups])
        # Each covariance is shrunk toward the pooled one, which counts as one row for each column.
        pooled = scatters.sum(axis=0) / sizes.sum()
        covariances = (scatters + width * pooled) / (sizes + width)[:, None, None]
        covariances += RIDGE * np.eye(width)
        means = np.array([group.mean(axis=0) for group in groups])
        return cls(np.array(owners), sizes, means, covariances)

    def probabilities(self, rows: Rows, classes: int) -> np.ndarray:
        """Class probabilities, as rows by classes, given the numbers that are not absent."""
        x, absent = _numbers(rows), _absent_numbers(rows)
        members: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(absent):
            members.setdefault(pattern.tobytes(), []).append(row)
        log_density = np.empty((len(rows), len(self.classes)))
        for alike in members.values():
            present = np.flatnonzero(~absent[alike[0]])
            log_density[alike] = self._log_density(x[alike][:, present], present)
        weights = self.sizes * np.exp(log_density - log_density.max(axis=1, keepdims=True))
        by_class = weights @ np.eye(classes)[self.classes]
        return by_class / by_class.sum(axis=1, keepdims=True)

    def _log_density(self, x: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Each row's log density under each component's marginal, up to a shared constant."""
        covariances = self.covariances[:, present[:, None], present]
        deviations = x.T - self.means[:, present, None]
        distances = (deviations * np.linalg.solve(covariances, deviations)).sum(axis=1)
        log_volumes = np.linalg.slogdet(covariances)[1]
        tails = (DEGREES_OF_FREEDOM + len(present)) * np.log1p(distances / DEGREES_OF_FREEDOM)
        return -(log_volumes + tails.T) / 2


def _clusters(x: np.ndarray, most: int, seed: int) -> list[np.ndarray]:
    """One class's rows in clusters. A cluster whose mean would give its rows away is left out."""
    count = min(len(x) // ROWS_PER_COMPONENT, most, len(np.unique(x, axis=0)))
    clusters = [x]
    if count > 1:
        _, assigned = kmeans2(x, count, minit="++", seed=seed)
        clusters = [x[assigned == cluster] for cluster in range(count)]
    return [cluster for cluster in clusters if len(cluster) >= MIN_ROWS]


def _numbers(rows: Rows) -> np.ndarray:
    """The standardised numbers, with zero for an empty cell."""
    return rows.dense[:, : len(rows.schema.layout.numbers)].astype(float)


def _absent_numbers(rows: Rows) -> np.ndarray:
    """Rows by numbers: true where the column is absent and no imputer has filled it."""
    numbers = rows.schema.layout.numbers
    if rows.absent is None:
        return np.zeros((len(rows), len(numbers)), dtype=bool)
    return rows.absent[:, rows.schema.owners[numbers]] & np.isnan(rows.cells[:, numbers])
