"""Find the header and the rows in a grid of text cells, among titles, units and totals."""

import re
import statistics
import unicodedata
from array import array
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from nas_runner.data.readers.tables.table import Row, Table, folded
from nas_runner.data.text import MISSING_MARKS, parse_number
from nas_runner.errors import UsageError
from nas_runner.utils.progress import with_progress

Rows = list[Row]

_ROWS_LOOKED_AT = 200
_FEWEST_ROWS_LOOKED_AT = 10
_CELLS_AT_ONCE = 100_000  # as Python's strings, which take ten times the room of Arrow's
_VALUE = re.compile(r"[-+\u2212($€£¥ ]*[.,]?\d[\d.,:/'\u2019 TZ+-]*(?:[eE][-+]?\d+)?[ %)€£]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|average|mean", re.IGNORECASE)


def table_from(rows: Iterable[Row], path: Path, known: Collection[str], notes: list[str]) -> Table:
    """Make a table of a grid. `known` holds names that the header is expected to have."""
    rest = with_progress(rows, f"Reading {path.name}", "rows")
    head = _head(rest)
    sample = [row for row in head if _has_content(row[1])]
    if not sample:
        raise UsageError(f"{path} holds no rows.")
    sample, names, header_line = _below_header(sample, {folded(name) for name in known}, notes)
    if not sample:
        raise UsageError(f"{path} has a header but no rows under it.")
    width = _usual_width(sample)
    labels = names or []
    if names and len(names) == width - 1 and any(len(cells) == width and cells[-1] for _, cells in sample):
        labels = ["", *names]  # as R writes its row names
    width = max(width, len(_trimmed(labels)))
    labels = [" ".join(name.lstrip("#").split()) or name for name in [*labels, *[""] * width][:width]]

    left_out: list[int] = []
    below = (row for row in chain(head, rest) if row[0] > header_line)
    body = _Columns(width)
    for line, cells in _without_footer(below, sample, left_out, notes):
        if not any(cells) and (cells or width == 1):
            body.add(line, [""] * width)
        elif line < sample[0][0] or cells == names or not _has_content(cells):
            left_out.append(line)
        else:
            body.add(line, cells if len(cells) == width else _fitted(cells, width, line, path))
    if not body.lines:
        raise UsageError(f"{path} has a header but no rows under it.")
    grid = body.finish()

    kept = [index for index in range(width) if labels[index] or grid[index].unique().to_pylist() != [""]]
    if not names:  # an empty cell inside a row is a missing value, and keeps its place
        kept = list(range(width) if len(known) - width in (0, 1) else range(kept[0], kept[-1] + 1))
    if empty := width - len(kept):
        notes.append(f"{empty} empty column{'s are' if empty > 1 else ' is'} left out.")
    columns = {labels[index] or f"column_{place + 1}": grid[index] for place, index in enumerate(kept)}
    if len(columns) < len(kept):
        twice = Counter(filter(None, labels)).most_common(1)[0][0]
        raise UsageError(f"{path} has two columns named '{twice}'. Rename one of them.")
    return Table(path, columns, np.array(body.lines), has_header=bool(names), left_out=tuple(sorted(left_out)))


class _Columns:
    """Gathers rows into Arrow's columns."""

    def __init__(self, width: int) -> None:
        self.lines = array("q")
        self._rows: list[list[str]] = []
        self._pieces: list[list[pa.Array]] = [[] for _ in range(width)]

    def add(self, line: int, cells: list[str]) -> None:
        self.lines.append(line)
        self._rows.append(cells)
        if len(self._rows) > 100 and len(self._rows) * len(cells) > _CELLS_AT_ONCE:
            self._convert()

    def finish(self) -> list[pa.ChunkedArray]:
        self._convert()
        return [pa.chunked_array(pieces) for pieces in self._pieces]

    def _convert(self) -> None:
        count = len(self._rows)
        by_column = pa.array(list(chain.from_iterable(zip(*self._rows, strict=True))), pa.string())
        for index, pieces in enumerate(self._pieces):
            pieces.append(by_column.slice(index * count, count))
        self._rows = []


def _head(rows: Iterator[Row]) -> Rows:
    """Take enough rows to find the header by."""
    head, count, size = [], 0, 0
    for row in rows:
        head.append(row)
        count += _has_content(row[1])
        size += len(row[1])
        if count >= 5 * _ROWS_LOOKED_AT or (count >= _FEWEST_ROWS_LOOKED_AT and size > _CELLS_AT_ONCE):
            break
    return head


def _below_header(rows: Rows, known: set[str], notes: list[str]) -> tuple[Rows, list[str] | None, int]:
    """Give the rows of data, the columns' names, and the line after which the rows begin."""
    # A title such as a date can be told from a row with gaps only by the header that follows it.
    for is_title in (_is_sparse, _is_remark):
        start = 0
        while start < len(rows) - 1 and is_title(rows[start][1], rows):
            start += 1
        headings, names = _header(rows[start:], known)
        if names:
            break
    if start:
        notes.append(f"All above line {rows[start][0]} is taken as a title.")
    above = rows[start : start + headings]
    if headings > 1:
        others = ", ".join(str(line) for line, cells in above if cells is not names)
        subject = f"Lines {others} are" if headings > 2 else f"Line {others} is"
        notes.append(f"{subject} taken as a title or as units.")
    header_line = next((line for line, cells in above if cells is names), rows[start][0] - 1)
    return rows[start + headings :], names, header_line


def _has_content(cells: list[str]) -> bool:
    """Say whether a row is more than empty cells or a ruled line."""
    return bool("".join(cells).strip("-=:+_")) or "-" in cells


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


def _is_sparse(cells: list[str], rows: Rows) -> bool:
    """Say whether these cells fill too few of the columns to be the header."""
    usual = statistics.median_high(_filled(other) for _, other in rows[:_ROWS_LOOKED_AT])
    return _filled(cells) < usual / 2 or _filled(cells) == 1 < usual or len(cells) < _usual_width(rows) - 1


def _is_remark(cells: list[str], rows: Rows) -> bool:
    return _is_word(next(filter(None, cells))) and _is_sparse(cells, rows)


def _without_footer(rows: Iterable[Row], sample: Rows, left_out: list[int], notes: list[str]) -> Iterator[Row]:
    """Yield the rows but for the totals, remarks and empty rows at the end."""
    last: deque[Row] = deque()
    for row in rows:
        last.append(row)
        if len(last) > 10 * _FEWEST_ROWS_LOOKED_AT and _has_content(row[1]):
            yield last.popleft()
    firsts = Counter(cells[0] for cells in dict(chain(sample, last)).values() if cells)
    footer = None
    while last:
        line, cells = last[-1]
        if _has_content(cells):
            is_total = _TOTAL.fullmatch(next(filter(None, cells))) and (not cells[0] or firsts[cells[0]] == 1)
            is_total = is_total and not _is_a_sample(line, cells, sample)
            is_remark = _filled(cells) == 1 and firsts[cells[0]] == 1 and _is_remark(cells, sample)
            if line <= sample[:2][-1][0] or not (is_total or is_remark):
                break
            footer = line
        if cells:
            left_out.append(line)
        last.pop()
    if footer:
        notes.append(f"All from line {footer} on is taken as totals or remarks.")
    yield from last


def _is_a_sample(line: int, cells: list[str], sample: Rows) -> bool:
    """In a short file, a category named Average may well occur only once. A row of means has the means."""
    label = next(filter(None, cells))
    if label.lower() not in ("average", "mean") or sample[-1][0] < line:
        return False
    above = [other for number, other in sample if number < line and len(other) == len(cells)]
    matches = []
    for place, cell in enumerate(cells):
        value, others = parse_number(cell), [parse_number(other[place]) for other in above]
        known = [other for other in others if other is not None and not np.isnan(other)]
        if value is not None and not np.isnan(value) and known:
            rounding = 0.51 * 10.0 ** -len(cell.replace(",", ".").partition(".")[2])
            matches.append(abs(statistics.fmean(known) - value) <= max(rounding, 1e-6 * abs(value)))
    has_words_there = any(_is_word(other[cells.index(label)]) for other in above)
    return has_words_there and sum(matches) <= len(matches) / 2 and "" not in cells


def _header(rows: Rows, known: set[str]) -> tuple[int, list[str] | None]:
    """Count the rows above the first of the data, and find the names among them."""
    first, sample = rows[0][1], [cells for _, cells in rows[1:_ROWS_LOOKED_AT]]
    width = _usual_width(rows)
    columns = list(zip(*(cells for cells in sample if len(cells) == width), strict=True))
    numeric = [i for i, cells in enumerate(columns) if sum(map(_is_value, cells)) > sum(map(_is_word, cells))]

    def is_heading(cells: list[str]) -> bool:
        cells = [""] * (width - len(cells)) + cells
        words, values = (sum(test(cells[index]) for index in numeric) for test in (_is_word, _is_value))
        # A unit may be a dash, for a quantity that has none. A row of data would have something else in it.
        return words > values or ("-" in cells and {*cells} == {"-", ""})

    headings = 0
    while headings < min(len(rows) - 1, 5) and is_heading(rows[headings][1]):
        headings += 1
    if headings:

        def rank_as_header(cells: list[str]) -> tuple[int, bool, int]:
            return len(known & set(map(folded, cells))), len(cells) >= width - 1, len(set(filter(None, cells)))

        return headings, max((cells for _, cells in rows[:headings]), key=rank_as_header)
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
