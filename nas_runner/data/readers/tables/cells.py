"""Turn a column's cells into numbers, dates or categories. Where cells could be read in two ways, say so."""

import re
import unicodedata
import warnings
from collections.abc import Collection
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Column
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.grid import Table
from nas_runner.data.text import MISSING_MARKS, parse_number, spelling_key
from nas_runner.errors import UsageError

_FEW_CATEGORIES = 20
_NUMBER = {
    ".": re.compile(r"[-+]?(\d{1,3}([, ']\d{3})+|\d{1,2}(,\d\d)+,\d{3}|\d*)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d{1,3}([. ']\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?"),
}
_WITH_UNIT = re.compile(r"[-+]?[\d.,]*\d ?([^\W\d]\S{0,7}|°[CF]?)")
_TIME = re.compile(r"(\d{1,2})(?::(\d\d)(?::(\d\d(?:\.\d+)?))?|\.(\d\d)\.(\d\d)) ?([ap]m)?", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(,? .*)?")
_OTHER_DATE = re.compile(
    r"\d{4}([-/.])\d{1,2}\1\d{1,2}([ T].*)?|(?=.*\d.*\d\d)(.*[ \d-])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"[a-z]*[ .,-][\d ,:-]*([ap]m)?",
    re.IGNORECASE,
)
# These are categories as often as they are gaps, so they count as missing only among numbers and dates.
_WORDS_TOO = {"none", "-", "--"}
_AMONG_NUMBERS = {".", "nil", "missing", "n.a.", "\\n", "<na>", "nat", "\N{EN DASH}", "\N{EM DASH}"}


class Cells:
    """One column. Each distinct cell is parsed once."""

    def __init__(self, table: Table, name: str, na_values: Collection[str]) -> None:
        self.name, self._table = name, table
        cells = table.columns[name]
        self._na_numbers = [number for value in na_values if (number := parse_number(value)) is not None]
        self._typed = cells if cells.dtype.kind == "f" else None
        self._codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        self._distinct: Array = np.asarray(distinct)
        self._marks = {*MISSING_MARKS, *(value.strip().lower() for value in na_values)}

    def infer(self, decimal_mark: str | None) -> Column:
        """Decide the column's kind. `decimal_mark` is the one that the file's other columns show."""
        if self._plain is not None:
            padded = self._typed is None and any(re.fullmatch(r"0\d+", text) for text in self._distinct[:1000])
            return Column(self.name, "category" if padded and len(self._distinct) <= _FEW_CATEGORIES else "number")
        texts, counts = self._present.values(), np.bincount(self._codes)[list(self._present)]

        def share(*patterns: "re.Pattern[str]") -> float:
            return float(np.average([any(p.fullmatch(text) for p in patterns) for text in texts], weights=counts))

        if share(_TIME) > 0.8 and not (share(_YEAR_LAST) > 0.8 and share(_TIME) < 1):
            return Column(self.name, "time")
        if share(_YEAR_LAST, _OTHER_DATE) > 0.8:
            return Column(self.name, "date", self._date_order(None))
        numbers = np.average([any(_parsed(text, mark) is not None for mark in ".,") for text in texts], weights=counts)
        if numbers == 1 or (numbers > 0.5 and (len(counts) > _FEW_CATEGORIES or numbers > 0.9)):
            return Column(self.name, "number", self._decimal_mark(decimal_mark))
        return Column(self.name, "category")

    def shown_decimal_mark(self) -> str | None:
        """Find the decimal mark that some cell needs in order to be a number."""
        if self._typed is not None:
            return None
        for text in list(self._present.values())[:1000]:
            fits = [mark for mark in ".," if _parsed(text, mark) is not None]
            if len(fits) == 1:
                return fits[0]
        return None

    def require_clear_mark(self) -> None:
        """Refuse a cell such as 1.234, which may be read two ways in a file that has both decimal marks."""
        if self._typed is None and self.shown_decimal_mark() is None:
            for index in (index for index, text in self._present.items() if "." in text and _parsed(text, ",")):
                raise self._problem(index, "may have a decimal point or a thousands separator", "Use one decimal mark")

    def values(self, column: Column) -> Array:
        """Read categories as text, with '' where missing, and all else as floats. Dates are in days since 1970."""
        if column.kind == "category":
            words = [self._category(cell) for cell in self._distinct]
            commonest_first = [words[index] for index in np.argsort(-np.bincount(self._codes), kind="stable")]
            usual = {spelling_key(word): word for word in reversed(commonest_first)}
            return np.array([usual[spelling_key(word)] for word in words], str)[self._codes]
        if column.kind == "number" and self._plain is not None and not self._needs_comma(column):
            parsed = self._plain.copy()
        else:
            parsed = np.full(len(self._distinct), np.nan)
            parsed[list(self._present)] = self._parse(column)
        parsed[np.isin(parsed, self._na_numbers)] = np.nan
        huge = np.flatnonzero(np.abs(parsed) > np.finfo(np.float32).max)
        if huge.size:
            raise self._problem(int(huge[0]), "is infinite or too large")
        return np.asarray(parsed[self._codes])

    @cached_property
    def _present(self) -> dict[int, str]:
        marks = self._marks | _AMONG_NUMBERS
        texts = (unicodedata.normalize("NFKC", str(cell)).strip() for cell in self._distinct)
        present = {index: text for index, text in enumerate(texts) if text.lower() not in marks}
        units = {found[1] for text in islice(present.values(), 1000) if (found := _WITH_UNIT.fullmatch(text))}
        unit = units.pop() if len(units) == 1 and len(present) > _FEW_CATEGORIES else ""
        return {index: text.removesuffix(unit).rstrip() for index, text in present.items()}

    @cached_property
    def _plain(self) -> Array | None:
        """The numbers, if Python reads every cell as it stands."""
        if self._typed is not None:
            return self._distinct
        try:
            numbers = np.array([np.nan if cell.lower() in self._marks else cell for cell in self._distinct], float)
        except ValueError:
            return None if self._present else np.full(len(self._distinct), np.nan)
        return None if "_" in "".join(self._distinct) else numbers

    def _needs_comma(self, column: Column) -> bool:
        """Say whether points separate thousands, as they do in a file of decimal commas."""
        return column.form == "," and self._typed is None and self.shown_decimal_mark() != "."

    def _category(self, cell: object) -> str:
        text = f"{cell:.15g}" if isinstance(cell, float) else unicodedata.normalize("NFC", " ".join(str(cell).split()))
        return "" if text.lower() in self._marks - _WORDS_TOO else text

    def _parse(self, column: Column) -> Array:
        texts = list(self._present.values())
        if column.kind == "number":
            mark = self._decimal_mark(column.form)
            parsed = np.array([_parsed(text, mark) for text in texts], float)
        elif column.kind == "time":
            parsed = np.array([_share_of_day(text) for text in texts], float)
        else:
            parsed = _days(texts, self._date_order(column.form))
        bad = np.flatnonzero(np.isnan(parsed))
        if bad.size:
            raise self._problem(list(self._present)[bad[0]], f"is not a {column.kind}, as the column's other cells are")
        return parsed

    def _decimal_mark(self, usual: str | None) -> str:
        mark = self.shown_decimal_mark() or usual
        twofold = (index for index, text in self._present.items() if "," in text and _parsed(text, ".") is not None)
        if mark is None and (index := next(twofold, None)) is not None:
            raise self._problem(
                index, "may have a decimal comma or a thousands separator", "Save it without the latter"
            )
        return mark or "."

    def _date_order(self, usual: str | None) -> str | None:
        parts = {index: found for index, text in self._present.items() if (found := _YEAR_LAST.fullmatch(text))}
        if any(int(found[1]) > 12 or found[2] == "." for found in parts.values()):
            return "day first"
        if any(int(found[3]) > 12 for found in parts.values()):
            return "month first"
        twofold = next((index for index, found in parts.items() if int(found[1]) != int(found[3])), None)
        if usual is None and twofold is not None:
            raise self._problem(twofold, "may have its day or its month first", "Write dates as 2024-01-31")
        return usual

    def _problem(self, index: int, words: str, cure: str = "Correct it, name it with --na-value") -> UsageError:
        line = self._table.lines[np.argmax(self._codes == index)]
        return UsageError(
            f"{self._table.path}, line {line}: '{str(self._distinct[index])[:40]}' in the column '{self.name}' "
            f"{words}. "
            f"{cure}, or --drop the column."
        )


def _parsed(text: str, mark: str) -> float | None:
    bare = re.sub(r"^'|[$€£¥%]", "", text.replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")).strip()
    bare = re.sub(r"^\((.*)\)$|^(\d.*)-$", lambda found: f"-{(found[1] or found[2] or '').strip()}", bare)
    if (
        not re.match(r"[-+]?[.,]?\d", bare)
        or not _NUMBER[mark].fullmatch(bare)
        or re.match(r"[-+]?0[^\d eE" + mark + "]", bare)
    ):
        return None
    return float(re.sub(r"[ ',]" if mark == "." else r"[ '.]", "", bare).replace(",", "."))


def _share_of_day(text: str) -> float | None:
    found = _TIME.fullmatch(text)
    if not found:
        return None
    hours = int(found[1]) % 12 + 12 * (found[6].lower() == "pm") if found[6] else int(found[1])
    return (hours + int(found[2] or found[4]) / 60 + float(found[3] or found[5] or 0) / 3600) / 24


def _days(texts: list[str], order: str | None) -> Array:
    def year_first(text: str) -> str:
        found = _YEAR_LAST.fullmatch(text)
        if not found:
            return text
        day, month = (found[1], found[3]) if order == "day first" else (found[3], found[1])
        year = int(found[4]) + (0 if len(found[4]) == 4 else 1900 if int(found[4]) > 68 else 2000)
        return f"{year}-{month:0>2}-{day:0>2}{(found[5] or '').lstrip(',')}"

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moments = pd.to_datetime([*map(year_first, texts)], format="mixed", errors="coerce", utc=True)
    return np.asarray((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), float)
