"""Conformal prediction as a stage of the adapter: intervals for a quantity, sets for classes."""

from typing import Any

from tabtide.data.calibration_rows import split_calibration
from tabtide.data.source import Source
from tabtide.decisions import intervals, sets
from tabtide.models.model import Model

KEY = "model/conformal"
"""The key of the summary among a model's."""
MAX_TUNING_ROWS = 2000

ConformalStage = intervals.Intervals | sets.Sets


def prepare(model: Model, source: Source, seed: int) -> dict[str, Any]:
    """Summarise the model's errors on the validation rows that `split_calibration` sets aside."""
    tuning, calibration = split_calibration(source)
    calibration = calibration.sample(model.backbone.probe_rows)
    if model.classes:
        return sets.summarise(model, calibration)
    validation = tuning.validation.sample(min(MAX_TUNING_ROWS, model.backbone.probe_rows))
    return intervals.summarise(model, validation, calibration, seed)


def conformal_stage(model: Model, coverage: float, calibrated: bool = False) -> ConformalStage:
    """The stage for a model's task. `calibrated` says if the method applies the calibration."""
    summary = model.summaries.get(KEY)
    if model.classes:
        return sets.Sets(model, summary, coverage, calibrated)
    return intervals.Intervals(model, summary, coverage)
