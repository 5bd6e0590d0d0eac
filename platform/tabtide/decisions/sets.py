"""Prediction sets: the classes whose probability passes one threshold (Sadinle et al., 2019).

The nonconformity score is the log odds against the true class. The calibration rows are weighted
to the class mix of the stream, as Podkopaev and Ramdas (2021) do under label shift.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Labelled
from tabtide.data.target import Target
from tabtide.decisions.quantiles import CENTRES, LIMIT, LabelledScores, bins, histogram
from tabtide.labels.feedback import Feedback
from tabtide.models.calibration import TINY, Calibration, estimate_class_mix, reweight
from tabtide.models.model import Model
from tabtide.models.output import Output, normalise, softmax, widen

MEMORY = 256
"""The rows after which a batch's weight in the class mix has fallen by a factor of e."""
PRIOR_ROWS = 8
"""The class mix that an estimate starts from counts as this many rows in it."""


def summarise(model: Model, calibration: Labelled) -> dict[str, Any]:
    """For each class, a histogram of its rows' scores, with and without the model's calibration."""
    rows, labels = calibration
    logits = model.backbone.outputs(rows).astype(float)
    probabilities = {
        "raw": softmax(logits),
        "calibrated": Calibration.of(model).probabilities(logits),
    }
    summary = {}
    for name, p in probabilities.items():
        counts = np.zeros((len(model.classes), len(CENTRES)), dtype=np.uint16)
        np.add.at(counts, (labels, bins(_odds_against(p[np.arange(len(p)), labels]))), 1)
        summary[name] = counts
    return summary


class Sets:
    """The stage that adds a boolean `in_<class>` for each class.

    A set always holds the row's prediction and its likeliest class, so none is empty.

    Args:
        model: The model whose method gives the probabilities.
        summary: From `summarise`. With None, the probabilities are taken at their word.
        coverage: The share of the sets that are to hold the true class.
        calibrated: Whether the method applies the model's calibration.
    """

    def __init__(
        self, model: Model, summary: Mapping[str, Any] | None, coverage: float, calibrated: bool
    ) -> None:
        self._prior = model.prior
        self._by_class = summary["calibrated" if calibrated else "raw"] if summary else None
        self._labelled = LabelledScores(coverage)
        self._calibration = None if calibrated else Calibration.of(model)
        self._recent = np.zeros((3, len(self._prior)) if summary else len(CENTRES))
        """Decayed sums over the latest rows, of `_class_sums` or else of the expected histogram."""

    def step(self, rows: Rows, output: Output, target: Target) -> Output:
        """Add the sets, and follow the class mix."""
        self._recent = self._with_batch(output)
        return self._add_sets(output, target, self._recent)

    def infer(self, rows: Rows, output: Output, target: Target) -> Output:
        """The sets that `step` would give, with no change of state."""
        return self._add_sets(output, target, self._with_batch(output))

    def learn(self, feedback: Feedback) -> None:
        """Move the threshold to the scores that the true classes had when they were served."""
        true_class = (np.arange(len(feedback.labels)), feedback.labels)
        in_set = widen(feedback.served["in_set"], feedback.served["scores"].shape[1])
        outcome = {
            "scores": _odds_against(feedback.served["scores"][true_class]),
            "covered": in_set[true_class] > 0,
        }
        if self._labelled.add(feedback, **outcome):
            window = self._labelled.window
            order = window.in_order()
            self._labelled.renew(window["scores"][order], window["covered"][order])

    def state_dict(self) -> dict[str, Any]:
        """The recent class mix, and what labels have taught."""
        return {"labelled": self._labelled.state_dict(), "recent": self._recent}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from where `state_dict` was taken."""
        self._labelled.load_state_dict(state["labelled"])
        self._recent = state["recent"]

    def _with_batch(self, output: Output) -> np.ndarray:
        p = output.scores
        if self._by_class is None:
            latest = histogram(_odds_against(p.ravel()), p.ravel())
        else:
            latest = self._class_sums(output)
        return np.exp(-len(p) / MEMORY) * self._recent + latest

    def _class_sums(self, output: Output) -> np.ndarray:
        """For each class, its estimated rows in a batch, and how the method moved their scores.

        The mix is estimated here, from the model's own probabilities, since a method may have
        corrected for it in full, in part or not at all. Returns the shape (3, classes): the rows,
        the weighted sum of the moves, and the sum of their weights.
        """
        prior, recent_mix = self._prior, self._mix(self._recent)
        served = output.scores[:, : len(prior)] + TINY
        unadapted = served
        if "model_scores" in output.trace:
            unadapted = output.trace["model_scores"] + TINY
        elif output.prior is not None:
            unadapted = reweight(served, prior / (output.prior[: len(prior)] + TINY))
        calibrated = unadapted
        if self._calibration:
            calibrated = self._calibration.probabilities(np.log(unadapted))
        # The estimate is drawn toward the recent mix, so that small batches add up.
        under_recent = reweight(calibrated, recent_mix / prior)
        mix = estimate_class_mix(under_recent, recent_mix, PRIOR_ROWS, tolerance=1e-3)
        memberships = reweight(calibrated, mix / prior)
        moves = _odds_against(served) - _odds_against(unadapted)
        # The threshold falls among rows whose true class is unlikely, so their moves count most.
        weights = memberships * (1 - served) ** 2
        return np.stack([memberships, weights * moves, weights]).sum(axis=1)

    def _mix(self, recent: np.ndarray) -> np.ndarray:
        return normalise(recent[0] + PRIOR_ROWS * self._prior)

    def _add_sets(self, output: Output, target: Target, recent: np.ndarray) -> Output:
        counts = recent
        if self._by_class is not None:
            _, moves, weights = recent
            counts = _counts_under(self._by_class, self._mix(recent), moves / (weights + TINY))
        threshold = self._labelled.threshold(counts)
        if self._by_class is not None and not len(self._labelled.window):
            # An estimate of the mix may only enlarge the sets, which keeps the plain guarantee.
            threshold = max(threshold, self._labelled.threshold(self._by_class.sum(axis=0)))
        in_set = _odds_against(output.scores) <= threshold
        each_row = np.arange(len(in_set))
        in_set[each_row, output.scores.argmax(axis=1)] = True
        in_set[each_row, output.predictions] = True
        columns = {f"in_{name}": in_set[:, code] for code, name in enumerate(target.classes)}
        return output._replace(trace={**output.trace, "in_set": in_set}).with_columns(columns)


def _odds_against(p: np.ndarray) -> np.ndarray:
    """log((1 - p) / p), held to the grid."""
    p = p.astype(float)
    return np.clip(np.log((1 - p + TINY) / (p + TINY)), -LIMIT, LIMIT)


def _counts_under(by_class: np.ndarray, mix: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The calibration rows' histogram under another class mix, with each class's scores moved.

    A class with no calibration row gets the worst score.
    """
    classes, places = np.nonzero(by_class)
    class_rows = by_class.sum(axis=1)
    weights = by_class[classes, places] * mix[classes] / class_rows[classes]
    counts = histogram(CENTRES[places] + moves[classes], weights)
    counts[-1] += mix[class_rows == 0].sum()
    return class_rows.sum() * counts
