"""Decision rules: from probabilities of the shape (rows, classes) to class codes.

Most rules predict the class with the largest weighted probability. They choose the weights among
a few candidates, by the confusion counts that the probabilities themselves lead one to expect.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from tabtide.models.calibration import TINY
from tabtide.models.output import widen

TOLERANCE = 0.002
"""Rules whose expected F1 is this close to the best are equal, and the most accurate is taken."""
EXPONENTS = np.linspace(0, 1, 11)
"""Macro-F1 weights each class by its share to the power of minus one of these."""
DEFAULT_EXPONENT = 0.5
"""The largest exponent for a model that has no summary of its source probabilities."""
THRESHOLDS = 1 / (1 + np.exp(-np.linspace(-8, 8, 321)))
"""The candidates for an objective that is about one class."""
SHORT_MEMORY, LONG_MEMORY = 256, 16_384
"""The rows after which a row's weight in the expected counts has fallen by a factor of e."""
SOURCE_ROWS = 64
"""The source counts as this many rows at the start of a stream."""
UNEVEN_SOURCE_ROWS = 20_000
"""It counts as this many more if the stream's parts differ as much as the source's rows do."""
MAX_SAMPLE = 256
"""The rows of a batch on which the candidates for macro-F1 are compared."""
BUDGET_WINDOW = 512
BUDGET_SLACK = 0.08
"""How far the number of flagged rows may be from the budget so far, as a share of it."""

State = dict[str, np.ndarray]


class Decided(NamedTuple):
    """A rule's class codes for a batch, and its state after that batch."""

    decisions: np.ndarray
    state: State


class Rule(ABC):
    """A pure function of a batch and a state. The state is empty at the start of a stream."""

    @abstractmethod
    def decide(self, p: np.ndarray, state: State) -> Decided:
        """Decide a batch."""


class LeastCost(Rule):
    """The class of the least expected cost. Between equal costs, the likelier class."""

    def __init__(self, costs: np.ndarray) -> None:
        self.costs = costs

    def decide(self, p: np.ndarray, state: State) -> Decided:
        known, classes = len(self.costs), p.shape[1]
        costs = 1 - np.eye(classes)
        costs[:known, :known] = self.costs
        costs[:known, known:] = self.costs.max(axis=1, keepdims=True)
        return Decided((p @ costs - TINY * p).argmin(axis=1), state)


class Likeliest(Rule):
    """The likeliest class, which maximises accuracy."""

    def decide(self, p: np.ndarray, state: State) -> Decided:
        return Decided(p.argmax(axis=1), state)


class SourceWeight:
    """How many rows the source counts as, beside the rows of the stream so far.

    If the scores differ much between parts of the stream, as in a sorted file, the rows so far are
    a poor sample of those to come. So the weight grows with the variance between the parts. The
    score is the log-odds of the commonest class.
    """

    def __init__(self, source_scores: np.ndarray, prior: np.ndarray) -> None:
        self.commonest = prior.argmax()
        self.source_variance = self._log_odds(source_scores).var() if len(source_scores) else 1.0

    def __call__(self, p: np.ndarray, state: State) -> tuple[float, State]:
        """The weight for a batch, and the state after that batch."""
        seen = state.get("seen", np.zeros(1)) + len(p)
        part = state.get("part", np.zeros(2))
        moments = state.get("moments", np.zeros(3))
        if seen > SOURCE_ROWS:  # on the first rows, a method is still settling
            part = part + np.array([len(p), self._log_odds(p).sum()])
        rows, total = part
        if rows >= SHORT_MEMORY:
            latest = rows * (total / rows) ** np.arange(3)
            moments, part = _accumulate(moments, latest, rows, LONG_MEMORY), np.zeros(2)
        _, mean, mean_square = moments / (moments[0] + TINY)
        between = (mean_square - mean**2) / (self.source_variance + TINY)
        weight = SOURCE_ROWS + UNEVEN_SOURCE_ROWS * max(between - 1 / SHORT_MEMORY, 0)
        return weight, {"seen": seen, "part": part, "moments": moments}

    def _log_odds(self, p: np.ndarray) -> np.ndarray:
        commonest = p[:, self.commonest].clip(1e-4, 1 - 1e-4)
        return np.log(commonest / (1 - commonest))


class BalancedAccuracy(Rule):
    """The class with the largest ratio of its probability to its mean probability so far."""

    def __init__(self, source_scores: np.ndarray, prior: np.ndarray) -> None:
        self.prior, self.source_weight = prior, SourceWeight(source_scores, prior)

    def decide(self, p: np.ndarray, state: State) -> Decided:
        weight, weight_state = self.source_weight(p, state)
        counts = _accumulate(state.get("counts", np.zeros(1)), p.sum(axis=0), len(p), LONG_MEMORY)
        mix = counts + weight * _with_new_classes(self.prior, p.shape[1])
        return Decided((p / mix).argmax(axis=1), {"counts": counts, **weight_state})


class MacroF1(Rule):
    """The class with the largest p * prior ** -exponent, which is known as logit adjustment.

    The exponent is the source's best, or a lower one if that serves the latest rows better. So
    the rule always lies between the source's own rule and the likeliest class.
    """

    def __init__(self, source_scores: np.ndarray, prior: np.ndarray) -> None:
        self.prior = prior
        self.exponents = EXPONENTS[EXPONENTS <= DEFAULT_EXPONENT]
        self.source_counts = np.zeros((3, len(self.exponents), len(prior)))
        if len(source_scores):
            counts = expected_counts(source_scores, prior ** -EXPONENTS[:, None])
            kept = _most_accurate_of_best(_f1(counts).mean(axis=1), counts) + 1
            self.exponents, self.source_counts = EXPONENTS[:kept], SOURCE_ROWS * counts[:, :kept]

    def decide(self, p: np.ndarray, state: State) -> Decided:
        candidates = _with_new_classes(self.prior, p.shape[1]) ** -self.exponents[:, None]
        sample = p[np.argsort(p[:, 0])[:: -(-len(p) // MAX_SAMPLE)]]
        latest = len(p) * expected_counts(sample, candidates)
        counts = _accumulate(state.get("counts", self.source_counts), latest, len(p), SHORT_MEMORY)
        weights = candidates[_most_accurate_of_best(_f1(counts).mean(axis=1), counts)]
        return Decided((p * weights).argmax(axis=1), {"counts": counts})


class Threshold(Rule):
    """Flag one class from a fixed probability on."""

    def __init__(self, positive: int, threshold: float) -> None:
        self.positive, self.threshold = positive, threshold

    def decide(self, p: np.ndarray, state: State) -> Decided:
        return Decided(_flag(p, self.positive, p[:, self.positive] >= self.threshold), state)


class FittedThreshold(Rule):
    """Flag one class from the threshold that serves its F1, or a floor, over the stream so far.

    A floor on precision takes the most recall that it allows. A floor on recall takes the most
    accurate threshold that meets it.
    """

    def __init__(
        self, kind: str, floor: float, positive: int, source_scores: np.ndarray, prior: np.ndarray
    ) -> None:
        self.kind, self.floor, self.positive = kind, floor, positive
        self.source_weight = SourceWeight(source_scores, prior)
        source_counts = threshold_counts(source_scores[:, positive])
        self.source_shares = source_counts / max(len(source_scores), 1)

    def decide(self, p: np.ndarray, state: State) -> Decided:
        scores = p[:, self.positive]
        before = state.get("counts", np.zeros_like(self.source_shares))
        counts = _accumulate(before, threshold_counts(scores), len(p), LONG_MEMORY)
        weight, weight_state = self.source_weight(p, state)
        if self.kind != "f1":
            weight = SOURCE_ROWS  # a floor is a promise about the rows as they come
        flagged = scores >= self._threshold(*(counts + weight * self.source_shares))
        return Decided(_flag(p, self.positive, flagged), {"counts": counts, **weight_state})

    def _threshold(self, hits: np.ndarray, flagged: np.ndarray, actual: np.ndarray) -> float:
        if self.kind == "precision":
            # Rows at or above the floor never lower the expected precision below it.
            allowed = (hits >= self.floor * flagged) & (flagged > 0)
            return THRESHOLDS[allowed].min(initial=self.floor)
        if self.kind == "recall":
            return min(THRESHOLDS[hits >= self.floor * actual].max(initial=0), 0.5)
        f1 = 2 * hits / (flagged + actual + TINY)
        return min(THRESHOLDS[f1 >= f1.max() - TOLERANCE].max(), 0.5)


class Budget(Rule):
    """Flag a share of the rows: those of a batch that rank highest among the latest rows.

    Whatever has been spent above or below the budget so far is made up for in the next rows.
    """

    def __init__(self, positive: int, share: float) -> None:
        self.positive, self.share = positive, share

    def decide(self, p: np.ndarray, state: State) -> Decided:
        scores = p[:, self.positive]
        rows, spent = state.get("totals", np.zeros(2))
        window = np.r_[state.get("latest", []), scores][-max(BUDGET_WINDOW, len(p)) :]
        unspent = self.share * rows - spent
        places = int(np.clip(round(self.share * len(window) + unspent), 0, len(window)))
        cutoff = np.sort(window)[-places] if places else np.inf
        # A trend or ties in the scores would otherwise flag every row, or none.
        due = unspent + self.share * len(p)
        slack = BUDGET_SLACK * self.share * min(rows, LONG_MEMORY) if len(window) > len(p) else 0
        count = max(round(np.clip((scores >= cutoff).sum(), due - slack, due + slack)), 0)
        flagged = np.zeros(len(p), dtype=bool)
        flagged[np.argsort(-scores, kind="stable")[:count]] = True
        totals = np.array([rows + len(p), spent + flagged.sum()])
        state = {"totals": totals, "latest": window[-BUDGET_WINDOW:]}
        return Decided(_flag(p, self.positive, flagged), state)


def expected_counts(p: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each class's expected shares of true positives, of predictions and of labels.

    `candidates` holds class weights, (candidates, classes). Returns (3, candidates, classes).
    """
    by_class = np.ascontiguousarray(p.T)
    weighted = candidates[:, :, None] * by_class
    chosen = weighted == weighted.max(axis=1, keepdims=True)
    counts = np.empty((3, *candidates.shape))
    counts[0] = np.vecdot(chosen, by_class)
    counts[1] = chosen.sum(axis=2)
    counts[2] = by_class.sum(axis=1)
    return counts / len(p)


def threshold_counts(scores: np.ndarray) -> np.ndarray:
    """One class's expected true positives, predictions and labels at each of `THRESHOLDS`."""
    passed = np.searchsorted(THRESHOLDS, scores, side="right")
    counts = np.full((3, len(THRESHOLDS)), scores.sum())
    for row, weights in enumerate([scores, np.ones(len(scores))]):
        by_bin = np.bincount(passed, weights, minlength=len(THRESHOLDS) + 1)
        counts[row] = by_bin[::-1].cumsum()[::-1][1:]
    return counts


def _with_new_classes(shares: np.ndarray, classes: int) -> np.ndarray:
    """A class that labels have brought counts as being as rare as the rarest."""
    return np.append(shares, np.full(classes - len(shares), shares.min()))


def _accumulate(before: np.ndarray, latest: np.ndarray, rows: float, memory: int) -> np.ndarray:
    return np.exp(-rows / memory) * widen(before, latest.shape[-1]) + latest


def _f1(counts: np.ndarray) -> np.ndarray:
    hits, predicted, actual = counts
    return 2 * hits / (predicted + actual + TINY)


def _most_accurate_of_best(scores: np.ndarray, counts: np.ndarray) -> int:
    expected_correct = counts[0].sum(axis=1)
    return int(np.where(scores >= scores.max() - TOLERANCE, expected_correct, -1).argmax())


def _flag(p: np.ndarray, positive: int, flagged: np.ndarray) -> np.ndarray:
    """The positive class where flagged, and elsewhere the likeliest of the others."""
    others = np.where(np.arange(p.shape[1]) == positive, -1, p).argmax(axis=1)
    return np.where(flagged, positive, others)
