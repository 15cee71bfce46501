"""Read a table from text, whatever separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.table import Row, Table, folded
from nas_runner.data.text import INVISIBLE
from nas_runner.errors import UsageError
from nas_runner.utils.text_files import read_text

_SAMPLE_CHARACTERS = 200_000
_FEWEST_SAMPLE_LINES = 10
_NO_SEPARATOR = "\x1f"  # a character that no text has
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*)"|(\S+)')


class Delimited(TableReader):
    name = "CSV or other delimited text"

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        from nas_runner.data.readers.tables.grid import table_from  # only now, since it imports pyarrow

        return table_from(_text_rows(path, known, notes), path, known, notes)

    def first_rows(self, path: Path, known: Collection[str], count: int) -> Table:
        from nas_runner.data.readers.tables.grid import table_from

        return table_from(islice(_text_rows(path, known, []), count), path, known, [])


def _text_rows(path: Path, known: Collection[str], notes: list[str]) -> Iterator[Row]:
    text = INVISIBLE.sub("", read_text(path))
    text = re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text
    declared = re.match(r'"?sep=(.)"?\n', text)
    text = text[declared.end() - 1 :] if declared else text
    first_lines = re.match(f"(.*\n){{0,{_FEWEST_SAMPLE_LINES}}}", text)
    assert first_lines is not None
    sample = text[: max(_SAMPLE_CHARACTERS, first_lines.end())]
    separator = declared[1] if declared else _NO_SEPARATOR if _is_one_column(sample, known) else _separator(sample)
    width = max(_widths(sample, separator).items(), key=lambda entry: entry[1], default=(0, 0))[0]
    end, long_rows = 0, []
    try:
        for last_line, cells in _split(text, separator):
            line, end = end + 1, last_line
            if separator and last_line > line:
                long_rows.append((line, last_line, _holds_rows(cells, separator, width)))
                if len(cells) != width:
                    _check_quotes(long_rows[-1:], path, notes)
            is_comment = cells and len(cells) != width and cells[0].startswith("#")
            yield line, [] if is_comment else list(map(str.strip, cells))
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {end + 1} cannot be split into cells ({error}). Is a quote left open?"
        ) from None
    _check_quotes(long_rows, path, notes)


def _is_one_column(sample: str, known: Collection[str]) -> bool:
    """Whether the first line is a known column's name, and no title above a header. Then a comma is only text."""
    first, *others = (folded(line.strip('"')) for line in sample.strip().split("\n")[:_FEWEST_SAMPLE_LINES])
    names = {*map(folded, known)}
    lists_names = (any(folded(cell.strip('" ')) == first for cell in re.split("[,;|\t]", line)) for line in others)
    return first in names and not any(lists_names)


def _holds_rows(cells: list[str], separator: str, width: int) -> bool:
    """Say whether each line of a row that spans several would be a whole row by itself."""
    lines = [line for line in separator.join(cells).split("\n") if line]
    whole = sum(line.count(separator) >= width - 1 for line in lines)
    return width > 1 and whole > max(1, 0.9 * len(lines))


def _check_quotes(long_rows: list[tuple[int, int, bool]], path: Path, notes: list[str]) -> None:
    """Tell a stray quote, which swallows rows, from quotes around text of several lines."""
    suspects = [(first, last) for first, last, holds_rows in long_rows if holds_rows]
    if not suspects:
        return
    first, last = max(suspects, key=lambda lines: lines[1] - lines[0])
    cause = f'{path}, line {first} opens a quote (") that makes one cell of all up to line {last}'
    cure = 'If those lines are rows, remove the quote, or write it as """".'
    if len(suspects) == len(long_rows):
        raise UsageError(f"{cause}. {cure}")
    if last - first > 2:
        notes.append(f"Warning: {cause}. {cure}")


def _split(text: str, separator: str | None) -> Iterator[Row]:
    """Yield each row with the number of its last line."""
    lines = (found[0] for found in re.finditer(r".*\n|.+", text))
    if separator is None:
        for number, line in enumerate(lines, start=1):
            cells = [quoted or bare for quoted, bare in _SPACED_CELL.findall(line)] if '"' in line else line.split()
            yield number, cells[1:] if cells[:1] == ["#"] else cells  # as NumPy marks a header
        return
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # a cell may hold a whole document
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
    for cells in reader:
        yield reader.line_num, cells


def _widths(sample: str, separator: str | None) -> Counter[int]:
    """Count the rows of each width."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):  # which the reading of the whole file will report
        for _, cells in _split(sample, separator):
            widths[len(cells)] += bool(cells)
    return widths


def _separator(sample: str) -> str | None:
    """Choose the separator that gives most lines the same number of cells; None for spaces."""

    def evenness(separator: str | None) -> float:
        widths = _widths(sample, separator)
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
