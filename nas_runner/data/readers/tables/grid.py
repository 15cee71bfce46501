"""Find the header and the rows in a grid of text cells, among titles, units and totals."""

import datetime
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.text import MISSING_MARKS
from nas_runner.errors import UsageError, list_choices

Rows = list[tuple[int, list[str]]]  # each with its line's number

_ROWS_LOOKED_AT = 200
_VALUE = re.compile(r"[-+\u2212($€£¥ ]*[.,]?\d[\d.,:/'\u2019 TZ+-]*(?:[eE][-+]?\d+)?[ %)€£]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|average|mean", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, Array]  # of text, or of floats where the format has types
    lines: Array
    has_header: bool = True

    def find(self, name: str) -> str | None:
        """Find the column of this name, whatever its case and padding."""
        alike = [known for known in self.columns if folded(known) == folded(name)]
        return name if name in self.columns else alike[0] if len(alike) == 1 else None

    def column_for(self, flag: str, name: str) -> str:
        names = list(self.columns)
        if found := self.find(name):
            return found
        if re.fullmatch(r"-?\d+", name) and abs(int(name)) <= len(names):
            place = int(name)
            if 0 < place < len(names):
                raise UsageError(
                    f"{flag} {place} may count from 0 or from 1. Give the name: '{names[place]}' or "
                    f"'{names[place - 1]}'."
                )
            return names[min(place, len(names) - 1)]
        raise UsageError(f"{flag} '{name}' is not a column of {self.path.name}. {list_choices(name, names, 'Columns')}")


def cell_text(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return "" if value is None else str(value).strip()


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def table_from(rows: Rows, path: Path, known: Collection[str], notes: list[str]) -> Table:
    """Make a table of a grid. `known` holds names that the header is expected to have."""
    rows = [(line, cells) for line, cells in rows if "".join(cells).strip("-=:+_") or cells.count("-") > 0]
    if not rows:
        raise UsageError(f"{path} holds no rows.")
    rows = _without_titles(rows, notes)
    start, names = _header(rows, {folded(name) for name in known})
    if start > 1:
        above = [line for line, cells in rows[:start] if cells is not names]
        notes.append(f"Line {', '.join(map(str, above))} is taken as a title or as units.")
    body = [row for row in _without_footer(rows[start:], notes) if row[1] != names]
    if not body:
        raise UsageError(f"{path} has a header but no rows under it.")
    width = _usual_width(body)
    if names and len(names) == width - 1 and any(len(cells) == width and cells[-1] for _, cells in body):
        names = ["", *names]  # as R writes its row names
    width = max(width, len(_trimmed(names or [])))
    grid = np.array(
        [cells if len(cells) == width else _fitted(cells, width, line, path) for line, cells in body], object
    )
    labels = [" ".join(name.lstrip("#").split()) or name for name in [*(names or []), *[""] * width][:width]]
    kept = [index for index in range(width) if labels[index] or any(grid[:, index])]
    if not names:  # an empty cell inside a row is a missing value, and keeps its place
        kept = list(range(width) if len(known) - width in (0, 1) else range(kept[0], kept[-1] + 1))
    if empty := width - len(kept):
        notes.append(f"{empty} empty column{'s are' if empty > 1 else ' is'} left out.")
    columns = {labels[index] or f"column_{place + 1}": grid[:, index] for place, index in enumerate(kept)}
    if len(columns) < len(kept):
        twice = Counter(filter(None, labels)).most_common(1)[0][0]
        raise UsageError(f"{path} has two columns named '{twice}'. Rename one of them.")
    return Table(path, columns, np.array([line for line, _ in body]), has_header=bool(names))


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(unicodedata.normalize("NFKC", cell)))


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKS and not _is_value(cell)


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _usual_width(rows: Rows) -> int:
    counts = Counter(len(cells) for _, cells in rows[-_ROWS_LOOKED_AT:])
    return max(counts, key=lambda width: (counts[width], width))


def _is_remark(cells: list[str], rows: Rows) -> bool:
    """Say whether these are words that fill too few of the columns to be a row or the header."""
    usual = statistics.median_high(_filled(other) for _, other in rows[:_ROWS_LOOKED_AT])
    first = next(filter(None, cells))
    few = _filled(cells) < usual / 2 or _filled(cells) == 1 < usual
    return _is_word(first) and (few or len(cells) < _usual_width(rows) - 1)


def _without_titles(rows: Rows, notes: list[str]) -> Rows:
    start = 0
    while start < len(rows) - 1 and _is_remark(rows[start][1], rows):
        start += 1
    if start:
        notes.append(f"All above line {rows[start][0]} is taken as a title.")
    return rows[start:]


def _without_footer(rows: Rows, notes: list[str]) -> Rows:
    stop, firsts = len(rows), Counter(cells[0] for _, cells in rows)
    while stop > 2:
        cells = rows[stop - 1][1]
        is_total = _TOTAL.fullmatch(next(filter(None, cells))) and (not cells[0] or firsts[cells[0]] == 1)
        if not (is_total or (_filled(cells) == 1 and firsts[cells[0]] == 1 and _is_remark(cells, rows))):
            break
        stop -= 1
    if stop < len(rows):
        notes.append(f"All from line {rows[stop][0]} on is taken as totals or remarks.")
    return rows[:stop]


def _header(rows: Rows, known: set[str]) -> tuple[int, list[str] | None]:
    """Count the rows above the first of the data, and find the names among them."""
    first, sample = rows[0][1], [cells for _, cells in rows[1:_ROWS_LOOKED_AT]]
    width = _usual_width(rows)
    columns = list(zip(*(cells for cells in sample if len(cells) == width), strict=True))
    numeric = [i for i, cells in enumerate(columns) if sum(map(_is_value, cells)) > sum(map(_is_word, cells))]

    def is_heading(cells: list[str]) -> bool:
        cells = [""] * (width - len(cells)) + cells
        words, values = (sum(test(cells[index]) for index in numeric) for test in (_is_word, _is_value))
        return words > values

    headings = 0
    while headings < min(len(rows) - 1, 5) and is_heading(rows[headings][1]):
        headings += 1
    if headings:

        def likeness(cells: list[str]) -> tuple[int, bool, int]:
            return len(known & set(map(folded, cells))), len(cells) >= width - 1, len(set(filter(None, cells)))

        return headings, max((cells for _, cells in rows[:headings]), key=likeness)
    if known & {folded(cell) for cell in first if _is_word(cell)} or _counts_up(first):
        return 1, first
    # Names do not come back among their own columns' values, as a first row's categories would.
    repeating = [
        i for i, cells in enumerate(columns[: len(first)]) if i not in numeric and len(set(cells)) < len(cells)
    ]
    named = repeating and not numeric and all(first[index] not in columns[index] for index in repeating)
    return (1, first) if named or (not sample and all(map(_is_word, _trimmed(first)))) else (0, None)


def _counts_up(cells: list[str]) -> bool:
    """Say whether cells count up as pandas names the columns of an array, perhaps beside a few named ones."""
    numbers = [cell for cell in cells if _is_value(cell)]
    return (
        len(numbers) > 3 and numbers[0].isdigit() and numbers == [str(int(numbers[0]) + i) for i in range(len(numbers))]
    )


def _fitted(cells: list[str], width: int, line: int, path: Path) -> list[str]:
    if len(cells) < width or any(cells[width:]):
        raise UsageError(
            f"{path}, line {line} has {len(cells)} cells, but the table has {width} columns. "
            "Is the line cut short, or does a cell hold the separator without quotes around it?"
        )
    return cells[:width]
