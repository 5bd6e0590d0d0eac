"""How a classifier was tuned for its errors: its own threshold, and its class weights."""

from typing import Any

import numpy as np

from tabtide.data.columns import Codes
from tabtide.data.target import Target
from tabtide.models.output import softmax
from tabtide.models.wrapped import libraries

ROUNDING = 1e-9
"""A probability that equals the threshold must still reach it after rounding errors."""
MIN_DIFFERING_SHARE = 0.02
"""A threshold is inferred only if it changes the class of this share of the rows."""


def stated_threshold(estimator: Any) -> float | None:
    """The threshold that a binary classifier says it has on its second class's probability."""
    if hasattr(estimator, "named_steps"):
        return stated_threshold(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return stated_threshold(estimator.best_estimator_)
    if libraries.is_instance(estimator, "catboost", "CatBoostClassifier"):
        threshold = estimator.get_probability_threshold()
        return None if threshold == 0.5 else threshold
    if getattr(estimator, "response_method", None) not in ("auto", "predict_proba"):
        return None
    threshold = getattr(estimator, "best_threshold_", getattr(estimator, "threshold", "auto"))
    if threshold == "auto" or not hasattr(estimator, "predict_proba"):
        return None
    if getattr(estimator, "pos_label", None) == estimator.classes_[0]:
        return 1 - float(threshold) + ROUNDING
    return float(threshold) - ROUNDING


def observed_threshold(
    logits: np.ndarray, positive: np.ndarray, stated: float | None
) -> float | None:
    """The threshold that reproduces a binary classifier's own classes on validation rows.

    Args:
        logits: Its outputs, of shape (rows, 2).
        positive: Whether its `predict` gave that class.
        stated: The result of `stated_threshold`, which is exact if it applies.
    """
    p = softmax(logits)[:, 1]
    if stated is not None and ((p >= stated) == positive).all():
        return stated
    if ((p > 0.5) != positive).mean() < MIN_DIFFERING_SHARE:
        return None
    highest_negative = p[~positive].max(initial=0.0)
    lowest_positive = p[positive].min(initial=1.0)
    if highest_negative >= lowest_positive:
        return None
    return float(highest_negative + lowest_positive) / 2


def class_weights(estimator: Any, target: Target) -> np.ndarray | None:
    """The weight of each class in a classifier's training loss, unless they were all equal."""
    final = libraries.final_estimator(estimator)
    settings = _settings(final)
    weights = np.ones(len(target.classes))
    stated = settings.get("class_weight")
    if stated in ("balanced", "balanced_subsample") or settings.get("is_unbalance"):
        weights /= target.prior
    elif isinstance(stated, dict):
        codes = Codes(list(getattr(final, "classes_", target.classes)))
        for name, weight in stated.items():
            if not np.isnan(codes[name]):
                weights[int(codes[name])] = weight
    elif settings.get("class_weights"):
        weights *= settings["class_weights"]
    if len(weights) == 2:
        weights[1] *= float(settings.get("scale_pos_weight") or 1)
    return None if np.allclose(weights, weights[0]) or (weights <= 0).any() else weights


def offset_from_weights(estimator: Any, target: Target) -> np.ndarray | None:
    """What to add to the logits to undo the class weights (King and Zeng, 2001)."""
    weights = class_weights(estimator, target)
    settings = _settings(libraries.final_estimator(estimator))
    # The leaves of fully grown trees are pure, so weights hardly move their probabilities.
    fully_grown = settings.get("min_samples_leaf") == 1 and settings.get("max_depth", 0) is None
    if weights is None or fully_grown:
        return None
    return np.log(weights).mean() - np.log(weights)


def contradicts_prior(logits: np.ndarray, prior: np.ndarray) -> bool:
    """Whether the mean probabilities of source rows are five standard errors from the prior."""
    standard_errors = np.sqrt(prior * (1 - prior) / len(logits))
    return bool((np.abs(softmax(logits).mean(axis=0) - prior) > 5 * standard_errors).any())


def offset_from_rows(logits: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """What to add to the logits of source rows so that their mean probability is the prior."""
    offset = np.zeros(len(prior))
    for _ in range(200):
        offset += np.log(prior / softmax(logits + offset).mean(axis=0))
    return offset - offset.mean()


def _settings(estimator: Any) -> dict[str, Any]:
    if libraries.is_instance(estimator, "catboost", "CatBoost"):
        return {"class_weights": estimator.get_all_params().get("class_weights")}
    if libraries.is_instance(estimator, "lightgbm", "Booster"):
        return estimator.params
    if libraries.is_instance(estimator, "xgboost", "Booster"):
        return libraries.xgboost_objective(estimator).get("reg_loss_param", {})
    return estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
