"""A mixture of Gaussians with low-rank covariances, and its expectation given some coordinates."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

RIDGE = 0.05
"""The share of a coordinate's overall variance that is added to it in every component."""


class Mixture(NamedTuple):
    """Component k has the covariance `loadings[k] @ loadings[k].T + diag(noise[k])`."""

    weights: np.ndarray
    means: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, groups: Sequence[np.ndarray], rank: int) -> Self:
        """One component for each group of rows."""
        floor = RIDGE * x.var(axis=0) + 1e-3
        parts = []
        for group in groups:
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


def principal_axes(centred: np.ndarray, rank: int) -> np.ndarray:
    """The leading axes as columns, each as long as the standard deviation along it."""
    rows, width = centred.shape
    if width <= rows:
        variances, axes = np.linalg.eigh(centred.T @ centred / rows)
        axes = axes * np.sqrt(variances.clip(0))
    else:
        axes = centred.T @ np.linalg.eigh(centred @ centred.T)[1] / np.sqrt(rows)
    return np.pad(axes[:, ::-1][:, :rank], [(0, 0), (0, max(0, rank - axes.shape[1]))])
