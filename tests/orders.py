"""A made-up table with related columns, and the checks on it, with no model."""

import numpy as np
import pandas as pd

from tabtide.checks import reference
from tabtide.checks.fault_check import FaultCheck
from tabtide.data.rows import Rows
from tabtide.data.source import Source


def orders(rows, seed=0, start=0):
    """Orders in time: `temperature` and `month` are slow, and `light` is off all night."""
    rng = np.random.default_rng([seed, start])
    time = np.arange(start, start + rows)
    size = rng.normal(size=rows)
    plan = np.digitize(size + 0.5 * rng.normal(size=rows), [0.2, 1.1])
    return pd.DataFrame(
        {
            "price": np.exp(3 + 0.5 * size + 0.15 * rng.normal(size=rows)).round(2),
            "weight": (70 + 10 * size + 4 * rng.normal(size=rows)).round(1),
            "items": rng.poisson(np.exp(0.5 + 0.5 * size)),
            "temperature": (12 + 8 * np.sin(time / 700) + 0.3 * rng.normal(size=rows)).round(1),
            "light": np.where(time % 1400 < 700, 0, rng.normal(400, 30, rows).round()),
            "month": time // 900 % 12 + 1,
            "plan": np.array(["basic", "plus", "premium"])[plan],
            "region": rng.choice(["north", "south", "east"], rows, p=[0.5, 0.3, 0.2]),
            "y": size + 0.3 * rng.normal(size=rows),
        }
    )


SOURCE_ROWS = 3000
SOURCE = Source.fit(orders(SOURCE_ROWS), orders(200, seed=1), "y")
SUMMARIES = {reference.KEY: reference.prepare(SOURCE)}


def encode(table):
    return Rows.encode(SOURCE.schema, table)


class Stream:
    """Checks that have seen `healthy` rows, and the rows that follow those."""

    def __init__(self, healthy=1024, summaries=SUMMARIES, **settings):
        self.checks = FaultCheck(SOURCE.schema, SOURCE.target, summaries, **settings)
        self.position = SOURCE_ROWS
        for _ in range(healthy // 512):
            assert self.step(self.next())[1] == []

    def next(self, rows=512):
        self.position += rows
        return orders(rows, seed=2, start=self.position - rows)

    def step(self, table):
        """The repaired table, and the alerts."""
        rows, alerts = self.checks.step(encode(table))
        return rows.decode(), alerts


def found(alerts):
    return sorted((alert["column"], alert["kind"], alert["action"]) for alert in alerts)
