"""Codes for "missing" in a source column."""

import numpy as np
import pytest

from tabtide.data.missing_codes import find_missing_codes

RNG = np.random.default_rng(0)
AGES = RNG.integers(18, 80, 2000)
COUNTS = RNG.poisson(2, 2000)


def with_cells(values, *codes, each=60):
    return np.concatenate([values, np.repeat(codes, each), [np.nan]])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (AGES, [-999]),
        (AGES, [-1]),
        (AGES, [99]),
        (AGES, [-99, 998, 999]),
        (COUNTS, [-9, -8, -7]),
        (RNG.normal(15, 9, 2000).round(1), [-200]),
        (RNG.lognormal(3, 1, 2000), [9999]),
        (RNG.integers(2, size=2000), [-999]),
    ],
)
def test_codes_are_found(values, codes):
    assert find_missing_codes(with_cells(values, *codes)) == codes


@pytest.mark.parametrize(
    "values",
    [
        with_cells(AGES, 0),
        with_cells(COUNTS, -1),
        with_cells(COUNTS, -2, -1),
        RNG.integers(-1, 2, 2000),
        RNG.choice([-1, 1], 2000),
        RNG.normal(5, 4, 2000).round(),
        RNG.integers(0, 100, 2000),
        with_cells(RNG.integers(0, 999, 2000), 999, each=200),
        RNG.choice([99, 199, 299, 499, 699, 999], 2000),
        RNG.choice([9.99, 19.99, 29.99, 39.99, 49.99, 99.99], 2000),
        np.full(10, np.nan),
    ],
)
def test_real_values_are_left_alone(values):
    assert find_missing_codes(np.asarray(values, dtype=float)) == []
