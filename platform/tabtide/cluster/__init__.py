"""Everything that runs on Ray. Names load on first use, since each Ray process imports this."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabtide.cluster.executor import ray_executor
    from tabtide.cluster.training import train_on_ray

__all__ = ["ray_executor", "train_on_ray"]
_MODULES = {"ray_executor": "executor", "train_on_ray": "training"}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module(f"tabtide.cluster.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'tabtide.cluster' has no attribute {name!r}")
