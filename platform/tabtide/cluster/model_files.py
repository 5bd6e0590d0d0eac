"""A model as the bytes of its files, which is how it travels between machines."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tabtide import storage
from tabtide.models.model import Model

ModelFiles = dict[str, bytes]


def to_files(model: Model) -> ModelFiles:
    """The contents of each file that the model saves, by its relative path."""
    with TemporaryDirectory() as folder:
        model.write(Path(folder))
        files = filter(Path.is_file, Path(folder).rglob("*"))
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def from_files(files: ModelFiles) -> Model:
    """The model that `to_files` was given, on the CPU."""
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            storage.write_bytes(Path(folder, name), content)
        return Model.read(Path(folder))
