"""Find a publisher's file in the data folder, or download it into the cache."""

import fnmatch
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pandas as pd

from tabtide.errors import TabtideError

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
LOCATED: ContextVar[dict[str, Path]] = ContextVar("located")
"""If it is set, it collects the files that tasks read, by their place in a data folder."""


@dataclass(frozen=True)
class Published:
    """A file as its publisher lays it out.

    `path` is its place in a data folder, and `copies` other names that it may have there.
    `member` is the name to read inside a zip archive. Those two may have wildcards. For a `gated`
    file, `url` is a page for people, and is never fetched.
    """

    path: str
    url: str
    gated: bool = False
    member: str = ""
    copies: tuple[str, ...] = ()

    def locate(self, data: Path | None) -> Path:
        """Return the file's path. The network is used only when no data folder is given."""
        path = self._locate(data)
        LOCATED.get({})[str(PurePosixPath(self.path).with_name(path.name))] = path
        return path

    def _locate(self, data: Path | None) -> Path:
        place = (data or cache_folder()) / self.path
        for folder in (place.parent, (cache_folder() / self.path).parent):
            for name in (place.name, *self.copies):
                found = sorted(path for path in folder.glob(name) if path.is_file())
                if found:
                    return found[0]
        if self.gated or data is not None:
            raise TabtideError(f"{place.name} is missing. {self._advice(place)}")
        return self._download(place)

    @contextmanager
    def open(self, data: Path | None) -> Iterator[Path | IO[bytes]]:
        """Yield what pandas should read, and name the file if that fails."""
        path = self.locate(data)
        try:
            if path.suffix == ".zip" and self.member:
                with zipfile.ZipFile(path) as archive, archive.open(self._inside(archive)) as file:
                    yield file
            else:
                yield path
        except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile) as error:
            raise TabtideError(
                f"{path} is damaged, or is not the publisher's file ({error}). {self._advice(path)}"
            ) from error

    def read_csv(self, data: Path | None, needs: list[str], **options: Any) -> pd.DataFrame:
        """Read the file, which must have the columns in `needs`."""
        with self.open(data) as file:
            frame = pd.read_csv(file, low_memory=False, **options)
            absent = [name for name in needs if name not in frame.columns]
            if absent:
                raise ValueError(f"it has no column {absent[0]!r}")
        return frame

    def _inside(self, archive: zipfile.ZipFile) -> str:
        # CDC's archives end their member's name with a space.
        names = {PurePosixPath(name).name.strip().lower(): name for name in archive.namelist()}
        found = fnmatch.filter(names, self.member.lower())
        if not found:
            raise ValueError(f"it holds no {self.member}")
        return names[found[0]]

    def _advice(self, place: Path) -> str:
        how = "Accept its publisher's terms at" if self.gated else "Get it from"
        return f"{how} {self.url} and save it as {place}"

    def _download(self, place: Path) -> Path:
        import pooch

        # Publishers re-pack their archives, so the readers check contents instead of a hash.
        try:
            pooch.retrieve(self.url, None, place.name, place.parent)
        except OSError as error:
            raise TabtideError(
                f"{place.name} could not be downloaded ({error}). {self._advice(place)}"
            ) from error
        return place


def cache_folder() -> Path:
    """Return where downloads are kept; it is laid out like a data folder."""
    import pooch

    return Path(pooch.os_cache("tabtide")) / "data"
