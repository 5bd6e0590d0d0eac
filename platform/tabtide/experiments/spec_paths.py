"""The files that a spec names."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

TABLES = ("table", "file", "unlabelled")
STORES = ("models", "cache")
"""Folders that a job writes to."""
_FILES = ("validation", "description", "weights")
FILES_OR_FOLDERS = ("reply", "local_model", "base")
_KEYS = (*TABLES, *STORES, *_FILES, *FILES_OR_FOLDERS)
_PARTS = ("tasks", "split", "backbones", "imputers")


def map_paths(node: Any, change: Callable[[str, str], str], nested: bool = False) -> Any:
    """A spec in which each value that may be a path is replaced by `change(key, value)`."""
    if isinstance(node, list):
        return [map_paths(each, change, nested) for each in node]
    if not isinstance(node, dict):
        return node
    changed = dict(node)
    for key, value in node.items():
        if key in _PARTS:
            changed[key] = map_paths(value, change, nested=True)
        elif key in _KEYS and isinstance(value, str | Path) and (nested or key != "description"):
            changed[key] = value and change(key, str(value))
    return changed


def is_path(key: str, value: str, folder: str | Path = ".") -> bool:
    """Whether a value is a path from `folder`, and not a column, a URI or a published name."""
    path = folder / Path(value).expanduser()
    if key in _FILES:
        return path.is_file()
    if key in FILES_OR_FOLDERS:
        return path.exists() and (key, value) != ("reply", "recorded")
    return "://" not in value


def anchored(spec: Any, folder: str | Path) -> Any:
    """A spec whose relative paths start from `folder`."""

    def anchor(key: str, value: str) -> str:
        moves = not value.startswith(("/", "~")) and is_path(key, value, folder)
        return os.path.normpath(Path(folder, value)) if moves else value

    return map_paths(spec, anchor)
