"""Made-up monthly files with ids, dates and a key, and a model of scikit-learn's for them."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

import tabtide
from tables import make_table

FEATURES = ["age", "noise"]


def month(number, rows=300, prior=(0.4, 0.6), shop="a", shift=0.0):
    """The labelled rows of one month of 2024. With `prior=None` the target is a quantity."""
    table = make_table(rows, prior, shift, seed=number)
    table.insert(0, "id", [f"0{number}{shop}{row}" for row in range(rows)])
    days = pd.to_timedelta(np.arange(rows) * 28 // rows, unit="D")
    table["day"] = (pd.Timestamp(2024, number, 1) + days).strftime("%Y-%m-%d")
    table["shop"] = shop
    return table


def linear_model(prior=(0.8, 0.2)):
    """A wrapped linear model, which is quick and needs no torch."""
    train, validation = make_table(1500, prior, seed=100), make_table(1500, prior, seed=101)
    estimator = LinearRegression() if prior is None else LogisticRegression()
    estimator.fit(train[FEATURES], train["y"])
    return tabtide.wrap(estimator, validation=(validation[FEATURES], validation["y"]))
