"""Read a table from text, whatever separates its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.grid import Rows, Table, table_from
from nas_runner.errors import UsageError
from nas_runner.utils.text_files import read_text

_SAMPLE_CHARACTERS = 200_000
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"|(\S+)')
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


class Delimited(TableReader):
    name = "CSV or other delimited text"

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        return table_from(_text_rows(path), path, known, notes)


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
            if cells[:1] == ["#"]:  # as NumPy marks a header
                cells = cells[1:]
            if cells:
                yield number, cells
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    for cells in filter(None, reader):
        yield reader.line_num, [cell.strip() for cell in cells]


def _separator(sample: str) -> str | None:
    """Choose the separator that gives most lines the same number of cells; None for spaces."""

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
