"""The former names of `model_files`, until the stream actors have switched."""

from tabtide.cluster.model_files import ModelFiles as Parcel
from tabtide.cluster.model_files import from_files as unpack
from tabtide.cluster.model_files import to_files as pack

__all__ = ["Parcel", "pack", "unpack"]
