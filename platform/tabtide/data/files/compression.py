"""Unpack a compressed file."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from tabtide.data.files.limits import check_expansion
from tabtide.errors import TabtideError, listing


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not PurePath(name).name.startswith(".")]
        if len(names) != 1:
            raise TabtideError(f"it holds {len(names)} files ({listing(names)}). Unpack the table.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield `path`, or if it is compressed, a temporary file with its contents and their suffix."""
    suffix = path.suffix.lower()
    if suffix not in DECOMPRESSORS:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, DECOMPRESSORS[suffix](path) as contents:
        name = contents.name if suffix == ".zip" else path.stem
        copy = Path(folder, "table" + PurePath(name).suffix)
        with copy.open("wb") as file:
            while chunk := contents.read(1 << 20):
                file.write(chunk)
                check_expansion(file.tell(), path.stat().st_size)
        yield copy
