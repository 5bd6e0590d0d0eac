"""A mixture of Gaussians with low-rank covariances, and its expectation given some coordinates."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

RIDGE = 0.02
"""The share of a coordinate's overall variance that is added to it in every component."""
MAX_RANK = 32
MAX_COMPONENTS = 16
MAX_LOADINGS = 2**17
"""A wide table gets fewer components, so that the mixture stays small and quick."""
MIN_ROWS = 16
"""No component describes fewer rows, since it would nearly reveal them."""
MIN_SPLIT_ROWS = 128


class Mixture(NamedTuple):
    """Component k has the covariance `loadings[k] @ loadings[k].T + diag(noise[k])`."""

    weights: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, strata: np.ndarray) -> Self:
        """Fit one component to each stratum of the rows, or several if it is large.

        `x` has the shape (rows, coordinates), and `strata` holds a finished number for each row.
        """
        rank = min(MAX_RANK, x.shape[1])
        floor = RIDGE * x.var(axis=0) + 1e-3
        count = min(MAX_COMPONENTS, MAX_LOADINGS // (rank * x.shape[1]))
        parts = []
        for group in _groups(x, strata, count):
            mean = x[group].mean(axis=0)
            centred = x[group] - mean
            loadings = principal_axes(centred, rank)
            unexplained = (centred.var(axis=0) - (loadings**2).sum(axis=1)).clip(0)
            parts.append((len(group) / len(x), mean, loadings, unexplained + floor))
        return cls(*(np.array(part, dtype=np.float32) for part in zip(*parts, strict=True)))

    def expect(self, x: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Return each row's expected other coordinates, given those that the mask `seen` marks."""
        log_densities, expectations = [], []
        for weight, mean, loadings, noise in zip(*self, strict=True):
            scale = np.sqrt(noise[seen], dtype=float)
            axes = loadings[seen] / scale[:, None]
            deviations = (x[:, seen] - mean[seen]) / scale
            # By Woodbury's identity, only a matrix of the size of the rank is inverted.
            precision = np.eye(axes.shape[1]) + axes.T @ axes
            projected = deviations @ axes
            factors = projected @ np.linalg.inv(precision)
            distance = (deviations**2).sum(axis=1) - (projected * factors).sum(axis=1)
            log_determinant = np.linalg.slogdet(precision)[1] + 2 * np.log(scale).sum()
            log_densities.append(np.log(weight) - (distance + log_determinant) / 2)
            expectations.append(mean[~seen] + factors @ loadings[~seen].T)
        return np.einsum("kn,knd->nd", softmax(log_densities, axis=0), expectations)


def _groups(x: np.ndarray, strata: np.ndarray, count: int) -> list[np.ndarray]:
    """Make about `count` groups, by splitting the widest one along its first principal axis."""
    pooled = np.where(np.bincount(strata)[strata] < MIN_ROWS, -1, strata)
    groups = [np.flatnonzero(pooled == stratum) for stratum in np.unique(pooled)]
    groups = [group for group in groups if len(group) >= MIN_ROWS] or groups
    finished: list[np.ndarray] = []
    while groups and len(groups) + len(finished) < count:
        sums_of_squares = [len(group) * x[group].var(axis=0).sum() for group in groups]
        group = groups.pop(int(np.argmax(sums_of_squares)))
        centred = x[group] - x[group].mean(axis=0)
        side = centred @ principal_axes(centred, 1)[:, 0] > 0
        if min(side.sum(), (~side).sum()) < MIN_SPLIT_ROWS:
            finished.append(group)
        else:
            groups += [group[side], group[~side]]
    return groups + finished


def principal_axes(centred: np.ndarray, rank: int) -> np.ndarray:
    """Return the leading axes as columns, each as long as the standard deviation along it."""
    rows, width = centred.shape
    if width <= rows:
        variances, axes = np.linalg.eigh(centred.T @ centred / rows)
        axes = axes * np.sqrt(variances.clip(0))
    else:
        axes = centred.T @ np.linalg.eigh(centred @ centred.T)[1] / np.sqrt(rows)
    return np.pad(axes[:, ::-1][:, :rank], [(0, 0), (0, max(0, rank - axes.shape[1]))])
