"""The estimators of the stored wrapped models, which are the same on every machine."""

import numpy as np
import pandas as pd
from scipy.special import expit

COLOURS = pd.CategoricalDtype(["red", "green", "blue"], ordered=True)


def typed_table(table):
    """The made-up table, with a column of each type that the first format stored."""
    return table.assign(
        colour=table["colour"].astype(COLOURS),
        noise=table["noise"].astype("float32"),
        visits=np.resize([1, 2, 5], len(table)),
        shop=np.resize(["north", "south", "south", None], len(table)),
        note=[f"note {'!' * (row % 3)} {row}" for row in range(len(table))],
        day=pd.date_range("2020-01-01", periods=len(table), tz="Europe/Paris"),
    )


def risk(table):
    """A model that needs each column in its own type, and takes no empty age."""
    return expit(
        (table["age"] - 45) / 10
        + table["income"].fillna(1) / 5
        + table["colour"].cat.codes / 3
        + table["noise"] * table["visits"] / 20
        - table["member"].astype(float) / 4
        + table["shop"].isna() / 2
        + table["note"].str.count("!") / 7
        + table["day"].dt.dayofweek / 9
    )


def age_risk(table):
    return expit((table["age"] - 45) / 10)


def network():
    import torch

    layer = torch.nn.Linear(2, 2)
    layer.weight.data = torch.tensor([[0.0, 0.0], [0.1, 0.5]])
    layer.bias.data = torch.tensor([0.0, -4.5])
    return layer
