"""How much likelier a row is after a conversion or a swap of numbers than as it was given."""

from typing import NamedTuple

import numpy as np

from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import Reference, Scores
from tabtide.checks.units import is_decimal

GAIN_SCALE = 3.0
"""Beyond this many nats a cell's gain grows only as its logarithm, since drift has no bound."""
OUT_OF_RANGE_GAIN = 2.5
"""The further gain of a conversion that brings a value back from far outside a stable range."""
MAX_SURPRISE = 8.0
ROUNDING_COST = (0.8, 2.5)
"""The most that converted values lose by lying off the grid, since they may have been rounded:
in a column with no autocorrelation, and in a fully autocorrelated one, whose rows prove less."""


class Gains(NamedTuple):
    """Arrays of candidate repairs by rows, in nats."""

    total: np.ndarray
    """The log-likelihood ratio of the repaired row to the row as given."""
    density: np.ndarray
    """The same, without the evidence of the last digit."""
    surprise: np.ndarray
    """The surprise that the repair leaves, in the worse of its columns."""
    changed: np.ndarray
    """Whether the repair changes the row at all."""


def of_finding(reference: Reference, scores: Scores, finding: Finding) -> Gains:
    """The gains of one repair, as arrays over the rows."""
    column, every_row = finding.columns[0], np.arange(scores.values.shape[1])
    if finding.kind == "swap":
        gains = of_swaps(reference, scores, column, np.array(finding.columns[1:]), every_row)
    else:
        factor, offset = (np.array([finding.details[key]]) for key in ("factor", "offset"))
        gains = of_units(reference, scores, column, factor, offset, every_row)
    return Gains(*(array[0] for array in gains))


def of_units(
    reference: Reference,
    scores: Scores,
    column: int,
    factors: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
) -> Gains:
    """The gains of converting a column back from each unit, in the given rows of a sample."""
    given = scores.values[column, rows]
    values = np.vstack([given, (given - offsets[:, None]) / factors[:, None]])
    columns = np.full(len(values), column)
    density, digits, continuous = reference.score_as(
        values, columns, scores.predicted[column, rows]
    )
    rounding_cost = np.interp(reference.autocorrelation[column] ** 2, (0, 1), ROUNDING_COST)
    off_grid = digits[1:] == reference.log_digits[column, 0]
    rounded = np.where(off_grid, np.minimum(digits[1:], digits[0]), digits[1:])
    rounded = np.maximum(rounded, digits[0] - rounding_cost)
    decimal = is_decimal(factors, offsets)[:, None]
    digits[1:] = np.where(decimal, digits[1:], rounded)
    excused = np.where(decimal, digits[1:], np.maximum(digits[1:], digits[0]))
    surprise = reference.surprise(density[1:] + excused, continuous[1:], columns[1:])
    # Densities are those of log |x|, on which only an offset has a Jacobian.
    both = continuous[0] & continuous[1:]
    stretch = np.divide(given, given - offsets[:, None], out=np.ones(both.shape), where=both)
    density_gain = density[1:] - density[0] + np.log(np.abs(stretch).clip(1e-12))
    # A zero is the commonest default, and so is no evidence for an offset.
    changed = np.broadcast_to(continuous[0], both.shape)
    density_gain = _tempered(density_gain)
    if reference.has_stable_range[column]:
        low, high = reference.layout.far_bounds[:, column]
        is_far = (values < low) | (values > high)
        density_gain += OUT_OF_RANGE_GAIN * (is_far[0] & ~is_far[1:] & (density_gain > 0))
    return _gains(density_gain, digits[1:] - digits[0], surprise, changed)


def of_swaps(
    reference: Reference, scores: Scores, column: int, others: np.ndarray, rows: np.ndarray
) -> Gains:
    """The gains of exchanging a column with each of the others, in the given rows of a sample."""
    layout, count = reference.layout, len(others)
    own = np.full(count, column)
    columns, partners = np.concatenate([own, others]), np.concatenate([others, own])
    given, exchanged = scores.values[columns][:, rows], scores.values[partners][:, rows]
    predicted = scores.predicted[columns][:, rows]

    # Each of the two columns is among the other's predictors.
    features = layout.clip(layout.warp(exchanged, columns)[0])
    change = np.nan_to_num(features - scores.features[columns][:, rows])
    weights = reference.relations.coefficients(columns, partners)
    predicted_after = predicted + weights[:, None] * np.roll(change, count, axis=0)

    density, digits, continuous = reference.score_as(exchanged, columns, predicted_after)
    surprise = reference.surprise(density + digits, continuous, columns)
    given_density, given_digits, _ = reference.score_as(given, columns, predicted)
    shape = (2, count, len(rows))
    same = (given == exchanged) | (np.isnan(given) & np.isnan(exchanged))
    return _gains(
        _tempered(density - given_density).reshape(shape).sum(axis=0),
        (digits - given_digits).reshape(shape).sum(axis=0),
        surprise.reshape(shape).max(axis=0),
        ~same[:count],
    )


def _tempered(gain: np.ndarray) -> np.ndarray:
    return GAIN_SCALE * np.arcsinh(gain / GAIN_SCALE)


def _gains(
    density: np.ndarray, digits: np.ndarray, surprise: np.ndarray, changed: np.ndarray
) -> Gains:
    total = (density + digits) * changed
    return Gains(total, density * changed, np.minimum(surprise, MAX_SURPRISE), changed)


def cusum(increments: np.ndarray, carried: float) -> tuple[float, int]:
    """A CUSUM that starts at `carried`: its last value, and the row after its last zero."""
    suffix_sums = np.append(np.cumsum(increments[::-1])[::-1], 0.0)
    suffix_sums[0] += carried
    start = int(suffix_sums.argmax())
    return float(suffix_sums[start]), start
