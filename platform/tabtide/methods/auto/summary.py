"""What `auto` keeps of the source: a calibration, class means and a linear model. Never rows."""

from typing import Any

import numpy as np

from tabtide.data.masking import MAX_RATE
from tabtide.data.source import Labelled, Source
from tabtide.impute.conditional import Conditional
from tabtide.methods.auto.calibration import (
    calibrated,
    fit_absent,
    fit_linear,
    fit_whole,
    summed_loss,
    unchanged,
)
from tabtide.methods.auto.foreign import telling_levels
from tabtide.methods.auto.level import usual_mean
from tabtide.methods.auto.scores import filler, knows_masks, raw_outputs
from tabtide.models.model import Model
from tabtide.models.output import softmax

MAX_ROWS = 16_384
MAX_CELLS = 2**22
MIN_CLASS_ROWS = 5
"""The mean of a smaller class would give its rows away."""
MAX_REPEATS = 8
"""Random masks on one validation row."""
PATTERNS = 64
"""Distinct masks. Rows share them, since the imputer works each one out once."""


def summarise(model: Model, source: Source, seed: int) -> dict[str, Any]:
    """All that `Auto` knows of the source."""
    if not model.classes and knows_masks(model):
        return {}
    rng = np.random.default_rng(seed)
    most = min(MAX_ROWS, MAX_CELLS // max(model.schema.layout.width, len(model.classes)))
    probes = min(most, model.backbone.probe_rows // 4)
    rows, labels = validation = source.validation.sample(probes)
    if not model.classes:
        return _absence(model, source, validation, unchanged(np.zeros(1)), probes, rng)

    logits, blind = raw_outputs(model, rows), np.log(model.prior)[:, None]
    whole = fit_whole(logits, labels, blind)
    train = source.train.sample(most)
    linear = fit_linear(train.rows, train.labels, blind)
    by_prior, by_line, by_backbone = (
        summed_loss(outputs, labels)[0]
        for outputs in (
            np.broadcast_to(blind, logits.shape),
            linear["weights"] @ rows.dense.T + linear["offset"],
            calibrated(logits, whole),
        )
    )
    linear["skill"] = float(np.clip((by_prior - by_line) / max(by_prior - by_backbone, 1e-9), 0, 1))
    summary = _absence(model, source, validation, whole, probes, rng)
    usual = usual_mean(softmax(calibrated(logits, whole).T).T, model.prior)
    columns, telling = _columns(train, len(blind)), telling_levels(source.train, len(blind))
    return summary | {"linear": linear, "usual": usual, "columns": columns, "telling": telling}


def _absence(
    model: Model,
    source: Source,
    validation: Labelled,
    whole: dict[str, Any],
    probes: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Choose between the backbone's own handling and the imputer, each with its calibration."""
    rows, labels = validation
    chosen = np.resize(rng.permutation(len(rows)), min(MAX_REPEATS * len(rows), probes))
    rates = rng.uniform(0, MAX_RATE, (PATTERNS, 1))
    patterns = rng.random((PATTERNS, len(model.schema.columns))) < rates
    masks = patterns[rng.integers(PATTERNS, size=len(chosen))]
    holed, fills = rows[chosen].masked(masks), [None]
    if not knows_masks(model):
        fills.append(model.summaries.get("imputer/conditional") or Conditional.prepare(source))
    options = []
    for fill in fills:
        imputer = filler(model, fill)
        outputs = calibrated(raw_outputs(model, imputer.fill(holed) if imputer else holed), whole)
        worth = len(rows) / len(chosen)
        loss, absent = fit_absent(outputs, whole["blind"], labels[chosen], masks, worth)
        options.append((loss, {"fill": fill, "calibration": whole | {"absent": absent}}))
    return min(options, key=lambda option: option[0])[1]


def _columns(train: Labelled, classes: int) -> dict[str, np.ndarray]:
    """The mean of the dense rows in each class, and their variance over all classes."""
    x, counts = train.rows.dense, np.bincount(train.labels, minlength=classes)
    means = [
        (x[train.labels == label] if count >= MIN_CLASS_ROWS else x).mean(axis=0, dtype=float)
        for label, count in enumerate(counts)
    ]
    return {"means": np.array(means), "variance": x.var(axis=0, dtype=float), "counts": counts}
