"""The backbone's outputs, calibrated for the columns that are present.

Absent columns are filled by the conditional imputer if that did better on masked validation rows.
Each of them then shrinks the outputs toward those for a row with no columns:

    outputs = empty + exp(sum of shrinkage over the absent columns) * (outputs - empty)
"""

from typing import Any

import numpy as np

from tabtide.data.masking import shared_masks
from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.impute.conditional import Conditional
from tabtide.models.calibration import Calibration, cross_entropy, minimise
from tabtide.models.model import Model

MAX_PROBES = 4096
MAX_REPEATS = 8
"""The most random masks on one validation row."""
PATTERNS = 64
"""Distinct masks. Rows share them, since the imputer works each one out once."""
SHARED_PRIOR_SD, COLUMN_PRIOR_SD = 0.3, 0.1
"""Normal priors on the shrinkage that all columns share, and on what each adds to it."""


class CalibratedOutputs:
    """Calibrated logits (rows, classes), or the standardised target (rows, 1)."""

    def __init__(
        self, model: Model, summary: dict[str, Any], calibrate: bool = True, fill: bool = True
    ) -> None:
        self.backbone = model.backbone
        self.calibration = Calibration.of(model) if calibrate and model.classes else None
        self.shrinkage = summary.get("shrinkage") if calibrate else None
        self.empty = _empty_outputs(model)
        self.imputer = None
        if fill and summary.get("fill") is not None:
            self.imputer = Conditional()
            self.imputer.start(model.schema, summary["fill"], 0)

    def __call__(self, rows: Rows) -> np.ndarray:
        absent = rows.absent
        if absent is not None:
            # The user's own imputer may have filled them.
            absent = absent & np.isnan(rows.cells[:, rows.schema.starts])
            if self.imputer and absent.any():
                rows = self.imputer.fill(rows)
        outputs = self.backbone.outputs(rows)
        if self.calibration:
            outputs = self.calibration.logits(outputs)
        if absent is None or self.shrinkage is None or not absent.any():
            return outputs
        return self.empty + np.exp(absent @ self.shrinkage)[:, None] * (outputs - self.empty)


def summarise(model: Model, source: Source, seed: int) -> dict[str, Any]:
    """Choose between the backbone's own handling and the imputer, each with its shrinkage."""
    trained_with_masks = getattr(model.backbone, "masking", False)
    if not model.backbone.can_rescore or (trained_with_masks and not model.classes):
        return {}
    rng = np.random.default_rng(seed)
    probes = min(MAX_PROBES, model.backbone.probe_rows // 4)
    rows, labels = source.validation.sample(probes)
    chosen = np.resize(rng.permutation(len(rows)), min(MAX_REPEATS * len(rows), probes))
    masks = shared_masks(len(chosen), len(model.schema.columns), PATTERNS, rng)
    masked = rows[chosen].masked(masks)

    fills: list[Any] = [None]
    if not trained_with_masks:
        fills.append(model.summaries.get("imputer/conditional") or Conditional.prepare(source))
    losses, summaries = [], []
    for fill in fills:
        outputs = CalibratedOutputs(model, {"fill": fill})(masked)
        loss, shrinkage = _fit_shrinkage(
            outputs, _empty_outputs(model), labels[chosen], masks, len(rows) / len(chosen)
        )
        losses.append(loss)
        summaries.append({"fill": fill, "shrinkage": shrinkage})
    return summaries[np.argmin(losses)]


def _empty_outputs(model: Model) -> np.ndarray:
    return np.log(model.prior) if model.classes else np.zeros(1)


def _fit_shrinkage(
    outputs: np.ndarray, empty: np.ndarray, labels: np.ndarray, masks: np.ndarray, weight: float
) -> tuple[float, np.ndarray]:
    """The loss, and each column's shrinkage. `weight` is the share of distinct rows."""
    columns = masks.shape[1]
    design = np.column_stack([masks.mean(axis=1), masks])
    summed_loss = cross_entropy if outputs.shape[1] > 1 else _squared_error

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        kept = np.exp(design @ parameters)[:, None] * (outputs - empty)
        value, gradient = summed_loss(empty + kept, labels)
        return weight * value, weight * np.vecdot(gradient, kept) @ design

    parameters = minimise(loss, np.r_[SHARED_PRIOR_SD, np.full(columns, COLUMN_PRIOR_SD)] ** -2)
    return loss(parameters)[0], parameters[0] / columns + parameters[1:]


def _squared_error(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    errors = outputs - labels[:, None]
    return float((errors**2).sum() / 2), errors
