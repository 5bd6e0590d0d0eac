"""Scores of predictions against labels. They agree with scikit-learn's, and are faster."""

import numpy as np

from tabtide.data.target import Target
from tabtide.models.output import Output

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "log_loss", "nrmse", "mae")
"""Every run has those of these that suit its task."""
OBJECTIVE_METRICS = ("cost", "precision", "recall", "f1", "flagged")
"""Those that `objective_scores` can add."""
COVERAGE_METRICS = ("covered", "interval_width", "interval_score", "set_size")
"""Those that `coverage_scores` can add."""
ALL_METRICS = (*METRICS, *OBJECTIVE_METRICS, *COVERAGE_METRICS)
LOWER_IS_BETTER = frozenset(
    {"log_loss", "nrmse", "mae", "cost", "interval_width", "interval_score", "set_size"}
)
"""These are in units of their own. All other metrics are shares."""
MIN_PROBABILITY = 1e-7


def score(target: Target, labels: np.ndarray, output: Output) -> dict[str, float]:
    """The metrics that suit the task, for labels as `Target.encode` gives them."""
    if target.quantity:
        return error_scores(target, labels, output.predictions)
    return {
        **decision_scores(confusion(labels, output.predictions, target.outputs)),
        "auroc": auroc(labels, output.scores),
        "log_loss": log_loss(labels, output.scores),
    }


def confusion(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Counts by true and predicted class, with one more class for labels the source never had."""
    size = classes + 1
    return np.bincount(labels * size + predictions, minlength=size**2).reshape(size, size)


def decision_scores(counts: np.ndarray) -> dict[str, float]:
    """Accuracy, balanced accuracy and macro-F1 of a confusion matrix."""
    correct = counts.diagonal()
    true = counts.sum(axis=1)
    predicted = counts.sum(axis=0)
    occurs = true + predicted > 0
    return {
        "accuracy": float(correct.sum() / true.sum()),
        "balanced_accuracy": float((correct[true > 0] / true[true > 0]).mean()),
        "macro_f1": float((2 * correct[occurs] / (true + predicted)[occurs]).mean()),
    }


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean negative log-likelihood in nats. A class with no column has probability zero."""
    likelihoods = np.zeros(len(labels))
    known = np.flatnonzero(labels < probabilities.shape[1])
    likelihoods[known] = probabilities[known, labels[known]]
    return float(-np.log(likelihoods.clip(MIN_PROBABILITY)).mean())


def auroc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The area under the ROC curve; with more than two classes, its mean over one-against-rest.

    It is the Mann-Whitney statistic: the share of pairs of a positive and a negative row in which
    the positive one scores higher, with a tie counted as half.
    """
    classes = probabilities.shape[1]
    areas = []
    for label in [1] if classes == 2 else range(classes):
        positives = np.sort(probabilities[labels == label, label])
        negatives = np.sort(probabilities[labels != label, label])
        if len(positives) and len(negatives):
            lower = negatives.searchsorted(positives, "left").sum()
            lower_or_equal = negatives.searchsorted(positives, "right").sum()
            areas.append((lower + lower_or_equal) / (2 * len(positives) * len(negatives)))
    return float(np.mean(areas)) if areas else float("nan")


def error_scores(target: Target, labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """RMSE over the range of the training targets, and MAE in the target's units."""
    assert target.quantity
    errors = target.decode(predictions) - label_values(target, labels)
    return {
        "nrmse": float(np.sqrt((errors**2).mean()) / target.span),
        "mae": float(np.abs(errors).mean()),
    }


def label_values(target: Target, labels: np.ndarray) -> np.ndarray:
    """A regression's labels in the target's units. Unlike predictions, they are never clipped."""
    assert target.quantity
    return labels.astype(float) * target.quantity.scale + target.quantity.mean


def coverage_scores(
    target: Target, labels: np.ndarray, output: Output, coverage: float
) -> dict[str, float]:
    """The share of the labels that the intervals or sets cover, and their mean size.

    The interval score (Gneiting and Raftery, 2007) is the width plus 2 / (1 - coverage) times the
    distance by which the label lies outside.
    """
    if target.quantity:
        values = label_values(target, labels)
        lower, upper = output.columns["lower"], output.columns["upper"]
        outside = np.maximum(lower - values, values - upper).clip(0)
        width = float((upper - lower).mean())
        return {
            "covered": float((outside == 0).mean()),
            "interval_width": width,
            "interval_score": width + 2 / (1 - coverage) * float(outside.mean()),
        }
    columns = [values for name, values in output.columns.items() if name.startswith("in_")]
    members = np.column_stack(columns)
    known = np.flatnonzero(labels < members.shape[1])
    return {
        "covered": float(members[known, labels[known]].sum() / len(labels)),
        "set_size": float(members.sum(axis=1).mean()),
    }


def divergence(true: np.ndarray, estimated: np.ndarray) -> float:
    """The Kullback-Leibler divergence KL(true ‖ estimated) of two class mixes, in nats."""
    present = true > 0
    ratios = true[present] / estimated[present].clip(MIN_PROBABILITY)
    return float((true[present] * np.log(ratios)).sum())
