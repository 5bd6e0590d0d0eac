"""A small model of every registered backbone, and of the two kinds that `wrap` makes."""

import dataclasses

import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import tabtide
import tiny_pfn
from tables import make_table
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.models.training_loop import seeded
from tiny_llm import quick_settings

# Any backbone that has one of these settings gets it, so that a new one is quick to train too.
COMMON = {"width": 16, "depth": 1, "epochs": 2, "rounds": 10, "dimension": 8, "dropout": 0.1}
# What a backbone needs besides: its settings, or a function from a scratch folder to them.
SMALL = {
    "mlp": {"width": 32, "depth": 2, "epochs": 4},
    "tabm": {"members": 4},
    "tabnet": {"steps": 1, "batch_size": 64},
    "tabr": {"neighbours": 4, "batch_size": 64},
    "switchtab": {"batch_size": 64},
    "tabpfn": tiny_pfn.first,
    "tabpfn_v2": tiny_pfn.second,
    "atllm": lambda folder: quick_settings(folder) | {"epochs": 1},
}
PRIORS = {2: (0.7, 0.3), 4: (0.4, 0.3, 0.2, 0.1), "quantity": None}


def pipeline(table):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((numbers, ["age", "income", "noise"]), (levels, ["colour"]))
    head = Ridge() if table["y"].dtype == float else LogisticRegression()
    return make_pipeline(columns, head).fit(table.drop(columns="y"), table["y"]), {}


def module(table):
    """A network on raw numbers, with batch norm and dropout, and left in training mode."""
    columns, quantity = ["age", "noise"], table["y"].dtype == float
    codes, classes = table["y"].factorize(sort=True)
    x = torch.tensor(table[columns].to_numpy(), dtype=torch.float32)
    y = torch.tensor(table[["y"]].to_numpy("float32") if quantity else codes)
    loss = nn.MSELoss() if quantity else nn.CrossEntropyLoss()
    with seeded(0):
        layers = [nn.BatchNorm1d(2), nn.Linear(2, 16), nn.ReLU(), nn.Dropout(0.1)]
        network = nn.Sequential(*layers, nn.Linear(16, 1 if quantity else len(classes)))
        optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
        for _ in range(60):
            optimiser.zero_grad()
            loss(network(x), y).backward()
            optimiser.step()
    return network, {"columns": columns}


WRAPPED = {"wrapped": pipeline, "wrapped_module": module}
NAMES = [*BACKBONES, *WRAPPED]


class Zoo:
    """Trains each model once. A backbone that cannot run here skips its tests, with the reason."""

    def __init__(self, folder):
        self.folder, self.models, self.estimators = folder, {}, {}

    def train(self, backbone, classes=2, rows=600, prepare=()):
        table = make_table(rows, PRIORS[classes])
        if backbone in WRAPPED:
            estimator, options = WRAPPED[backbone](table[200:])
            validation = table[:200].drop(columns="y"), table[:200]["y"]
            model = tabtide.wrap(estimator, validation, prepare=prepare, **options)
            self.estimators[model] = estimator
            return model
        try:
            return tabtide.train(table, "y", backbone, prepare=prepare, **self._small(backbone))
        except TabtideError as error:
            if isinstance(error, UnsupportedError) or isinstance(error.__cause__, ImportError):
                pytest.skip(str(error))
            raise

    def _small(self, backbone):
        fields = {field.name for field in dataclasses.fields(BACKBONES[backbone])}
        own = SMALL.get(backbone, {})
        own = own(self.folder / backbone) if callable(own) else own
        return {key: value for key, value in COMMON.items() if key in fields} | own

    def model(self, backbone, classes=2):
        """The MLP, and every model of four classes, is prepared for the costly methods too."""
        if (backbone, classes) not in self.models:
            costly = list(METHODS) if backbone == "mlp" or classes == 4 else ()
            self.models[backbone, classes] = self.train(backbone, classes, prepare=costly)
        return self.models[backbone, classes]

    def adapter(self, backbone, method, classes=2):
        return tabtide.adapt(self.model(backbone, classes), method, seed=1)

    def reopen(self, saved, model, path):
        """Save a model or its adapter, and load it again."""
        saved.save(path)
        return tabtide.load(path, estimator=self.estimators.get(model))
