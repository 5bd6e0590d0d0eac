"""Hashes of a component's code and of the files that it reads, from which keys are made.

A key that holds these changes when a plugin is edited, and stays when a project is moved.
"""

import ast
import os
import site
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from tabtide import storage
from tabtide.experiments.spec_paths import FILES_OR_FOLDERS, STORES
from tabtide.registry import Registry


def fingerprint(registry: Registry[Any], entry: Mapping[str, Any]) -> str:
    """Hash a method, backbone or imputer: its code, and its settings with files by content."""
    settings = {key: _by_content(key, value) for key, value in entry.items() if key not in STORES}
    return storage.digest(code_digest(registry[entry["name"]]), settings)


def code_digest(definition: Any) -> str:
    """Hash the source of a class's or function's module, and of the modules that it imports.

    Imports are followed into tabtide and into the plugin's own code, but not into libraries.
    """
    return _code_digest(definition)


@cache
def _code_digest(definition: Any) -> str:
    """Cached by the definition itself, so a module that is imported anew is hashed anew."""
    files: dict[str, Path] = {}
    waiting = [definition.__module__]
    while waiting:
        name = waiting.pop()
        file = _source_file(name, definition.__module__)
        if file and name not in files:
            files[name] = file
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            waiting.extend(_imports(file.read_bytes(), package))
    return storage.digest({name: storage.file_digest(file) for name, file in files.items()})


def _source_file(module: str, origin: str) -> Path | None:
    """A module's file, if it belongs to tabtide, to `origin`'s package or to its project."""
    package = module.partition(".")[0]
    folder = _import_folder("tabtide" if package == "tabtide" else origin)
    if folder is None:
        return None
    shared_with_libraries = str(folder) in (*site.getsitepackages(), site.getusersitepackages())
    own = package in ("tabtide", origin.partition(".")[0])
    if not own and (shared_with_libraries or origin.startswith("tabtide.")):
        return None
    path = folder.joinpath(*module.split("."))
    candidates = (path / "__init__.py", path.with_name(f"{path.name}.py"))
    return next((file for file in candidates if file.is_file()), None)


def _import_folder(module: str) -> Path | None:
    """The folder from which a module's top-level package was imported."""
    file = getattr(sys.modules.get(module) or import_module(module), "__file__", None)
    if file is None:
        return None
    depth = module.count(".") + (Path(file).stem == "__init__")
    return Path(file).parents[depth]


@cache
def _imports(source: bytes, package: str) -> list[str]:
    """The names that a module imports, any of which may be a module."""
    names = []
    for node in _statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but much faster for leaving out expressions."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _by_content(key: str, value: Any) -> Any:
    """A setting's value, or the hash of the file or folder that it names."""
    if not isinstance(value, str | Path):
        return value
    path = Path(os.path.expanduser(value))  # noqa: PTH111  (`Path.expanduser` raises on other text)
    if os.path.isfile(path):  # noqa: PTH113  (`Path.is_file` raises on long text)
        return _file_digest(path)
    names_folder = key in FILES_OR_FOLDERS or isinstance(value, Path)
    if names_folder and path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return {file.relative_to(path).as_posix(): _file_digest(file) for file in files}
    return value


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _remembered_digest(path.resolve(), status.st_mtime_ns, status.st_size)


@cache
def _remembered_digest(path: Path, modified: int, size: int) -> str:
    """Weights can be large, so a file is read again only when its time or size has changed."""
    return storage.file_digest(path)
