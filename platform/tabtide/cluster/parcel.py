"""A model as the bytes of its files, which is how it travels between machines."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tabtide.models.model import Model

Parcel = dict[str, bytes]


def pack(model: Model) -> Parcel:
    """The files that the model saves."""
    with TemporaryDirectory() as name:
        model.write(folder := Path(name))
        files = filter(Path.is_file, folder.rglob("*"))
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def unpack(parcel: Parcel) -> Model:
    """The model in a parcel, on the CPU."""
    with TemporaryDirectory() as name:
        for path, content in parcel.items():
            (file := Path(name, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        return Model.read(Path(name))
