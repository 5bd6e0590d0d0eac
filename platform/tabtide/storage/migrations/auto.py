"""Migrations for `auto`, and for the calibration that it kept in format 1."""

from typing import Any

import numpy as np

_REMEMBERED_ROWS = 256.0


def summaries_from_format_1(summaries: dict[str, Any]) -> dict[str, Any]:
    """A model's summaries, with the calibration under a key of its own.

    `auto` keeps its handling of absent columns. Its other stages need sums over source rows that
    format 1 did not store, so they are skipped for such a model.
    """
    summaries = dict(summaries)
    old = summaries.get("method/auto") or {}
    fit, em = old.get("calibration"), summaries.get("method/em")
    if fit:
        absent_columns = {"fill": old["fill"], "shrinkage": fit["absent"]}
        summaries["method/auto"] = {"absent_columns": absent_columns}
    if em:
        scale, bias = em["scaling"][0], em["scaling"][1:]
        own = _calibration(np.zeros(len(bias)), scale, bias)
        summaries["method/em"] = {"mix": em["mix"], "calibration": own}
        summaries["model/calibration"] = own
    if fit and len(fit["blind"]) > 1:
        floor = fit["floor"] * np.exp(fit["blind"].ravel())
        summaries["model/calibration"] = _calibration(floor, fit["sharpness"], fit["offset"])
    return summaries


def state_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """The state of `auto`. It keeps the class mix that it reported, and drops its corrections.

    Format 1 accepted corrections that a sorted or repeated file could cause, so none is trusted.
    """
    if not state:
        return {}  # a regression
    mix = state["level"]["mix"] * state["lift"]
    rows = _REMEMBERED_ROWS
    sums = rows * mix / mix.sum()
    return {"latest_scores": {"sums": sums, "weight": rows, "squared_weight": rows}}


def _calibration(floor: np.ndarray, inverse_temperature: float, bias: Any) -> dict[str, Any]:
    return {
        "floor": floor,
        "inverse_temperature": float(inverse_temperature),
        "bias": np.ravel(bias) + np.zeros(len(floor)),
        "source_scores": np.empty((0, len(floor))),
    }
