"""Read a table from the longest sheet of an Excel workbook."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.table import Row, Table, cell_text
from nas_runner.errors import UsageError
from nas_runner.utils.progress import with_progress

if TYPE_CHECKING:
    from openpyxl.cell import Cell

MOST_SHEET_BYTES = 500 * 10**6  # unpacked
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Workbook(TableReader):
    name = ".xlsx"
    first_bytes = (_ZIP, _OLD_EXCEL)

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        from nas_runner.data.readers.tables.grid import table_from  # only now, since it imports pyarrow

        with path.open("rb") as file:
            if file.read(4) == _OLD_EXCEL:
                raise UsageError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or .csv.")
        return replace(table_from(_sheet_rows(path, notes), path, known, notes), stores_numbers=True)


def _sheet_rows(path: Path, notes: list[str]) -> list[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MOST_SHEET_BYTES:
            raise UsageError(f"{path} unpacks to over {MOST_SHEET_BYTES // 10**6} MB. Save it as Parquet or CSV.")
        with path.open("rb") as file:
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # which some writers state wrongly
                rows = with_progress(sheet.iter_rows(), f"Reading {path.name}", "rows")
                texts = ([*map(_as_shown, row)] for row in rows)
                sheets[sheet.title] = {number: cells for number, cells in enumerate(texts, start=1) if any(cells)}
    except UsageError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its XML leads to
        raise UsageError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from None
    name = max(sheets, key=lambda title: len(sheets[title]))
    if sum(map(bool, sheets.values())) > 1:
        notes.append(f"Of the workbook's sheets, the longest is read: '{name}'.")
    filled = sheets[name]
    width = max(map(len, filled.values()), default=0)
    numbers = range(1, max(filled, default=0) + 1)
    return [(number, (filled.get(number, []) + [""] * width)[:width]) for number in numbers]


def _as_shown(cell: "Cell") -> str:
    """Give 62% for a cell that shows that and stores 0.62."""
    is_number = type(cell.value) in (int, float)
    # A percent sign in quotes or behind a backslash is only text, and does not multiply.
    if is_number and "%" in cell.number_format and "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
        return f"{cell.value * 100:.15g}%"
    return cell_text(cell.value)
