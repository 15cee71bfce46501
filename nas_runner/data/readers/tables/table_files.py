"""Read a table from delimited text, a workbook or Parquet."""

import csv
import datetime
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.data.readers.tables.grid import Rows, Table, table_from
from nas_runner.data.splits import Array
from nas_runner.data.text import read_text
from nas_runner.errors import UsageError

MOST_CELLS = 100 * 10**6  # of Parquet
MOST_SHEET_BYTES = 500 * 10**6  # unpacked
_SAMPLE_CHARACTERS = 200_000
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"|(\S+)')
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


def read_table(path: Path, known: Collection[str], notes: list[str]) -> Table:
    """The file's content tells its format, since names are often wrong."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return _read_parquet(path)
    if start == b"\xd0\xcf\x11\xe0":
        raise UsageError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or .csv.")
    return table_from(_sheet_rows(path, notes) if start == b"PK\x03\x04" else _text_rows(path), path, known, notes)


def _text_rows(path: Path) -> Rows:
    text = re.sub(r"\r*\n|\r", "\n", read_text(path)).translate(_INVISIBLE)
    declared = re.match(r'"?sep=(.)"?\n', text)
    text = text[declared.end() - 1 :] if declared else text
    separator = declared[1] if declared else _separator(text[:_SAMPLE_CHARACTERS])
    try:
        rows = list(_split(text, separator))
    except csv.Error as error:
        raise UsageError(f"{path} cannot be split into cells ({error}). Is a quote left open?") from None
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0
    return [row for row in rows if len(row[1]) == width or not row[1][0].startswith("#")]


def _split(text: str, separator: str | None) -> Iterator[tuple[int, list[str]]]:
    if separator is None:
        for number, line in enumerate(text.split("\n"), start=1):
            cells = [quoted or bare for quoted, bare in _SPACED_CELL.findall(line)] if '"' in line else line.split()
            if cells := cells[cells[:1] == ["#"] :]:
                yield number, cells
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    for cells in filter(None, reader):
        yield reader.line_num, [cell.strip() for cell in cells]


def _separator(sample: str) -> str | None:
    """The one that gives most lines the same number of cells; None for spaces."""

    def evenness(separator: str | None) -> float:
        try:
            widths = Counter(len(cells) for _, cells in _split(sample, separator))
        except csv.Error:
            return 0.0
        return max((count for width, count in widths.items() if width > 1), default=0) / max(1, widths.total())

    scores = {separator: evenness(separator) for separator in ("\t", ";", "|", ",", None)}
    last = sample.strip().split("\n")[-2:][0].split()
    if (
        len(last) > 1
        and all(re.fullmatch(r"[^,]*|[-+]?\d+,\d+", cell) for cell in last)
        and scores[None] >= scores[","]
    ):
        scores[","] = 0  # decimal commas between spaces
    # Any separator comes before spaces, which text cells hold too; a title may cost the right one a line or two.
    best = max(scores.values())
    return next(separator for separator, score in scores.items() if score >= 0.7 * best) if best >= 0.3 else ","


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
                sheets[sheet.title] = [(n, [*map(_cell_text, row)]) for n, row in rows if set(row) - {None}]
    except UsageError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its XML leads to
        raise UsageError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from None
    name = max(sheets, key=lambda title: len(sheets[title]))
    if sum(map(bool, sheets.values())) > 1:
        notes.append(f"Of the workbook's sheets, the longest is read: '{name}'.")
    width = max((len(cells) for _, cells in sheets[name]), default=0)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in sheets[name]]


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return "" if value is None else str(value).strip()


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def values_of(name: str, column: Any) -> Array:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
        if pa.types.is_nested(column.type):
            raise UsageError(f"The column '{name}' of {path} holds lists or records. Give each value its own column.")
        return np.array([_cell_text(value) for value in column.to_pylist()], object)

    try:
        file = pq.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MOST_CELLS:
            raise UsageError(f"{path} has over {MOST_CELLS:,} cells. Convert it to .npy files, which are mapped.")
        table = file.read()
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        columns = {" ".join(name.split()): values_of(name, table[name]) for name in names}
    except (pa.ArrowException, KeyError) as error:
        raise UsageError(f"{path} is not a readable Parquet file ({error}). Save it again.") from None
    if not table.num_rows:
        raise UsageError(f"{path} holds no rows.")
    return Table(path, columns, np.arange(1, table.num_rows + 1))
