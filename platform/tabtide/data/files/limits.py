"""The limits on the size of tables. docs/tables.md lists them."""

from tabtide.errors import TabtideError

MAX_COLUMNS = 25_000
MAX_CELL_CHARACTERS = 10_000_000
MAX_WHOLE_FILE_BYTES = 20 * 10**9
MAX_WHOLE_TABLE_CELLS = 5 * 10**9
MAX_EXPANSION = 200
"""A compressed file may hold this many times its size, or `SMALL_FILE_BYTES` if that is more."""
SMALL_FILE_BYTES = 20 * 10**6
MAX_EMPTY_SHEET_CELLS = 10_000_000


def check_limit(count: int, limit: int, what: str) -> None:
    """Refuse a count of columns, cells or bytes that is past its limit."""
    if count > limit:
        raise TabtideError(f"{count:,} {what} are too many: the limit is {limit:,}.")


def check_expansion(size: int, compressed_size: int) -> None:
    """Refuse a small file that would fill the memory or the disk."""
    if size > max(SMALL_FILE_BYTES, MAX_EXPANSION * compressed_size):
        raise TabtideError(
            f"the contents are over {MAX_EXPANSION} times the size of the file, which is the "
            "limit. If that is right, give the table as a file that is not compressed."
        )
