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
"""No component describes fewer rows, which it would all but store."""
MIN_SPLIT_ROWS = 128


class Mixture(NamedTuple):
    """Component k has the covariance `loadings[k] @ loadings[k].T + diag(noise[k])`."""

    weights: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, strata: np.ndarray) -> Self:
        """One component for each stratum of the rows, or several if it is large."""
        rank, floor = min(MAX_RANK, x.shape[1]), RIDGE * x.var(axis=0) + 1e-3
        count = min(MAX_COMPONENTS, MAX_LOADINGS // (rank * x.shape[1]))
        parts = []
        for group in _groups(x, strata, count):
            mean = x[group].mean(axis=0)
            centred = x[group] - mean
            loadings = principal_axes(centred, rank)
            left = (centred.var(axis=0) - (loadings**2).sum(axis=1)).clip(0)
            parts.append((len(group) / len(x), mean, loadings, left + floor))
        return cls(*(np.array(part, dtype=np.float32) for part in zip(*parts, strict=True)))

    def expect(self, x: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The mean of the other coordinates of each row, given those that are `seen`."""
        fits, guesses = [], []
        for weight, mean, loadings, noise in zip(*self, strict=True):
            spread = np.sqrt(noise[seen], dtype=float)
            axes, gaps = loadings[seen] / spread[:, None], (x[:, seen] - mean[seen]) / spread
            # By Woodbury's identity, only a matrix of the size of the rank is inverted.
            precision = np.eye(axes.shape[1]) + axes.T @ axes
            projected = gaps @ axes
            factors = projected @ np.linalg.inv(precision)
            distance = (gaps**2).sum(axis=1) - (projected * factors).sum(axis=1)
            volume = np.linalg.slogdet(precision)[1] + 2 * np.log(spread).sum()
            fits.append(np.log(weight) - (distance + volume) / 2)
            guesses.append(mean[~seen] + factors @ loadings[~seen].T)
        return np.einsum("kn,knd->nd", softmax(fits, axis=0), guesses)


def _groups(x: np.ndarray, strata: np.ndarray, count: int) -> list[np.ndarray]:
    """Cut the strata into about `count` groups, each time the widest across its longest axis."""
    pooled = np.where(np.bincount(strata)[strata] < MIN_ROWS, -1, strata)
    groups = [np.flatnonzero(pooled == stratum) for stratum in np.unique(pooled)]
    groups = [group for group in groups if len(group) >= MIN_ROWS] or groups
    whole: list[np.ndarray] = []
    while groups and len(groups) + len(whole) < count:
        group = groups.pop(int(np.argmax([len(g) * x[g].var(axis=0).sum() for g in groups])))
        centred = x[group] - x[group].mean(axis=0)
        side = centred @ principal_axes(centred, 1)[:, 0] > 0
        if min(side.sum(), (~side).sum()) < MIN_SPLIT_ROWS:
            whole.append(group)
        else:
            groups += [group[side], group[~side]]
    return groups + whole


def principal_axes(centred: np.ndarray, rank: int) -> np.ndarray:
    """The leading axes as columns, each as long as the standard deviation along it."""
    rows, width = centred.shape
    if width <= rows:
        variances, axes = np.linalg.eigh(centred.T @ centred / rows)
        axes = axes * np.sqrt(variances.clip(0))
    else:
        axes = centred.T @ np.linalg.eigh(centred @ centred.T)[1] / np.sqrt(rows)
    return np.pad(axes[:, ::-1][:, :rank], [(0, 0), (0, max(0, rank - axes.shape[1]))])
