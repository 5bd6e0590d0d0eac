"""The changes of unit that are tried on a column that fits badly."""

from typing import NamedTuple

import numpy as np


class Unit(NamedTuple):
    """A column in this unit holds `factor * usual + offset`."""

    factor: float
    offset: float = 0.0
    margin: float = 0.0
    """The further gain in log-likelihood, for each row, that so unlikely a change must bring."""
    name: str = ""


def is_decimal(factors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Whether each change of unit leaves a value's digits as they are."""
    return (offsets == 0) & (np.log10(np.abs(factors)).round(9) % 1 == 0)


def _both_ways(factor: float, offset: float, margin: float, usual: str, other: str) -> list[Unit]:
    return [
        Unit(factor, offset, margin, f"{other} for {usual}"),
        Unit(1 / factor, -offset / factor, margin, f"{usual} for {other}"),
    ]


UNITS = [
    *(Unit(10.0**power) for power in (-9, -6, -5, -4, -3, -2, 2, 3, 4, 5, 6, 9)),
    Unit(10.0, margin=0.3),
    Unit(0.1, margin=0.3),
    Unit(-1.0, margin=0.5),
    *_both_ways(60, 0, 0.4, "minutes", "seconds"),
    *_both_ways(3600, 0, 0.5, "hours", "seconds"),
    *_both_ways(24, 0, 0.5, "days", "hours"),
    *_both_ways(1440, 0, 0.5, "days", "minutes"),
    *_both_ways(86400, 0, 0.5, "days", "seconds"),
    *_both_ways(7, 0, 0.6, "weeks", "days"),
    *_both_ways(12, 0, 0.5, "years", "months"),
    *_both_ways(365, 0, 0.6, "years", "days"),
    *_both_ways(1.8, 32, 0.3, "Celsius", "Fahrenheit"),
    *_both_ways(1, 273.15, 0.6, "Celsius", "kelvins"),
    *_both_ways(2.20462, 0, 0.5, "kilograms", "pounds"),
    *_both_ways(1.609344, 0, 0.6, "miles", "kilometres"),
    *_both_ways(2.54, 0, 0.6, "inches", "centimetres"),
    *_both_ways(3.28084, 0, 0.6, "metres", "feet"),
    *_both_ways(3.6, 0, 0.6, "metres a second", "kilometres an hour"),
    *_both_ways(10.7639, 0, 0.6, "square metres", "square feet"),
]
