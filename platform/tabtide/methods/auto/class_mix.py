"""Follow the class mix of a stream, as far as a change of mix explains what is seen.

The long run is compared with the source, and the latest rows with whichever of the two is a valid
reference. When the latest rows contradict their reference, all earlier evidence is dropped.
"""

import math
from typing import Any

import numpy as np

from tabtide.data.source import Labelled
from tabtide.methods.auto.mixture_fit import MIN_VARIANCE, Layout, MixtureFit, fit_mixture
from tabtide.methods.auto.moving_sums import MovingSums
from tabtide.methods.auto.settings import AutoSettings
from tabtide.models.calibration import TINY, reweight
from tabtide.models.model import Model

MAX_CLASSES = 200
"""The cost of a fit grows with the cube of the number of classes."""
MAX_BINS_PER_CLASS = 6
MIN_BIN_ROWS = 5
"""The source has at least this many rows for each bin and each class that it reports."""
MIN_UPDATE_ROWS = 32
"""Smaller batches are summed until there are this many rows."""
MIN_WEIGHT = 0.05
MAX_RUN_EVIDENCE = 100.0
"""The bound lets a long calm outweigh the runs before it."""
ODDS_FLOOR = 1e-3
MIN_WATCHED_SHARE = 0.1
"""The spread of a class's log-odds counts if the class has this share of the source."""
FULL_RELEVANCE = 0.1
"""A column counts fully if it explains this share of what the most relevant one does."""


class MixFeatures:
    """Sums each class's probability times a row's score bin and its dense columns.

    A row's bin is its likeliest class under equal priors, and the quantile of that probability.
    """

    def __init__(self, model: Model, edges: np.ndarray) -> None:
        schema = model.schema
        self.prior, self.edges = model.prior, edges
        is_date = np.array([column.kind == "date" for column in schema.columns])
        # Dates move in every stream, whatever its class mix.
        self.columns = np.flatnonzero(~is_date[schema.owners[schema.layout.origins]])
        self.numbers = int((self.columns < len(schema.layout.numbers)).sum())
        self.bins = edges.size + len(edges)

    def layout(self, source: MovingSums) -> Layout:
        """A column's relevance grows with the share of its variance that the classes explain.

        One that is unrelated to the class cannot have moved the scores, so it may move freely.
        """
        by_bin, by_column, _ = np.split(source.mean, np.cumsum([self.bins, len(self.columns)]), 1)
        mix, mean = by_bin.sum(axis=1) + TINY, by_column.sum(axis=0)
        variances = np.abs(mean * (1 - mean)) + MIN_VARIANCE
        variances[: self.numbers] = 1
        explained = mix @ (by_column / mix[:, None] - mean) ** 2 / variances
        relevance = explained / (FULL_RELEVANCE * explained.max(initial=0) + TINY)
        watched = np.r_[relevance[: self.numbers] > 0.5, mix >= min(MIN_WATCHED_SHARE, mix.max())]
        return Layout(self.bins, self.numbers, np.minimum(relevance, 1) ** 2, watched)

    def sums(self, p: np.ndarray, dense: np.ndarray) -> MovingSums:
        """The sums over some rows: (classes, features)."""
        likeliest, confidence = _balanced_vote(p, self.prior)
        quantile = (confidence > self.edges.T[:, likeliest]).sum(axis=0)
        bins = likeliest * (self.edges.shape[1] + 1) + quantile
        classes, width = p.shape[1], self.bins
        cells = bins + width * np.arange(classes)[:, None]
        by_bin = np.bincount(cells.ravel(), p.T.ravel(), classes * width).reshape(classes, width)
        by_column = self.column_sums(p, p, dense)
        return MovingSums.of(np.concatenate([by_bin, by_column], axis=1), len(p))

    def column_sums(self, memberships: np.ndarray, p: np.ndarray, dense: np.ndarray) -> np.ndarray:
        """Each class's sums of the columns, of the numbers and log-odds, and of their squares."""
        by_class = memberships.T.astype(dense.dtype)
        log_odds = np.log((p + ODDS_FLOOR) / (1 - p + ODDS_FLOOR))
        values = np.concatenate([dense[:, self.columns[: self.numbers]], log_odds], axis=1)
        sums = [(by_class @ dense)[:, self.columns], by_class @ values, by_class @ values**2]
        return np.concatenate(sums, axis=1)


def summarise(model: Model, validation: Labelled, p: np.ndarray) -> dict[str, Any] | None:
    """The edges of the score bins, and the features' sums over the validation rows."""
    classes = len(model.classes)
    bins = min(MAX_BINS_PER_CLASS, len(p) // (MIN_BIN_ROWS * classes))
    if classes > MAX_CLASSES or not bins:
        return None
    likeliest, confidence = _balanced_vote(p, model.prior)
    balancing = p @ (1 / model.prior)
    edges = np.empty((classes, bins - 1))
    for label in range(classes):
        members = likeliest == label
        if members.sum() < MIN_BIN_ROWS * bins:
            members[:] = True
        edges[label] = np.quantile(
            confidence[members],
            np.arange(1, bins) / bins,
            weights=balancing[members],
            method="inverted_cdf",
        )
    # An edge must not be one row's score, and tied scores must not straddle it through rounding.
    edges = 1 - np.exp(np.round(np.log(1 - edges + 1e-12), 2) - 0.005)
    features, dense = MixFeatures(model, edges), validation.rows.dense
    by_bin = features.sums(p, dense).sums[:, : features.bins]
    # The columns' means come from the labels, since `p` lacks whatever the model does not use.
    one_hot = np.eye(classes)[validation.labels]
    by_column = features.column_sums(one_hot, p, dense)
    counts = one_hot.sum(axis=0)[:, None]
    # The mean of a class with very few rows would give them away.
    overall = by_column.sum(axis=0) / len(p)
    means = np.where(counts < MIN_BIN_ROWS, overall, by_column / counts.clip(1))
    sums = np.hstack([by_bin, by_bin.sum(axis=1, keepdims=True) * means])
    return {"edges": edges, "sums": sums, "rows": len(p)}


class ClassMix:
    """Applies Bayes' rule for the class mix of the latest rows."""

    def __init__(self, model: Model, summary: dict[str, Any], settings: AutoSettings) -> None:
        self.settings = settings
        self.features = MixFeatures(model, summary["edges"])
        self.source = MovingSums.of(summary["sums"], summary["rows"])
        self.layout = self.features.layout(self.source)
        self.no_rows = MovingSums(np.zeros_like(self.source.sums))
        self.no_change = np.ones(len(model.classes))
        self.pending = self.latest = self.long_run = self.no_rows
        self.weights = self.no_change
        self.probation = 0.0
        """The rows that must still come before a class mix is corrected again."""
        self.run_evidence = 0.0
        """The cumulative sum (CUSUM) of the evidence that the class mix comes in runs."""

    def correct(self, p: np.ndarray, dense: np.ndarray, learn: bool) -> np.ndarray:
        """Reweight a block's probabilities, after learning from the block if `learn`."""
        if learn:
            self.pending = self.pending.add(self.features.sums(p, dense))
            if self.pending.weight >= MIN_UPDATE_ROWS:
                self.weights = self._update(self.pending)
                self.pending = self.no_rows
        return reweight(p, self.weights) if (self.weights != 1).any() else p

    def _update(self, block: MovingSums) -> np.ndarray:
        """Take in a block, and return the class weights for it."""
        settings, earlier = self.settings, self.long_run
        if self.latest.weight and self._mean_score_change(block) > settings.run_significance:
            self.latest = self.no_rows
        self.latest = self.latest.add(block, settings.short_memory)
        self.long_run = earlier.add(block, settings.long_memory)
        self.probation = max(self.probation - block.weight, 0.0)

        overall = self._fit(self.long_run, self.source)
        level = self._level(overall)
        if level is not self.no_change:
            reference, usual, tolerance = self.source, overall.weights, settings.column_tolerance
        elif earlier.weight:
            reference, usual, tolerance = earlier, self.no_change, settings.run_tolerance
        else:
            return self.no_change

        run = self._fit(self.latest, reference)
        if not self._accepts(run, tolerance):
            self.latest = self.long_run = block
            self.probation, self.run_evidence = settings.probation_rows, 0.0
            return self.no_change
        excess = run.change_from(usual) - self._by_chance(settings.significance)
        evidence = self.run_evidence + excess * min(block.weight / settings.short_memory, 1)
        self.run_evidence = min(max(evidence, 0.0), MAX_RUN_EVIDENCE)
        if self.probation:
            return self.no_change

        if run.change_from(self.no_change) < run.change_from(level):
            level = self.no_change  # the latest rows are back at the source's mix
        has_runs = settings.track and self.run_evidence > settings.min_run_evidence
        weights = self._shrink(run, level) if has_runs else level
        if (weights != 1).any() and settings.guard and self._is_slice(run, reference):
            return self.no_change
        return np.maximum(weights, MIN_WEIGHT)

    def _level(self, overall: MixtureFit) -> np.ndarray:
        """The long run's weights against the source, if they are accepted and beyond doubt.

        A weak model turns a slight move of the columns into a large change of mix, and the tests
        cannot tell these apart until the change is far above the misfit that they allow.
        """
        settings = self.settings
        change = overall.change_from(self.no_change)
        needed = self._by_chance(settings.level_significance)
        if not settings.reweight or change <= needed:
            return self.no_change
        if not self._accepts(overall, settings.column_tolerance):
            return self.no_change
        return 1 + (1 - (needed / change) ** 2) * (overall.weights - 1)

    def _is_slice(self, run: MixtureFit, reference: MovingSums) -> bool:
        """Whether the latest rows may be a slice of a sorted file, whose slices resemble runs."""
        settings = self.settings
        if run.least_spread < settings.min_spread:
            return True
        if reference is self.source:
            return False
        if reference.weight < settings.probation_rows:
            return True
        return self._fit(self.latest, self.source).least_spread < settings.min_spread

    def _mean_score_change(self, block: MovingSums) -> float:
        """The largest squared z-score between a class's mean probability here and lately."""
        bins = self.layout.bins
        now, before = block.mean[:, :bins], self.latest.mean[:, :bins]
        both = (now + before) / 2
        variances = (both**2 / (both.sum(axis=0) + TINY)).sum(axis=1) - both.sum(axis=1) ** 2
        noise = 1 / block.effective_rows + 1 / self.latest.effective_rows
        return float(((now - before).sum(axis=1) ** 2 / (noise * variances + TINY)).max())

    def _fit(self, sample: MovingSums, reference: MovingSums) -> MixtureFit:
        return fit_mixture(sample, reference, self.layout)

    def _accepts(self, fit: MixtureFit, column_tolerance: float) -> bool:
        settings = self.settings
        return not settings.guard or fit.explains(settings.score_tolerance, column_tolerance)

    def _shrink(self, fit: MixtureFit, baseline: np.ndarray) -> np.ndarray:
        """The James-Stein estimate between the baseline's weights and the fitted ones."""
        change, by_chance = fit.change_from(baseline), self._by_chance(1.0)
        if change <= by_chance:
            return baseline
        return baseline + (1 - by_chance / change) * (fit.weights - baseline)

    def _by_chance(self, for_two_classes: float) -> float:
        """A threshold on a chi-squared, raised for each further class's degree of freedom."""
        further_classes = len(self.no_change) - 2
        return for_two_classes + further_classes + 2 * math.sqrt(further_classes)

    def state_dict(self) -> dict[str, Any]:
        """Three sets of sums, and the weights that they gave."""
        return {
            "pending": self.pending._asdict(),
            "latest": self.latest._asdict(),
            "long_run": self.long_run._asdict(),
            "weights": self.weights,
            "probation": self.probation,
            "run_evidence": self.run_evidence,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.pending = MovingSums(**state["pending"])
        self.latest = MovingSums(**state["latest"])
        self.long_run = MovingSums(**state["long_run"])
        self.weights, self.probation = state["weights"], state["probation"]
        self.run_evidence = state["run_evidence"]


def _balanced_vote(p: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likeliest class under equal priors, and that class's probability."""
    ratios = p.T / prior[:, None]
    return ratios.argmax(axis=0), ratios.max(axis=0) / ratios.sum(axis=0)
