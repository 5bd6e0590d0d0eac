"""Stored things are data, written atomically: single files and whole folders."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from tabtide.errors import TabtideError

FORMAT = 1
MANIFEST = "tabtide.json"


def digest(*parts: Any) -> str:
    """Hash JSON-like values into a short key."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Hash a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path with the same suffixes, which replaces `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file atomically."""
    write_bytes(path, json.dumps(value, indent=1).encode())


def write_yaml(path: Path, value: Any) -> None:
    """Write a YAML file atomically, with its keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    with atomic(path) as draft:
        yaml.dump(value, draft)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Read YAML 1.2, in which `no` is text, `1e-4` is a number, and no key comes twice."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise TabtideError(f"{origin} is not valid YAML: {error}") from None


def read_json(path: Path) -> Any:
    """Read a JSON file that tabtide wrote."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise TabtideError(f"{path} is damaged or cut short: {error}") from error


@contextmanager
def saving(folder: Path, kind: str) -> Iterator[Path]:
    """Yield an empty folder for the files of a model or an adapter, then publish it.

    The files go into a new subfolder, and one atomic write of the manifest switches to it. An
    interrupted save therefore leaves the previous one whole.
    """
    previous = _manifest(folder) if (folder / MANIFEST).exists() else None
    if previous and previous["kind"] != kind:
        raise TabtideError(f"{folder} holds a saved {previous['kind']}; save the {kind} elsewhere.")
    contents = folder / f"{kind}-{uuid.uuid4().hex[:8]}"
    contents.mkdir(parents=True)
    try:
        yield contents
        hashes = {}
        for file in sorted(filter(Path.is_file, contents.rglob("*"))):
            _flush(file)
            hashes[file.relative_to(contents).as_posix()] = file_digest(file)
        manifest = {"format": FORMAT, "kind": kind, "contents": contents.name, "files": hashes}
        write_json(folder / MANIFEST, manifest)
    except BaseException:
        shutil.rmtree(contents)
        raise
    if previous:
        shutil.rmtree(folder / previous["contents"], ignore_errors=True)


def opening(folder: Path) -> tuple[str, Path]:
    """Check a saved folder, and return its kind and the subfolder with its files."""
    if not (folder / MANIFEST).is_file():
        raise TabtideError(f"{folder} is not a saved model or adapter: it has no {MANIFEST}.")
    manifest = _manifest(folder)
    contents = folder / manifest["contents"]
    for name, expected in manifest["files"].items():
        if not (contents / name).is_file() or file_digest(contents / name) != expected:
            raise TabtideError(f"{contents / name} is missing, damaged or cut short.")
    return manifest["kind"], contents


def check_format(version: int, path: Path) -> None:
    """Refuse what a later release wrote."""
    if version > FORMAT:
        raise TabtideError(
            f"{path} has format {version}, and this tabtide reads up to {FORMAT}. Upgrade tabtide."
        )


def _manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    check_format(manifest["format"], folder)
    if (folder / manifest["contents"]).resolve().parent != folder.resolve():
        raise TabtideError(f"{folder / MANIFEST} is damaged: it points outside its folder.")
    return manifest


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
