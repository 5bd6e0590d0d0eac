"""The checks that `wrap` makes of itself and of the model, on the validation rows."""

import math

import numpy as np
import scipy

from tabtide.data.rows import Rows
from tabtide.data.source import Labelled
from tabtide.errors import TabtideError
from tabtide.models.model import Model
from tabtide.models.output import softmax

SKIP_ADVICE = "If this is as it should be, pass check=False (--no-check)."
MIN_ROWS = 20
MAX_GAP = 1e-5
FALSE_ALARM_RATE = 1e-3

MAX_PERTURBED_ROWS = 1000
PERTURBATIONS = 4
RANK_NOISE = 0.1
"""The standard deviation of a cell's move, as a share of the ranks in its column."""
MIN_ERROR_GROWTH = {"classification": 1.5, "regression": 1.15}
MIN_ERROR_INCREASE = 0.04
"""As a share of the variance of the labels."""
MIN_STANDARD_ERRORS = 4.0
MIN_CORRELATION = 0.3
"""Between residuals and peaks. A forest has about 0.55 on its training rows, and 0.1 on others."""
PERFECT_FIT = 0.01
"""An error below this share of the variance of the labels."""


def check_agreement(model: Model, rows: Rows, own_outputs: np.ndarray) -> None:
    """Refuse if the model's answers through tabtide differ from those that it gives directly."""
    own = softmax(own_outputs) if model.classes else own_outputs
    gap = np.abs(model.scores(rows) - own).max()
    if gap > MAX_GAP * max(1.0, np.abs(own).max()):
        raise TabtideError(
            f"The estimator's answers differ by up to {gap:.2g} when tabtide hands it the "
            "validation rows. It may answer at random, or read a type of column that tabtide "
            f"cannot restore. {SKIP_ADVICE}"
        )


def check_not_constant(model: Model, rows: Rows) -> None:
    """Refuse a model that gives every row the same answer."""
    if len(rows) >= MIN_ROWS and np.ptp(model.scores(rows), axis=0).max() < 1e-9:
        raise TabtideError(
            "The model's answers are constant: all the validation rows get the same one. "
            f"Check that it is fitted, and that these are its columns. {SKIP_ADVICE}"
        )


def check_class_order(model: Model, validation: Labelled) -> None:
    """Refuse if another pairing of outputs with classes fits the labels significantly better.

    A pairing is scored by the mean rank that each class's rows have in the output of that class.
    The best one is compared with the given one by a z-test, with a union bound over all pairings.
    """
    rows, labels = validation
    classes = len(model.classes)
    if not classes or len(labels) < MIN_ROWS:
        return
    ranks = scipy.stats.rankdata(model.scores(rows), axis=0) / len(labels)
    ranks -= ranks.mean(axis=0)
    sums = np.zeros((classes, classes))
    np.add.at(sums, labels, ranks)
    counts = np.bincount(labels, minlength=classes).clip(1)
    mean_ranks = sums / counts[:, None]
    _, best_outputs = scipy.optimize.linear_sum_assignment(mean_ranks, maximize=True)
    moved = np.flatnonzero(best_outputs != np.arange(classes))
    gain = (mean_ranks[moved, best_outputs[moved]] - mean_ranks[moved, moved]).sum()
    variances = (ranks[:, best_outputs[moved]] - ranks[:, moved]).var(axis=0) / counts[moved]
    critical = math.sqrt(2 * (math.lgamma(classes + 1) - math.log(FALSE_ALARM_RATE)))
    if gain <= critical * math.sqrt(variances.sum()):
        return
    suggested = [model.classes[code] for code in np.argsort(best_outputs)]
    raise TabtideError(
        f"The model's outputs are paired with the wrong classes: they were taken as "
        f"{model.classes}, but fit the labels as {suggested}. Give the classes in the order of "
        f"its outputs, with classes={suggested} (--classes). {SKIP_ADVICE}"
    )


def check_not_training_rows(model: Model, validation: Labelled) -> None:
    """Refuse validation rows whose labels the model has memorised.

    On rows that a model has not seen, the median of its answers at nearby points is as accurate
    as its answer at the row itself. On its training rows, that median is much less accurate.
    """
    rows, labels = validation.sample(MAX_PERTURBED_ROWS)
    if len(labels) < MIN_ROWS:
        return
    truth = np.eye(len(model.classes))[labels] if model.classes else labels[:, None]
    answers = [model.scores(rows)]
    try:
        answers += [model.scores(copy) for copy in _perturbed_copies(rows)]
    except TabtideError:
        return  # It refuses cells from different rows side by side, so nothing can be told.
    if _is_memorised(truth, answers[0], np.median(answers, axis=0)):
        raise TabtideError(
            "The validation rows look like the model's training rows: it predicts them far better "
            "than it predicts rows close to them. tabtide would then make it overconfident. "
            f"Pass held-out rows that it was not fitted on. {SKIP_ADVICE}"
        )


def _is_memorised(truth: np.ndarray, answers: np.ndarray, nearby: np.ndarray) -> bool:
    """Compare the answers at the rows with those nearby. All have the shape (rows, outputs)."""
    residuals = truth - answers
    peaks = answers - nearby
    errors = (residuals**2).sum(axis=1)
    increases = ((truth - nearby) ** 2).sum(axis=1) - errors
    variance = truth.var(axis=0).sum()
    growth = MIN_ERROR_GROWTH["classification" if truth.shape[1] > 1 else "regression"]
    least_increase = max(
        (growth - 1) * errors.mean(),
        MIN_ERROR_INCREASE * variance,
        MIN_STANDARD_ERRORS * increases.std() / math.sqrt(len(truth)),
    )
    if increases.mean() <= least_increase:
        return False
    # A model with fine, true detail also loses by smoothing, but its peaks do not point at labels
    # that it has yet to reach. A perfect fit leaves no residuals, so it must lose twice as much.
    is_perfect = errors.mean() < PERFECT_FIT * variance
    if is_perfect and increases.mean() > 2 * MIN_ERROR_INCREASE * variance:
        return True
    norms = np.linalg.norm(residuals) * np.linalg.norm(peaks)
    return bool((residuals * peaks).sum() > MIN_CORRELATION * norms)


def _perturbed_copies(rows: Rows) -> list[Rows]:
    """Pairs of copies in which cells are replaced by ones of nearby rank, in opposite directions.

    Each cell moves in half of the pairs, so that no single column can change the median.
    """
    assert rows.frame is not None
    rng = np.random.default_rng(0)
    values = rows.cells[:, rows.schema.starts]
    order = np.lexsort((rng.random(values.shape), values), axis=0)
    ranks = order.argsort(axis=0)
    headers = rows.schema.match(rows.frame.columns)
    is_moved = rng.random((PERTURBATIONS, *values.shape)).argsort(axis=0) < PERTURBATIONS // 2
    copies = []
    for moved in is_moved & ~np.isnan(values):
        steps = (rng.normal(0, RANK_NOISE * len(rows), values.shape) * moved).round().astype(int)
        for step in (steps, -steps):
            donors = np.take_along_axis(order, (ranks + step).clip(0, len(rows) - 1), axis=0)
            frame = rows.frame.copy()
            for position, name in enumerate(rows.schema.names):
                cells = rows.frame[headers[name]]
                frame[headers[name]] = cells.iloc[donors[:, position]].set_axis(frame.index)
            copies.append(Rows.encode(rows.schema, frame))
    return copies
