"""An output folder in object storage: the work is done on a local copy, which is kept in step."""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

import pyarrow as pa
from pyarrow import fs

from tabtide import storage
from tabtide.errors import TabtideError
from tabtide.experiments.output_folder import MARK, kept_files
from tabtide.experiments.recorder import CHECKPOINT
from tabtide.experiments.run_store import RESULT

log = logging.getLogger(__name__)

Version = tuple[int, ...] | None
"""A file's inode, time of modification and size, or None if it does not exist."""

PUSH_SECONDS = 10.0
TRANSFERS = 8
_RECORDS = (storage.MANIFEST, RESULT, CHECKPOINT)
"""Files which say that others are whole, and so must not arrive before them."""


class _File(NamedTuple):
    path: Path
    version: Version
    content: bytes


class RemoteFolder:
    """A prefix in a bucket, and its copy in a local folder."""

    def __init__(self, uri: str, folder: Path) -> None:
        if not uri.startswith("s3://"):
            raise TabtideError(f"Storage is a path or an s3:// URI, not {uri}.")
        self.uri, self.folder = uri, folder
        with self._explained():
            self.bucket, root = fs.FileSystem.from_uri(_arrow_uri(uri))
        self.root = PurePosixPath(root)
        self.versions: dict[Path, Version] = {}
        """For each file in the bucket, the version of the local one that it equals."""

    def pull(self) -> bool:
        """Copy the prefix into the folder, and say whether it had anything."""
        with self._explained():
            selector = fs.FileSelector(str(self.root), allow_not_found=True, recursive=True)
            listed = self.bucket.get_file_info(selector)
            names = [PurePosixPath(i.path).relative_to(self.root) for i in listed if i.is_file]
            ours = PurePosixPath(MARK, "format.json") in names
            if names and (not ours or any(".." in name.parts for name in names)):
                raise TabtideError(f"{self.uri} has files that are not from tabtide.")
            _in_parallel(self._receive, [self.folder / name for name in names])
        return bool(names)

    def push(self) -> None:
        """Send what has changed, in an order that a run can resume from at any point."""
        gone = [path for path in self.versions if not path.exists()]
        records = [self._read(path) for path in self._changed() if path.name in _RECORDS]
        others = [path for path in self._changed() if path.name not in _RECORDS]
        with self._explained():
            _in_parallel(lambda path: self._send(self._read(path)), others)
            current = [record for record in records if record and _is_current(record)]
            _in_parallel(self._send, current)
            _in_parallel(self._delete, gone)

    def _changed(self) -> list[Path]:
        return [p for p in kept_files(self.folder) if _version(p) != self.versions.get(p)]

    def _read(self, path: Path) -> _File | None:
        try:
            return _File(path, _version(path), path.read_bytes())
        except FileNotFoundError:
            return None

    def _send(self, file: _File | None) -> None:
        if file:
            with self.bucket.open_output_stream(self._key(file.path), None) as target:
                target.write(file.content)
            self.versions[file.path] = file.version

    def _receive(self, path: Path) -> None:
        with self.bucket.open_input_file(self._key(path)) as source:
            storage.write_bytes(path, source.read())
        self.versions[path] = _version(path)

    def _delete(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            self.bucket.delete_file(self._key(path))
        del self.versions[path]

    def _key(self, path: Path) -> str:
        return str(self.root / path.relative_to(self.folder).as_posix())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise TabtideError(f"Could not use {self.uri}: {error}") from None


@contextmanager
def output(location: str) -> Iterator[Path]:
    """The folder to work in: `location` itself, or a copy of it if it is a URI."""
    if "://" not in location:
        yield Path(location).expanduser()
        return
    remote = RemoteFolder(location, Path(mkdtemp(prefix="tabtide-")))
    try:
        if not remote.pull():
            storage.write_json(remote.folder / MARK / "format.json", storage.FORMAT)
            remote.push()  # a bucket that cannot be written is refused before any work
    except BaseException:
        shutil.rmtree(remote.folder)
        raise
    ended = threading.Event()
    pusher = threading.Thread(target=_push_until, args=(ended, remote), daemon=True)
    pusher.start()
    try:
        yield remote.folder
    finally:
        ended.set()
        pusher.join()
        try:
            remote.push()
        except TabtideError as error:
            raise TabtideError(f"{error} The results are kept in {remote.folder}.") from None
        shutil.rmtree(remote.folder)


def _arrow_uri(uri: str) -> str:
    """A URI as Arrow takes it: with spaces and the like in its prefix percent-encoded."""
    location, _, query = uri.partition("?")
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    server = os.getenv("AWS_ENDPOINT_URL")
    if server and not query:  # named in the URI, it keeps Arrow from asking AWS for the region
        query = urlencode({"endpoint_override": server})
    return f"s3://{bucket}/{quote(unquote(prefix))}?{query}".removesuffix("?")


def _push_until(ended: threading.Event, remote: RemoteFolder) -> None:
    while not ended.wait(PUSH_SECONDS):
        try:
            remote.push()
        except TabtideError as error:
            log.warning("%s Trying again in %g s.", error, PUSH_SECONDS)


def _is_current(record: _File) -> bool:
    """Whether the files that a record pointed to are still there. Checkpoints only add to them."""
    now = _version(record.path)
    return now == record.version or (record.path.name == CHECKPOINT and now is not None)


def _in_parallel(transfer: Callable[[Any], None], files: list[Any]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(transfer, files))


def _version(path: Path) -> Version:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
