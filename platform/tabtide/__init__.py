"""Keep tabular models accurate after deployment, with no labels and no training data."""

import importlib
from typing import TYPE_CHECKING, Any

from tabtide.errors import TabtideError, UnsupportedError

if TYPE_CHECKING:
    from tabtide.api import (
        Adapter,
        Deployment,
        Model,
        adapt,
        deploy,
        evaluate,
        load,
        read_table,
        train,
        wrap,
    )
    from tabtide.estimator import TabtideClassifier, TabtideRegressor

__all__ = [
    "Adapter",
    "Deployment",
    "Model",
    "TabtideClassifier",
    "TabtideError",
    "TabtideRegressor",
    "UnsupportedError",
    "adapt",
    "deploy",
    "evaluate",
    "load",
    "read_table",
    "train",
    "wrap",
]


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, which `tabtide --help` should not wait for.
    if name in __all__:
        module = "estimator" if name in ("TabtideClassifier", "TabtideRegressor") else "api"
        return getattr(importlib.import_module(f"tabtide.{module}"), name)
    raise AttributeError(f"module 'tabtide' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
