"""Scores of predictions against labels."""

import numpy as np

from tabtide.data.target import Target
from tabtide.models.output import Output

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "log_loss", "nrmse", "mae")
LOWER_IS_BETTER = frozenset({"log_loss", "nrmse", "mae"})
_FLOOR = 1e-7


def score(target: Target, labels: np.ndarray, output: Output) -> dict[str, float]:
    """The metrics that suit the task, for labels as `Target.encode` gives them."""
    if target.quantity:
        return error_scores(target, labels, output.predictions)
    known = labels < target.outputs
    given = np.where(known, output.scores[np.arange(len(labels)), labels * known], 0)
    return {
        **decision_scores(confusion(labels, output.predictions, target.outputs)),
        "auroc": auroc(labels, output.scores),
        "log_loss": float(-np.log(given.clip(_FLOOR)).mean(dtype=float)),
    }


def confusion(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Counts by true and predicted class, with one more class for labels the source never had."""
    size = classes + 1
    return np.bincount(labels * size + predictions, minlength=size**2).reshape(size, size)


def decision_scores(counts: np.ndarray) -> dict[str, float]:
    """Accuracy, balanced accuracy and macro-F1 of a confusion matrix, as scikit-learn has them."""
    hits, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    occurs = true + predicted > 0
    return {
        "accuracy": float(hits.sum() / true.sum()),
        "balanced_accuracy": float((hits[true > 0] / true[true > 0]).mean()),
        "macro_f1": float((2 * hits[occurs] / (true + predicted)[occurs]).mean()),
    }


def error_scores(target: Target, labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """RMSE over the range of the training targets, and MAE in the target's units."""
    assert target.quantity
    errors = target.decode(predictions) - target.decode(labels)
    span = target.quantity.high - target.quantity.low
    return {"nrmse": float(np.sqrt((errors**2).mean()) / span), "mae": float(np.abs(errors).mean())}


def auroc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The area under the ROC curve; with more than two classes, its mean over one-against-rest."""
    areas = []
    for label in [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1]):
        inside = np.sort(probabilities[labels == label, label])
        outside = np.sort(probabilities[labels != label, label])
        if len(inside) and len(outside):
            beaten = sum(outside.searchsorted(inside, side).sum() for side in ("left", "right"))
            areas.append(beaten / (2 * len(inside) * len(outside)))
    return float(np.mean(areas)) if areas else float("nan")


def divergence(true: np.ndarray, estimated: np.ndarray) -> float:
    """KL(true ‖ estimated) between two class mixes, in nats."""
    present = true > 0
    return float((true[present] * np.log(true[present] / estimated[present].clip(_FLOOR))).sum())
