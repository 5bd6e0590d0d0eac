"""Stored things are data, written atomically: single files and whole folders."""

from tabtide.storage.files import (
    FORMAT,
    MANIFEST,
    atomic,
    check_format,
    digest,
    file_digest,
    opening,
    parse_yaml,
    read_json,
    saving,
    write_bytes,
    write_json,
    write_yaml,
)

__all__ = [
    "FORMAT",
    "MANIFEST",
    "atomic",
    "check_format",
    "digest",
    "file_digest",
    "opening",
    "parse_yaml",
    "read_json",
    "saving",
    "write_bytes",
    "write_json",
    "write_yaml",
]
