"""Read the cells of a workbook's sheet as text, as a spreadsheet would export them."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from tabtide.data.files import limits, origin
from tabtide.data.files.blocks import Row, rows_to_blocks
from tabtide.data.files.header_row import HEAD_ROWS, find_header_row
from tabtide.data.numbers import shown_marks
from tabtide.errors import TabtideError, listing, unknown

_VISIBLE = SheetVisibleEnum.Visible
_FAR_CELL = re.compile(rb' r="(?:[A-Z]{3}|[A-Z]+\d{5})')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


class Sheet:
    """A sheet: its first rows as `head`, and then the others as `blocks`."""

    delimiter = ""

    def __init__(self, sheet: CalamineSheet, decimal: str | None) -> None:
        self.size = sheet.height * sheet.width
        # Numbers are written with the mark of those that were typed in as text, to read alike.
        texts = [
            pa.array([cell for cell in column if isinstance(cell, str)][1:], pa.string())
            for column in zip_longest(*sheet.to_python(nrows=1000))
        ]
        self.decimal = decimal or ("," if shown_marks(texts) == {","} else None)
        self._rows = self._filled_rows(sheet) if self.size else iter(())
        self.head = list(islice(self._rows, HEAD_ROWS))

    def blocks(self, names: list[str]) -> Iterator[pa.Table]:
        """Read the rest of the sheet."""
        return rows_to_blocks(self._rows, names)

    def _filled_rows(self, sheet: CalamineSheet) -> Iterator[Row]:
        for number, values in enumerate(sheet.iter_rows(), start=1):
            cells = [value if isinstance(value, str) else self._as_text(value) for value in values]
            if "".join(cells).strip():
                yield Row(number, cells)

    def _as_text(self, value: Any) -> str:
        if isinstance(value, float):
            return str(value).removesuffix(".0").replace(".", self.decimal or ".")
        if isinstance(value, datetime) and value.time() == time():
            return str(value.date())
        return str(value)


def open_sheet(path: Path, name: str | None, decimal: str | None) -> Sheet:
    """Open the named sheet, or else the largest visible one, unless another has its header."""
    if zipfile.is_zipfile(path):
        _check_size(path)
    sheets = {}
    with CalamineWorkbook.from_path(path) as workbook:
        if name not in (None, *workbook.sheet_names):
            raise unknown("sheet", name, workbook.sheet_names)
        for each in workbook.sheets_metadata:
            is_table = each.typ == SheetTypeEnum.WorkSheet
            if each.name == name or (not name and is_table and each.visible == _VISIBLE):
                cells = workbook.get_sheet_by_name(each.name, load_merged_cells=False)
                sheets[each.name] = Sheet(cells, decimal)
    largest = max(sheets.values(), key=lambda sheet: sheet.size)
    alike = [name for name, sheet in sheets.items() if _names(sheet) == _names(largest)]
    if len(alike) > 1 and largest.head:
        raise TabtideError(
            f"the sheets {listing(alike)} have the same columns. "
            f"Choose one, as in {origin.option('sheet', alike[0])}."
        )
    return largest


def _names(sheet: Sheet) -> set[str]:
    return set(sheet.head[find_header_row(sheet.head)].cells) - {""} if sheet.head else set()


def _check_size(path: Path) -> None:
    """Refuse a small workbook that would fill the memory: calamine holds empty cells too."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        limits.check_expansion(sum(part.file_size for part in parts), path.stat().st_size)
        for part in parts:
            if "worksheets/" not in part.filename or part.file_size > limits.SMALL_FILE_BYTES:
                continue
            content = archive.read(part)
            cells = _FILLED_CELL.findall(content) if _FAR_CELL.search(content) else []
            if not cells:
                continue
            letters = max({letters for letters, _ in cells}, key=lambda x: (len(x), x))
            height = max(int(row) for _, row in cells)
            width = xl_cell_to_rowcol(f"{letters.decode()}1")[1] + 1
            if width * height - len(cells) > limits.MAX_EMPTY_SHEET_CELLS:
                raise TabtideError(
                    f"a sheet reaches to the cell {letters.decode()}{height}, and is empty past "
                    f"the limit of {limits.MAX_EMPTY_SHEET_CELLS:,} cells. Delete the stray cells."
                )
