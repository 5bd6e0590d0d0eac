"""The folder of a saved model or adapter, which is replaced whole or not at all.

The files are in a subfolder, and a manifest names that subfolder and each file's hash. A save
writes a new subfolder and then replaces the manifest in one step. Whenever it is interrupted, the
manifest therefore names a complete set of files.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from tabtide.errors import TabtideError
from tabtide.storage import files
from tabtide.storage.versions import FORMAT, check_format

T = TypeVar("T")

MANIFEST = "tabtide.json"
_LOCK = ".save.lock"
_SUBFOLDER = re.compile(r"tabtide-[a-z]+-[0-9a-f]{8}")


def save(folder: Path, kind: str, write: Callable[[Path], object]) -> None:
    """Save a "model" or an "adapter", whose files `write` puts into an empty folder."""
    with files.naming_errors(folder), files.lock(folder / _LOCK):
        previous = _read_manifest(folder) if (folder / MANIFEST).exists() else None
        if previous and previous["kind"] != kind:
            raise TabtideError(
                f"{folder} holds a saved {previous['kind']}; save the {kind} elsewhere."
            )
        contents = folder / f"tabtide-{kind}-{uuid.uuid4().hex[:8]}"
        try:
            contents.mkdir()
            write(contents)
            hashes = _finish_files(contents)
            manifest = {"format": FORMAT, "kind": kind, "contents": contents.name, "files": hashes}
            files.write_json(folder / MANIFEST, manifest)
        finally:
            _remove_unused(folder, previous["contents"] if previous else None)


def load(folder: Path, read: Callable[[str, Path], T]) -> T:
    """Check a saved folder, and call `read` with its kind and the subfolder with its files.

    The first attempt takes no lock, so that a read-only folder opens. If another process saves
    meanwhile, the next attempt makes it wait.
    """
    if not (folder / MANIFEST).is_file():
        raise TabtideError(f"{folder} is not a saved model or adapter: it has no {MANIFEST}.")
    needs_lock = False
    while True:
        with files.lock(folder / _LOCK) if needs_lock else nullcontext():
            manifest = _read_manifest(folder)
            try:
                result = read(manifest["kind"], _checked_contents(folder, manifest))
            except Exception:
                if _read_manifest(folder) == manifest:
                    raise
            else:
                if _read_manifest(folder) == manifest:
                    return result
        needs_lock = os.access(folder / _LOCK, os.W_OK)


def _finish_files(contents: Path) -> dict[str, str]:
    """Flush the new files, give them all the default permissions, and return their hashes."""
    permissions = contents.stat().st_mode & 0o666
    hashes = {}
    for path in sorted(contents.rglob("*")):
        if path.is_dir():
            files.flush_folder(path)
            continue
        path.chmod(permissions)
        files.flush(path)
        hashes[path.relative_to(contents).as_posix()] = files.file_digest(path)
    files.flush_folder(contents)
    return hashes


def _remove_unused(folder: Path, previous: str | None) -> None:
    """Delete what earlier saves left, killed ones too, except what the manifest on disk names."""
    current = _read_manifest(folder)["contents"] if (folder / MANIFEST).exists() else None
    for path in folder.iterdir():
        from_a_save = path.name == previous or _SUBFOLDER.fullmatch(path.name)
        if from_a_save and path.name != current:
            shutil.rmtree(path, ignore_errors=True)
    for draft in folder.glob(f".????????.{MANIFEST}"):
        draft.unlink()


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    manifest = files.read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise TabtideError(f"{path} is damaged: it has no format number.")
    check_format(manifest["format"], folder)
    if not {"kind", "contents", "files"} <= manifest.keys():
        raise TabtideError(f"{path} is damaged: it does not list the saved files.")
    if (folder / manifest["contents"]).resolve().parent != folder.resolve():
        raise TabtideError(f"{path} is damaged: it points outside its folder.")
    return manifest


def _checked_contents(folder: Path, manifest: dict[str, Any]) -> Path:
    contents = folder / manifest["contents"]
    for name, expected in manifest["files"].items():
        path = contents / name
        if not path.is_file() or files.file_digest(path) != expected:
            raise TabtideError(f"{path} is missing, damaged or cut short.")
    return contents
