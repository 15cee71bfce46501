"""One column's cells: what kind they are, and what each says."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables import arrow_types
from nas_runner.data.readers.tables.contents import ROWS_JUDGED, kind_of_words
from nas_runner.data.readers.tables.short_dates import short_dates
from nas_runner.data.readers.tables.spellings import AMBIGUOUS, CURRENCY, SECONDS_A_DAY, is_date, number_in, seconds_in
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.text import INVISIBLE, MISSING_MARKS, MOST_EXACT_INTEGER, WORDS_TOO, usual_spellings
from nas_runner.errors import UsageError

FEW_CATEGORIES = 20
_SAMPLE_ROWS = 2000
_MOST_DISTINCT_IDS = 0.7  # of the rows
_NEEDS_POINT = re.compile(rf"(?!{AMBIGUOUS}$).*\.")
_IS_AMBIGUOUS = pc.MatchSubstringOptions(f"^{AMBIGUOUS}$")
_HAS_MARK = {mark: pc.MatchSubstringOptions(mark) for mark in ".,"}
_PARSED_AT_ONCE = 20_000
_NULL, _FLOAT = pa.scalar(None, pa.string()), pa.float64()
_AMONG_NUMBERS = {".", "nil", "missing", "n.a.", "\\n", "<na>", "nat", "\N{EN DASH}", "\N{EM DASH}"}


@dataclass
class WrittenNumbers:
    """A column's numbers, before it is settled which decimal mark they have."""

    values: Array  # NaN where there is none. The mark of a cell such as 1.234 is taken as its decimal mark
    marks: set[str] = field(default_factory=set)  # the decimal marks that some cell needs
    ambiguous: dict[str, Array] = field(default_factory=dict)  # the rows such as 1.234, by their mark
    units: dict[str, int] = field(default_factory=dict)  # the first row with each unit; "" is for a bare number

    def with_decimal_mark(self, mark: str) -> Array:
        thousands = self.ambiguous.get("," if mark == "." else ".")
        return self.values if thousands is None else np.where(thousands, np.round(self.values * 1000), self.values)


class Cells:
    def __init__(self, table: Table, name: str, na_values: tuple[str, ...]) -> None:
        self.name, self.table = name, table
        self._column = table.columns[name]
        self.stored_kind = arrow_types.kind_of(self._column) if table.is_typed else None
        self._marks = _missing_marks(na_values)

    def infer_kind(self) -> str:
        if self.stored_kind == "category" and not self._holds_floats and (texts := self._sample):
            return "date" if all(map(is_date, texts)) else "category"  # dates are often made categories to save memory
        if self.stored_kind not in (None, "number"):
            return self.stored_kind
        if self._plain_numbers is not None:
            if self.table.data_format > 2 and self._holds_ids(self._plain_numbers.values):
                return "category"
            is_code = any(text[:1] == "0" and len(text) > 1 and text.isdigit() for text in self._first_texts)
            return "category" if is_code and len(self._cells.unique()) <= FEW_CATEGORIES else "number"
        texts = self._sample

        def share(test: Callable[[str], bool]) -> float:
            return sum(count for text, count in texts.items() if test(text)) / texts.total()

        if not texts:
            return "number"
        dates, times = share(is_date), share(lambda text: not np.isnan(seconds_in(text)))
        if dates > 0.8 and dates >= times:
            return "date"
        if times > 0.8:
            is_duration = any(seconds_in(text) > SECONDS_A_DAY or "day" in text for text in texts)
            return "duration" if is_duration else "time"
        numbers = {text: number_in(text) for text in texts}
        # A word behind a few different numbers, as in 1st, 2nd or 4 GB, makes categories of them.
        units = {number.unit for number in numbers.values()}
        words = {unit for unit in units if CURRENCY.sub("", unit).strip("%")}
        no_unit = set() if len(words) == 1 and len(texts) > FEW_CATEGORIES else words
        if self.table.data_format < 3:  # which knew no other currency
            no_unit |= {unit for unit in units - words if unit.strip("$€£¥%")}
        read = share(lambda text: not np.isnan(numbers[text].value) and numbers[text].unit not in no_unit)
        return "number" if read > (0.5 if len(texts) > FEW_CATEGORIES else 0.9) else "category"

    def stored_times(self, kind: str) -> Array | None:
        """Give the dates, times or durations of a column whose type is of that kind."""
        return arrow_types.as_times(self._column, kind) if kind == self.stored_kind else None

    def short_dates(self, last_year: int | None = None) -> Array | None:
        """Give the days of a column such as 200301 or Jan-14. A look at its first cell rules most columns out."""
        first = next(
            (word for cell in self._cells.slice(0, _SAMPLE_ROWS).to_pylist() if (word := self._word(cell))), ""
        )
        may_be = self._holds_floats or not first or short_dates(np.array([first], object)) is not None
        return short_dates(self.words(), last_year) if may_be else None

    def kind_of_words(self) -> str:
        """Say which kind a column is that `infer_kind` takes for categories."""
        cells = self._cells
        if self.table.data_format > 2 and not self._holds_floats:  # a column may begin late
            cells = cells.filter(pc.not_equal(cells, ""))
        return kind_of_words([*map(self._word, cells.slice(0, ROWS_JUDGED).to_pylist())])

    @cached_property
    def numbers(self) -> WrittenNumbers:
        return self._plain_numbers or self._spelled_numbers()

    def words(self, *, keeps_na: bool = False) -> Array:
        """Read the cells as categories, each in its commonest spelling, with '' where one is missing."""
        cells = arrow_types.as_digits(self._column) or self._cells
        encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        words = ["NA" if keeps_na and cell == "NA" else self._word(cell) for cell in encoded.dictionary.to_pylist()]
        usual = usual_spellings([words[index] for index in np.argsort(-np.bincount(codes), kind="stable")])
        return np.asarray(np.array([usual[word] for word in words], object)[codes])

    def texts(self) -> Array:
        """Read the cells as free text, with '' where one is missing."""
        return np.array([*map(self._word, self._cells.to_pylist())], object)

    def paths(self) -> Array:
        return np.array([str(cell or "") for cell in self._cells.to_pylist()], object)

    def parsed(self, parse: Callable[[list[str]], Array]) -> Array:
        """Give each row what `parse` makes of its text, which is '' where it is missing."""
        return np.concatenate([parse(texts)[codes] for texts, codes in self.in_parts()])

    def in_parts(self) -> Iterator[tuple[list[str], Array]]:
        """Yield the distinct texts of some rows at a time, to spare memory, and each row's place among them."""
        for start in range(0, len(self._cells), _PARSED_AT_ONCE):
            part = self._cells.slice(start, _PARSED_AT_ONCE).combine_chunks().dictionary_encode(null_encoding="encode")
            yield [*map(self._text, part.dictionary.to_pylist())], part.indices.to_numpy()

    def unread(self, values: Array) -> Array:
        """Find the rows that have a cell but got no value."""
        gaps = np.flatnonzero(np.isnan(values))
        if not gaps.size:
            return gaps
        cells = self._cells.take(gaps)
        unread = pa.array([cell for cell in cells.unique().to_pylist() if self._text(cell)], cells.type)
        return np.asarray(gaps[pc.is_in(cells, unread).to_numpy()])

    def place(self, row: int) -> str:
        """Begin a sentence about one cell."""
        cell = str(self._cells[row].as_py())[:40]
        return f"{self.table.path}, line {self.table.lines[row]}: '{cell}' in the column '{self.name}'"

    def problem(self, row: int, words: str) -> UsageError:
        return UsageError(f"{self.place(row)} {words}")

    @cached_property
    def _cells(self) -> pa.ChunkedArray:
        """Floats or text."""
        return arrow_types.as_cells(self._column) if self.table.is_typed else self._column

    def _holds_ids(self, values: Array) -> bool:
        """Tell ids from quantities: digits that a typed file keeps as text, or numbers too long for a float."""
        if self.table.is_typed and self.stored_kind is None:
            return not np.isnan(values).all() and self._has_only_digits(self._cells)
        if not (np.abs(values) >= MOST_EXACT_INTEGER).any():
            return False
        cells = arrow_types.as_digits(self._column) or self._cells
        repeat = len(cells.unique()) < _MOST_DISTINCT_IDS * len(cells)  # or they may be times, in nanoseconds
        return repeat and not pa.types.is_floating(cells.type) and self._has_only_digits(cells)

    @staticmethod
    def _has_only_digits(cells: pa.ChunkedArray) -> bool:
        return bool(pc.all(pc.match_substring_regex(cells, r"^\d*$")).as_py())

    @property
    def _holds_floats(self) -> bool:
        return bool(pa.types.is_floating(self._cells.type))

    @property
    def _first_texts(self) -> list[str]:
        return [] if self._holds_floats else self._cells.slice(0, _SAMPLE_ROWS).to_pylist()

    @property
    def _sample(self) -> Counter[str]:
        """Count the texts of up to a few thousand of the cells that are not missing, from all over the column."""
        rows = np.flatnonzero(~self._is_missing().to_numpy())
        # At random, since even steps could fall in with a pattern in the rows.
        rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
        return Counter(filter(None, map(self._text, self._cells.take(rows).to_pylist())))

    def _is_missing(self) -> pa.ChunkedArray:
        return pc.is_in(pc.utf8_lower(self._cells), _as_arrow(self._marks | _AMONG_NUMBERS))

    def _text(self, cell: str | float | None) -> str:
        text = unicodedata.normalize("NFKC", INVISIBLE.sub("", str(cell))).strip()
        return "" if text.lower() in self._marks or text.lower() in _AMONG_NUMBERS else text

    def _word(self, cell: str | float | None) -> str:
        if isinstance(cell, float) and cell % 1 and self.stored_kind == "category":
            cell = repr(cell)  # with every digit, so that a label comes back as it was
        text = f"{cell:.15g}" if isinstance(cell, float) else " ".join(INVISIBLE.sub("", cell or "").split())
        is_missing = text.lower() in self._marks and text.lower() not in WORDS_TOO
        return "" if is_missing else unicodedata.normalize("NFC", text)

    @cached_property
    def _plain_numbers(self) -> WrittenNumbers | None:
        """What `_spelled_numbers` would give, much sooner, if each cell is missing or is bare digits and one mark."""
        if self._holds_floats:
            return WrittenNumbers(self._cells.to_numpy(), units={"": 0})
        # The commonest case in the fewest calls, which counts in a table of 20,000 columns.
        values = _as_floats(self._cells)
        if values is not None and np.isfinite(values).all() and any(map(_NEEDS_POINT.match, self._first_texts)):
            return WrittenNumbers(values, {"."}, units=_first_rows({"": values != 0}))
        cells = pc.if_else(self._is_missing(), _NULL, self._cells)
        values = _as_floats(pc.replace_substring(cells, ",", "."))
        if values is None or np.isnan(values).sum() > cells.null_count:
            return None
        numbers = WrittenNumbers(values, units=_first_rows({"": np.abs(values) > 0}))
        ambiguous = _rows_where(pc.match_substring_regex(cells, options=_IS_AMBIGUOUS))
        for mark, pattern in _HAS_MARK.items():
            has_mark = _rows_where(pc.match_substring(cells, options=pattern))
            if (has_mark & ~ambiguous).any():
                numbers.marks.add(mark)
            if (has_mark & ambiguous).any():
                numbers.ambiguous[mark] = has_mark & ambiguous
        return numbers

    def _spelled_numbers(self) -> WrittenNumbers:
        fields = [("value", float), ("mark", "U1"), ("ambiguous", bool), ("unit", object)]
        read = self.parsed(lambda texts: np.array([*map(number_in, texts)], fields))
        values, ambiguous = read["value"].copy(), read["ambiguous"]
        counted = np.abs(values) > 0  # zero is zero in any unit
        return WrittenNumbers(
            values,
            {str(mark) for mark in np.unique(read["mark"][~ambiguous]) if mark},
            {str(mark): ambiguous & (read["mark"] == mark) for mark in np.unique(read["mark"][ambiguous])},
            _first_rows({unit: counted & (read["unit"] == unit) for unit in list(dict.fromkeys(read["unit"]))[:10]}),
        )


@functools.cache
def _missing_marks(na_values: tuple[str, ...]) -> frozenset[str]:
    return MISSING_MARKS | {value.strip().lower() for value in na_values}


@functools.cache
def _as_arrow(texts: frozenset[str]) -> pa.Array:
    return pa.array(texts, pa.string())


def _as_floats(cells: pa.ChunkedArray) -> Array | None:
    try:
        return np.concatenate([part.cast(_FLOAT).to_numpy(zero_copy_only=False) for part in cells.chunks])
    except pa.ArrowInvalid:
        return None


def _rows_where(found: pa.ChunkedArray) -> Array:
    return np.asarray((found.fill_null(False) if found.null_count else found).to_numpy())


def _first_rows(rows_by_name: dict[str, Array]) -> dict[str, int]:
    return {name: int(rows.argmax()) for name, rows in rows_by_name.items() if rows.any()}
