"""Stored things are data: written atomically, versioned, and never unpickled."""

from tabtide.storage.files import (
    atomic,
    digest,
    file_digest,
    lock,
    read_json,
    write_bytes,
    write_json,
)
from tabtide.storage.saved_folders import MANIFEST, load, save
from tabtide.storage.versions import FORMAT, check_format
from tabtide.storage.yaml_files import parse_yaml, write_yaml

__all__ = [
    "FORMAT",
    "MANIFEST",
    "atomic",
    "check_format",
    "digest",
    "file_digest",
    "load",
    "lock",
    "parse_yaml",
    "read_json",
    "save",
    "write_bytes",
    "write_json",
    "write_yaml",
]
