"""A made-up table whose class mix and features can be shifted at will."""

import numpy as np
import pandas as pd

CLASSES = np.array(["no", "yes", "maybe", "never", "always"])


def make_table(rows, prior=(0.8, 0.2), shift=0.0, seed=0):
    """Rows with the target `y`. With `prior=None` the target is a quantity."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=rows) if prior is None else rng.choice(len(prior), rows, p=prior)
    colour = (np.round(y).astype(int) + (rng.random(rows) < 0.4) * rng.integers(3, size=rows)) % 3
    return pd.DataFrame(
        {
            "age": 40 + 10 * (y + shift + rng.normal(size=rows)),
            "income": np.where(rng.random(rows) < 0.1, np.nan, np.exp(rng.normal(y / 2, 1, rows))),
            "noise": rng.normal(size=rows),
            "colour": np.array(["red", "green", "blue"])[colour],
            "member": rng.random(rows) < 0.5,
            "y": 100 + 20 * y if prior is None else CLASSES[y],
        }
    )
