"""What `auto` keeps of the source: class means, a linear model and a calibration. Never rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

from tabtide.data.masking import mask_at_random
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, Source
from tabtide.impute.conditional import Conditional
from tabtide.models.model import Model

MAX_ROWS = 16_384
MAX_CELLS = 2**22
MIN_CLASS_ROWS = 5
"""The mean of a smaller class would give its rows away."""
MAX_REPEATS = 8
"""Random masks on one validation row."""
MAX_LOGIT = 30.0
RIDGE = 20.0
"""On the linear model's weights, against a loss that is summed over rows."""
DOUBT = 0.3
"""The prior standard deviation of a class's offset, and of the logarithm of the sharpness."""
COLUMN_DOUBT = 0.1
"""The same, for what one absent column does to the sharpness."""

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def summarise(model: Model, source: Source, seed: int) -> dict[str, Any]:
    """All that `Auto` knows of the source."""
    rng = np.random.default_rng(seed)
    most = min(MAX_ROWS, MAX_CELLS // max(model.schema.layout.width, len(model.classes)))
    validation = source.validation.sample(min(most, model.backbone.probe_rows // 4))
    summary = _absence(model, source, validation, rng)
    if model.classes:
        train = source.train.sample(most)
        summary["columns"] = _columns(train, len(model.classes))
        summary["linear"] = _linear(model, train, validation, summary.pop("loss"), rng)
    return summary


def knows_masks(model: Model) -> bool:
    """Whether the backbone was trained to do without cells."""
    return getattr(model.backbone, "masking", False)


def evidence(model: Model, rows: Rows) -> np.ndarray:
    """What the backbone adds to the prior, with the classes as the first axis."""
    outputs = model.backbone.outputs(rows).T.astype(float, order="C")
    if not model.classes:
        return outputs
    outputs -= outputs.max(axis=0)
    # fmax also replaces NaN, which an estimator may give for a huge value.
    return np.fmax(outputs, -MAX_LOGIT) - np.log(model.prior)[:, None]


def filler(model: Model, summary: Any) -> Conditional:
    """The conditional imputer, on a summary of its own."""
    imputer = Conditional()
    imputer.start(model.schema, summary, 0)
    return imputer


def _absence(
    model: Model, source: Source, validation: Labelled, rng: np.random.Generator
) -> dict[str, Any]:
    """Choose how to meet absent columns, and calibrate for whichever columns are left."""
    rows, labels = validation
    if knows_masks(model) and not model.classes:
        return {}
    # Rows share masks, since the imputer works out each pattern once.
    chosen = np.resize(np.arange(len(rows)), min(MAX_REPEATS * len(rows), 4096))
    chosen = rng.permutation(chosen)[: model.backbone.probe_rows // 4]
    patterns = rng.random((64, len(model.schema.columns))) < rng.uniform(0, 0.9, (64, 1))
    masks = patterns[np.arange(len(chosen)) % len(patterns)]
    holed, whole = rows[chosen].masked(masks), evidence(model, rows)
    options = [(None, holed)]
    if not knows_masks(model):
        fill = model.summaries.get("imputer/conditional") or Conditional.prepare(source)
        options.append((fill, filler(model, fill).fill(holed)))
    offset, sharpness, loss = _calibrate(model, whole, labels)
    fits = []
    for fill, given in options:
        outputs = sharpness * evidence(model, given)
        fit = _sharpness(model, outputs, offset, labels[chosen], masks, len(rows) / len(chosen))
        fits.append((*fit, fill))
    _, absent, fill = min(fits, key=lambda fit: fit[0])
    summary = {"offset": offset, "sharpness": sharpness, "absent": absent, "fill": fill}
    return summary | ({"loss": loss} if model.classes else {})


def _calibrate(model: Model, outputs: np.ndarray, labels: np.ndarray) -> tuple[Any, float, float]:
    """An offset for each class and one sharpness for complete rows, and the loss that is left."""
    if not model.classes:
        return np.zeros((1, 1)), 1.0, 0.0
    prior = np.log(model.prior)[:, None]

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        sharp = np.exp(theta[0]) * outputs
        value, slope = _loss(sharp + prior + theta[1:, None], labels)
        return value, np.r_[(slope * sharp).sum(), slope.sum(axis=1)]

    theta = _fit(loss, np.full(len(prior) + 1, DOUBT**-2))
    return prior + theta[1:, None], float(np.exp(theta[0])), loss(theta)[0] / len(labels)


def _sharpness(
    model: Model,
    outputs: np.ndarray,
    offset: np.ndarray,
    labels: np.ndarray,
    masks: np.ndarray,
    worth: float,
) -> tuple[float, np.ndarray]:
    """The loss, and what each absent column adds to the logarithm of the sharpness."""
    design = np.column_stack([masks.mean(axis=1), masks])
    worth = min(worth, 1)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        sharp = np.exp(design @ theta) * outputs
        value, slope = _loss(sharp + offset, labels)
        return worth * value, worth * (slope * sharp).sum(axis=0) @ design

    theta = _fit(loss, np.r_[DOUBT, np.full(masks.shape[1], COLUMN_DOUBT)] ** -2)
    return loss(theta)[0], theta[0] / masks.shape[1] + theta[1:]


def _columns(train: Labelled, classes: int) -> dict[str, np.ndarray]:
    """The mean of the dense rows in each class, and their variance over all classes."""
    x, counts = train.rows.dense, np.bincount(train.labels, minlength=classes)
    means = [
        (x[train.labels == label] if count >= MIN_CLASS_ROWS else x).mean(axis=0, dtype=float)
        for label, count in enumerate(counts)
    ]
    return {"means": np.array(means), "variance": x.var(axis=0, dtype=float), "counts": counts}


def _linear(
    model: Model, train: Labelled, validation: Labelled, rival: float, rng: np.random.Generator
) -> dict[str, Any]:
    """A logistic regression, and its skill as a share of the backbone's."""
    x, prior = mask_at_random(train.rows, rng).dense, np.log(model.prior)[:, None]
    centre = x.mean(axis=0)
    x = x - centre

    def parts(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = theta.reshape(len(prior), -1)
        return table[:, 1:].astype(np.float32), table[:, :1] + prior

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offset = parts(theta)
        value, slope = _loss(weights @ x.T + offset, train.labels)
        return value, np.column_stack([slope.sum(axis=1), slope.astype(np.float32) @ x]).ravel()

    ridge = np.tile(np.r_[DOUBT, np.full(x.shape[1], RIDGE)], len(prior))
    weights, offset = parts(_fit(loss, ridge))
    offset -= (weights @ centre)[:, None]
    own = _loss(weights @ validation.rows.dense.T + offset, validation.labels)[0]
    blind = -prior[validation.labels].mean()
    skill = (blind - own / len(validation.labels)) / max(blind - rival, 1e-9)
    return {"weights": weights, "offset": offset, "skill": float(np.clip(skill, 0, 1))}


def _loss(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed cross-entropy, or half the squared error, and its gradient in the outputs."""
    if len(outputs) == 1:
        return float(((outputs - labels) ** 2).sum() / 2), outputs - labels
    outputs, own = outputs - outputs.max(axis=0), (labels, np.arange(len(labels)))
    p = np.exp(outputs)
    total = p.sum(axis=0)
    p /= total
    p[own] -= 1
    return float(np.log(total).sum() - outputs[own].sum()), p


def _fit(loss: Loss, ridge: np.ndarray) -> np.ndarray:
    """The parameters that minimise a loss under a ridge penalty."""

    def penalised(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(theta)
        return value + ridge @ theta**2 / 2, slope + ridge * theta

    options = {"maxiter": 60, "ftol": 1e-6}
    return minimize(penalised, np.zeros(len(ridge)), jac=True, method="L-BFGS-B", options=options).x
