"""Single files: atomic writes, locks, hashes and JSON."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import portalocker

from tabtide.errors import TabtideError


@contextmanager
def atomic(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a draft path with the same suffixes, which replaces `path` once it is whole.

    A symbolic link is followed, and a file that is replaced keeps its permissions. Without
    `overwrite`, a file that is at `path` by then raises `FileExistsError`.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise TabtideError(f"{path} is not a regular file, so it cannot be replaced.")
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    with naming_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # Until it is whole, the draft of a private file is private too.
            draft.touch(mode=0o600 if target.exists() else 0o666)
            yield draft
            flush(draft)
            if not overwrite:
                target.touch(exist_ok=False)
            elif target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
            flush_folder(target.parent)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Name `path` in an error of the operating system that names no file, such as a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno is not None:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


def lock(path: Path, wait: bool = True) -> IO[bytes]:
    """Lock a file against other processes and threads, for as long as the result is open.

    Use it as `with lock(path):`. The operating system releases the lock of a process that is
    killed. Without `wait`, a lock that is held elsewhere raises `BlockingIOError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = portalocker.LOCK_EX if wait else portalocker.LOCK_EX | portalocker.LOCK_NB
    file = path.open("ab")
    try:
        portalocker.lock(file, flags)
    except portalocker.AlreadyLocked:
        file.close()
        raise BlockingIOError(f"{path} is locked.") from None
    except BaseException:
        file.close()
        raise
    return file


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file atomically."""
    write_bytes(path, json.dumps(value, indent=1).encode())


def read_json(path: Path) -> Any:
    """Read a JSON file that tabtide wrote."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise TabtideError(f"{path} is damaged or cut short: {error}") from error


def digest(*parts: Any) -> str:
    """Hash JSON-like values into a short key."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Hash a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush(path: Path) -> None:
    """Wait until a file's contents are on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def flush_folder(folder: Path) -> None:
    """Wait until a folder's list of names is on the disk. Windows has no call for this."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
