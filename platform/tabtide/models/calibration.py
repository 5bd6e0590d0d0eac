"""A model's calibration, and the two tools of label shift: Bayes' rule and EM on the class mix.

Probabilities and logits have the shape (rows, classes).
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy

from tabtide.data.privacy import MIN_ROWS
from tabtide.data.source import Source
from tabtide.models.output import normalise, softmax

if TYPE_CHECKING:
    from tabtide.models.model import Model

KEY = "model/calibration"
"""The key of the calibration among a model's summaries."""
TINY = 1e-12
MAX_VALIDATION_ROWS = 8192
SMOOTHINGS = (0.0, 0.01, 0.1)
"""Shares of the prior that may be added to the probabilities. Forests often answer exactly zero."""
MIN_GAIN = 3.0
"""The log-likelihood that a floor or a temperature must gain on the validation rows."""
TEMPERATURE_PRIOR_SD = 0.3
"""The standard deviation of the normal prior on the logarithm of the temperature."""
MAX_GROUPS = 256
"""Source probabilities are kept only as the means of groups, of at least `MIN_ROWS` rows each."""

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From parameters to a loss and its gradient."""


@dataclass(frozen=True)
class Calibration:
    """Bias-corrected temperature scaling (Alexandari et al., 2020), after optional smoothing.

    calibrated = softmax(inverse_temperature * log(p + floor) + bias)
    """

    floor: np.ndarray
    inverse_temperature: float
    bias: np.ndarray
    source_scores: np.ndarray
    """The distribution of calibrated probabilities on the source, as the means of equally large
    groups of similar validation rows: (groups, classes). It has no rows if that is unknown."""

    @classmethod
    def identity(cls, classes: int) -> Self:
        """The calibration that changes nothing."""
        return cls(np.zeros(classes), 1.0, np.zeros(classes), np.empty((0, classes)))

    @classmethod
    def of(cls, model: "Model") -> Self:
        """A classifier's calibration. With no labelled rows it only undoes known class weights."""
        if summary := model.summaries.get(KEY):
            return cls(**summary)
        identity = cls.identity(len(model.classes))
        offset = model.backbone.logit_offset
        return identity if offset is None else replace(identity, bias=offset)

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> Self:
        """Fit to a model's logits on labelled rows that it was not trained on."""
        floor = _best_floor(logits, labels, prior)
        smoothed = _smooth(logits, floor)
        inverse_temperature, bias = _fit_temperature_and_bias(smoothed, labels)
        calibrated = softmax(inverse_temperature * smoothed + bias)
        return cls(floor, inverse_temperature, bias, group_means(calibrated))

    def logits(self, logits: np.ndarray) -> np.ndarray:
        """Calibrated logits, from the backbone's."""
        return self.inverse_temperature * _smooth(logits, self.floor) + self.bias

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrated probabilities, from the backbone's logits."""
        return softmax(self.logits(logits))


def calibrate(model: "Model", source: Source) -> None:
    """Fit a classifier's calibration on the validation rows, unless it has one."""
    if KEY in model.summaries or not model.classes:
        return
    rows, labels = source.validation.sample(min(MAX_VALIDATION_ROWS, model.backbone.probe_rows))
    logits = model.backbone.outputs(rows).astype(float)
    model.summaries[KEY] = asdict(Calibration.fit(logits, labels, model.prior))


def reweight(p: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Bayes' rule for a class mix that is `ratio` times the one that `p` assumes."""
    weighted = p * ratio + TINY
    # NumPy sums over a short last axis slowly, and multiplies matrices fast.
    return weighted / (weighted @ np.ones(p.shape[-1]))[..., None]


def estimate_class_mix(
    p: np.ndarray,
    source_mix: np.ndarray,
    pseudo_count: float = 0.0,
    tolerance: float = 1e-6,
    max_iterations: int = 1000,
) -> np.ndarray:
    """The class mix under which rows are likeliest, by EM (Saerens et al., 2002).

    `p` must be calibrated for `source_mix`. The estimate is drawn toward that mix as if
    `pseudo_count` labelled source rows were among the rows.
    """
    likelihoods, mix = p / source_mix, source_mix
    for _ in range(max_iterations):
        previous = mix
        counts = mix * ((1 / (likelihoods @ mix)) @ likelihoods)
        mix = normalise(counts + pseudo_count * source_mix)
        if np.abs(mix - previous).max() < tolerance:
            break
    return mix


def group_means(p: np.ndarray) -> np.ndarray:
    """Summarise probabilities as the means of equally large groups of similar rows."""
    groups = min(MAX_GROUPS, len(p) // MIN_ROWS)
    if not groups:
        return p[:0]
    ranked = np.argsort(-p, axis=1)
    order = np.lexsort([p.max(axis=1), ranked[:, 1], ranked[:, 0]])
    return np.array([p[members].mean(axis=0) for members in np.array_split(order, groups)])


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The cross-entropy, summed over rows, and its gradient in the logits."""
    gradient, true_class = softmax(logits), (np.arange(len(labels)), labels)
    loss = -np.log(gradient[true_class] + 1e-300).sum()
    gradient[true_class] -= 1
    return float(loss), gradient


def minimise(loss: Loss, precision: np.ndarray) -> np.ndarray:
    """The parameters that minimise a loss under a zero-mean normal prior of this precision."""

    def penalised(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(parameters)
        return value + precision @ parameters**2 / 2, gradient + precision * parameters

    start, options = np.zeros(len(precision)), {"maxiter": 60, "ftol": 1e-6}
    return scipy.optimize.minimize(penalised, start, jac=True, method="L-BFGS-B", options=options).x


def _smooth(logits: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.log(softmax(logits) + floor) if floor.any() else logits


def _best_floor(logits: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each floor is judged at its own best temperature, which might otherwise do its work."""
    losses = [_tempered_loss(_smooth(logits, share * prior), labels) for share in SMOOTHINGS]
    losses[0] -= MIN_GAIN
    return SMOOTHINGS[np.argmin(losses)] * prior


def _tempered_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    def loss(log_scale: float) -> float:
        return cross_entropy(np.exp(log_scale) * logits, labels)[0]

    return scipy.optimize.minimize_scalar(loss, bounds=(-3, 2), options={"xatol": 0.01}).fun


def _fit_temperature_and_bias(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Each is shrunk toward no change, unless it gains well more than chance would give it."""
    classes = logits.shape[1]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logits
        value, gradient = cross_entropy(scaled + parameters[1:], labels)
        return value, np.r_[(gradient * scaled).sum(), gradient.sum(axis=0)]

    without_bias = minimise(loss, np.r_[TEMPERATURE_PRIOR_SD**-2, np.full(classes, 1e4)])
    with_bias = minimise(loss, np.r_[TEMPERATURE_PRIOR_SD**-2, np.ones(classes)])
    losses = [loss(each)[0] for each in (np.zeros(classes + 1), without_bias, with_bias)]
    temperature_kept = max(1 - MIN_GAIN / max(losses[0] - losses[1], TINY), 0)
    bias_kept = max(1 - (classes + 1) / max(losses[1] - losses[2], TINY), 0)
    without_bias[1:] = 0
    parameters = (1 - bias_kept) * temperature_kept * without_bias + bias_kept * with_bias
    return float(np.exp(parameters[0])), parameters[1:]
