"""Keep tabular models accurate after deployment, with no labels and no training data."""

import importlib
from typing import TYPE_CHECKING, Any

from tabtide.errors import TabtideError, UnsupportedError

if TYPE_CHECKING:
    from tabtide.api import Adapter, Model, adapt, evaluate, load, read_table, train, wrap

__all__ = [
    "Adapter",
    "Model",
    "TabtideError",
    "UnsupportedError",
    "adapt",
    "evaluate",
    "load",
    "read_table",
    "train",
    "wrap",
]


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, which `tabtide --help` should not wait for.
    if name in __all__:
        return getattr(importlib.import_module("tabtide.api"), name)
    raise AttributeError(f"module 'tabtide' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
