"""Read a table from the longest sheet of an Excel workbook."""

import zipfile
from collections.abc import Collection
from pathlib import Path

from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.grid import Rows, Table, cell_text, table_from
from nas_runner.errors import UsageError

MOST_SHEET_BYTES = 500 * 10**6  # unpacked
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Workbook(TableReader):
    name = ".xlsx"
    first_bytes = (_ZIP, _OLD_EXCEL)

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        with path.open("rb") as file:
            if file.read(4) == _OLD_EXCEL:
                raise UsageError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or .csv.")
        return table_from(_sheet_rows(path, notes), path, known, notes)


def _sheet_rows(path: Path, notes: list[str]) -> Rows:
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
                rows = enumerate(sheet.iter_rows(values_only=True), start=1)
                sheets[sheet.title] = [(n, [*map(cell_text, row)]) for n, row in rows if set(row) - {None}]
    except UsageError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its XML leads to
        raise UsageError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from None
    name = max(sheets, key=lambda title: len(sheets[title]))
    if sum(map(bool, sheets.values())) > 1:
        notes.append(f"Of the workbook's sheets, the longest is read: '{name}'.")
    width = max((len(cells) for _, cells in sheets[name]), default=0)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in sheets[name]]
