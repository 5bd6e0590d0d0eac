"""Everything that runs on Ray. Names load on first use, since each Ray process imports this."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabtide.cluster.executor import ray_executor, train_on_ray

__all__ = ["ray_executor", "train_on_ray"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("tabtide.cluster.executor"), name)
    raise AttributeError(f"module 'tabtide.cluster' has no attribute {name!r}")
