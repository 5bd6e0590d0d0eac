"""The former home of `data.windows`, until api.py has switched."""

from typing import Any

from tabtide.data import windows


def shuffled(folder: Any, target: str, seed: int, epochs: int, cpus: int) -> Any:
    return windows.shuffled(folder, target, seed, epochs)
