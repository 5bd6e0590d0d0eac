"""Split CSV and TSV files into cells."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tabtide.data.files.blocks import Row, make_block, rows_to_blocks
from tabtide.data.files.header_row import HEAD_ROWS
from tabtide.data.files.limits import MAX_CELL_CHARACTERS
from tabtide.errors import TabtideError

DELIMITERS = ("\t", ";", "|", ",")  # On a tie the first wins, since cells often hold commas.
_BLOCK_CHARACTERS = 1 << 22


class DelimitedText:
    """An open text file: its first rows as `head`, and then the others as `blocks`."""

    decimal = None

    def __init__(self, file: TextIO) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        self._file = file
        self._rows_read = 0
        lines = list(islice(file, HEAD_ROWS))
        if sum(map(str.isspace, lines)) > HEAD_ROWS / 2:  # The table may start further down.
            lines += islice(file, 10_000)
        text = "".join(lines).removeprefix("\ufeff")
        self.delimiter = max(DELIMITERS, key=lambda delimiter: _regular_rows(text, delimiter))
        if not _regular_rows(text, self.delimiter):
            self.delimiter = ","
        self.head = list(self._split_any_rows(text))

    def blocks(self, names: list[str]) -> Iterator[pa.Table]:
        """Read the rest of the file. Arrow is faster, but only takes rows of one width."""
        while text := self._file.read(_BLOCK_CHARACTERS) + self._file.readline():
            if text.isspace():
                self._rows_read += text.count("\n")
                continue
            try:
                yield self._split_regular_rows(text, len(names))
            except (pa.ArrowInvalid, csv.Error, UnicodeEncodeError):
                yield from rows_to_blocks(self._split_any_rows(text), names)

    def _split_regular_rows(self, text: str, width: int) -> pa.Table:
        """Split text in which each line is one row of `width` cells, or raise `csv.Error`."""
        content, names = text.encode(), list(map(str, range(width)))
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        next(csv.reader([last_line], delimiter=self.delimiter, strict=True))  # no quote stays open
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(content), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        lines = np.count_nonzero(np.frombuffer(content, np.uint8)[:-1] == ord("\n")) + 1
        if len(table) != lines or self._has_space_before_quotes(text):
            raise csv.Error("The rows are not regular.")
        numbers = self._rows_read + 1 + np.arange(lines)
        self._rows_read += len(table)
        return make_block(table.columns, numbers, np.full(lines, width))

    def _split_any_rows(self, text: str) -> Iterator[Row]:
        """Split text, and read on in the file if it ends within a quoted cell."""
        text = text.rstrip("\x1a")  # Old Windows programs end a file with this character.
        lines = io.StringIO(text, newline="")
        reader = csv.reader(
            chain(lines, self._file),
            delimiter=self.delimiter,
            skipinitialspace=self._has_space_before_quotes(text),
            strict=True,
        )
        while lines.tell() < len(text):
            self._rows_read += 1
            try:
                cells = next(reader)
            except csv.Error:
                raise TabtideError(
                    f'row {self._rows_read}: a cell opens with a quote (") and does not end with '
                    f"one, or is longer than the limit of {MAX_CELL_CHARACTERS:,} characters."
                ) from None
            if "".join(cells).strip():
                yield Row(self._rows_read, cells)

    def _has_space_before_quotes(self, text: str) -> bool:
        return '"' in text and f'{self.delimiter} "' in text


def _regular_rows(text: str, delimiter: str) -> int:
    """Count the rows that have the commonest number of cells, if that is two or more.

    `csv.Sniffer` is not used, because it takes a title or decimal commas for the table's shape.
    """
    widths: Counter[int] = Counter()
    lines = io.StringIO(text[: 1 << 20] if delimiter in text else "", newline="")
    with suppress(csv.Error):
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            widths[len(cells)] += 1
    return max((rows for width, rows in widths.items() if width > 1), default=0)
