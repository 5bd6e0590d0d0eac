"""What a submitted job takes along: tabtide's code, its spec, and the local files that it names."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tabtide import package_files, storage
from tabtide.errors import TabtideError
from tabtide.experiments import spec_paths

MAX_BYTES = 100 * 2**20
"""The most that Ray's Jobs API takes."""
SPEC, DATA = "spec.yaml", "data"


class Bundle:
    """The job's working directory, as a mapping from its names to the local files."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}
        self.places: dict[Path, str] = {}
        for name, folder in package_files.package().items():
            self.add(folder, name)

    def add(self, path: Path, name: str) -> None:
        """Take a file along, or a folder without its hidden files and compiled code."""
        for file in sorted(filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])):
            parts = file.relative_to(path).parts
            if not any(part.startswith(".") or part == "__pycache__" for part in parts):
                self.files[str(PurePosixPath(name, *parts))] = file

    def relocate(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Take along the files that a spec names, and return it with their names on the cluster."""
        return spec_paths.map_paths(spec, self._place)

    def write(self, path: Path, spec: dict[str, Any] | None = None) -> None:
        """Write the zip file. The same contents give the same bytes, which Ray uploads once."""
        with ZipFile(path, "w") as archive:
            for name, content in self._contents(path.with_name(SPEC), spec):
                archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)
                if path.stat().st_size > MAX_BYTES:
                    raise TabtideError(
                        f"With {self.files[name]}, the job is over Ray's limit of "
                        f"{MAX_BYTES >> 20} MB. Copy large files to the head node, and name them "
                        "by their absolute path there."
                    )

    def _place(self, key: str, value: str) -> str:
        path = Path(value).expanduser()
        if key in spec_paths.TABLES and not path.exists() and not value.startswith("/"):
            raise TabtideError(f"{path.resolve()} does not exist.")
        if key in spec_paths.STORES or not (path.exists() and spec_paths.is_path(key, value)):
            return value  # a place on the head node, or a name
        place = self.places.setdefault(path, f"files/{len(self.places)}/{path.absolute().name}")
        self.add(path, place)
        return place

    def _contents(self, draft: Path, spec: dict[str, Any] | None) -> Iterator[tuple[str, bytes]]:
        # With its metadata, the package needs no installation on the cluster, only its libraries.
        metadata = f"Metadata-Version: 2.1\nName: tabtide\nVersion: {version('tabtide')}\n"
        yield f"tabtide-{version('tabtide')}.dist-info/METADATA", metadata.encode()
        if spec:
            storage.write_yaml(draft, spec)
            yield SPEC, draft.read_bytes()
        yield from ((name, file.read_bytes()) for name, file in self.files.items())
