"""Read a file's columns by its own conventions: its decimal mark, its order of day and month, and its units.

A cell such as 1.234 or 01/02/2024 is settled by its own column, or else by the file's other columns, or else by what
the model was trained on. What none of them settles is refused.
"""

from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import KEEPS_NA, Column
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.sentinels import as_missing
from nas_runner.data.readers.tables.short_dates import in_likely_century
from nas_runner.data.readers.tables.spellings import MAGNITUDE, NUMERIC_DATE, SECONDS_A_DAY, days_in, seconds_in
from nas_runner.data.readers.tables.time_order import most_regular
from nas_runner.data.text import parse_number
from nas_runner.utils.progress import with_progress

_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}
_YEAR_LAST = ["day first", "month first"]


class Conventions:
    """Reads the columns of one file. Unless `is_training`, each `Column` is that of the training file."""

    def __init__(
        self, columns: list[tuple[Cells, Column]], na_values: tuple[str, ...], notes: list[str], *, is_training: bool
    ) -> None:
        self._columns, self._notes, self._is_training = columns, notes, is_training
        self._na_numbers = [number for value in na_values if (number := parse_number(value)) is not None]
        written = [cells for cells, column in columns if column.kind == "date" != cells.stored_kind]
        self._dates = {cells.name: _DateParts(cells) for cells in written}
        self._orders = {parts.order for parts in self._dates.values() if parts.order}
        self._marks: set[str] = set()
        for cells, column in with_progress(columns, "Looking for the decimal mark", "columns"):
            if column.kind == "number":
                self._marks |= self._shown_marks(cells)

    def read(self) -> dict[str, tuple[Column, Array]]:
        """Read categories as text, with '' where missing, and all else as floats.

        Dates are in days since 1970, times in days since midnight, and durations in seconds.
        """
        columns = with_progress(self._columns, "Reading the values", "columns")
        return {column.name: self._read(cells, column) for cells, column in columns}

    def _read(self, cells: Cells, column: Column) -> tuple[Column, Array]:
        if column.kind == "category":
            return column, cells.words(keeps_na=column.form == KEEPS_NA)
        if column.holds_words:
            return column, cells.texts() if column.kind == "text" else cells.paths()
        if column.kind != "number" and (times := cells.stored_times(column.kind)) is not None:
            return column, times
        if column.kind == "number":
            column, values = self._numbers(cells, column)
        elif column.kind == "date":
            column, values = self._days(cells, column)
        else:
            values = cells.parsed(lambda texts: np.array([*map(seconds_in, texts)]))
            values = values / SECONDS_A_DAY if column.kind == "time" else values
        self._check_all_read(cells, column, values)
        values = as_missing([*self._na_numbers, *column.gaps], values)
        huge = np.abs(values) > np.finfo(np.float32).max
        if huge.any():
            raise cells.problem(int(huge.argmax()), f"is infinite or too large. {self._cure_for_bad_cell()}")
        return column, values

    def _days(self, cells: Cells, column: Column) -> tuple[Column, Array]:
        is_current, last_year = cells.table.data_format > 2, None
        if not is_current:
            last_year = 2068
        elif column.extent:  # of training, whose dates are a better guide than a few later ones
            last_year = 1970 + round((column.extent.low + column.extent.high) / 2 / 365.25) + 50
        if is_current and (days := cells.short_dates(last_year)) is not None:
            return column, days
        order = self._date_order(cells, column)
        return replace(column, form=order), self._dates[cells.name].days(order, last_year)

    def _check_all_read(self, cells: Cells, column: Column, values: Array) -> None:
        unread = cells.unread(values)
        if not unread.size:
            return
        if not column.declared or np.isnan(values).all():
            raise cells.problem(int(unread[0]), f"is not a {column.kind}. {self._cure_for_bad_cell()}")
        self._notes.append(
            f"Warning: {cells.place(int(unread[0]))} is not a {column.kind}. "
            f"Such cells are taken as missing: {len(unread):,} in all."
        )

    def _cure_for_bad_cell(self) -> str:
        if self._is_training:
            return "Correct it, name it with --na-value, give the column's kind with --type, or --drop the column."
        return "Correct it, or leave the cell empty."

    def _numbers(self, cells: Cells, column: Column) -> tuple[Column, Array]:
        mark = self._decimal_mark(cells, column)
        values = cells.numbers.with_decimal_mark(mark or ".")
        unit = self._unit(cells, column)
        if self._is_training:
            return replace(column, form=mark, unit=unit), values
        if (unit == "%") != (column.unit == "%"):
            values = self._as_percentage_or_share(cells, column, values)
        return column, values

    @staticmethod
    def _shown_marks(cells: Cells) -> set[str]:
        marks = cells.numbers.marks
        # A workbook's own numbers say nothing about how its cells of text are written.
        return marks - {"."} if cells.table.stores_numbers else marks

    def _decimal_mark(self, cells: Cells, column: Column) -> str | None:
        numbers = cells.numbers
        if self._is_training and column.form and len(numbers.marks) != 1:  # by --type
            return column.form
        is_stored_number = cells.table.stores_numbers and "." in numbers.ambiguous
        own = (numbers.marks | {"."}) if is_stored_number else numbers.marks
        shown = own or self._marks
        mark = min(shown) if len(shown) == 1 else None
        if not numbers.ambiguous or (own and mark):
            return mark
        if not self._is_training and len(own) < 2:
            mark = self._mark_by_training(cells, column, mark)
        elif not shown and "," not in numbers.ambiguous:
            mark = "."
        if mark:
            return mark
        written, rows = min(numbers.ambiguous.items())
        cure = "Write the file with one decimal mark and no thousands separators"
        if self._is_training:
            cure += f", or pass --type {cells.name}=number-decimal-point or --type {cells.name}=number-decimal-comma"
        else:
            cure += ", and add a 0 to a number with three decimals"
        raise cells.problem(
            int(rows.argmax()), f"may have a decimal {_MARK_NAMES[written]} or a thousands separator. {cure}."
        )

    def _mark_by_training(self, cells: Cells, column: Column, shown: str | None) -> str | None:
        """Check the mark that the other columns show against training's values, or choose by those."""
        numbers, extent = cells.numbers, column.extent
        rows = np.any(list(numbers.ambiguous.values()), axis=0)

        def is_likely(mark: str) -> bool:
            values = numbers.with_decimal_mark(mark)[rows]
            if extent is None:
                return True
            factors = (1, 100) if column.unit == "%" else (1, 0.01) if "%" in numbers.units else (1,)
            fits = any(extent.share_inside(values * factor) > 0.5 for factor in factors)
            return fits and not (extent.whole and (values % 1).any() and factors == (1,))

        likely = [mark for mark in ".," if is_likely(mark)]
        if shown:
            return None if likely == [_OTHER_MARK[shown]] else shown
        if len(likely) == 1:
            return likely[0]
        trained = column.form or "."
        return trained if set(numbers.ambiguous) == {trained} and not self._marks else None

    def _unit(self, cells: Cells, column: Column) -> str:
        rows = cells.numbers.units
        units = sorted(filter(None, rows), key=rows.__getitem__)
        expected = column.unit or next(iter(units), "")
        if other := next((unit for unit in units if unit != expected), None):
            source = "the column's other cells are" if self._is_training or not column.unit else "training's were"
            raise cells.problem(rows[other], f"is in {other}, but {source} in {expected}. Convert it.")
        is_mixed = "" in rows if units == [expected] and (self._is_training or column.unit) else bool(rows)
        if is_mixed and MAGNITUDE.fullmatch(expected) and cells.table.data_format > 2:
            raise cells.problem(
                rows[""] if "" in rows else rows[expected],
                f"stands among numbers with and without {expected}, which may multiply them. Write them all in full.",
            )
        if units == ["%"] and "" in rows:
            if abs(cells.numbers.values[rows[""]]) <= 1 and cells.table.data_format > 2:
                raise cells.problem(
                    rows[""], "has no % sign, unlike others there, and may be a share. Write them alike."
                )
            self._notes.append(
                f"{cells.place(rows[''])} has no % sign, unlike others there. It is read as if it had one."
            )
        return expected if units else ""

    def _as_percentage_or_share(self, cells: Cells, column: Column, values: Array) -> Array:
        """Bring 62% to 0.62, or 0.62 to 62%, where that is how training had it."""
        extent, known = column.extent, np.abs(values[~np.isnan(values)])
        if extent is None or not known.any():
            return values
        factor = 100 if column.unit == "%" else 0.01
        as_written, converted = extent.share_inside(values), extent.share_inside(values * factor)
        if converted > as_written:
            self._notes.append(f"'{cells.name}' is multiplied by {factor}, since training had it as {extent}.")
            return values * factor
        shares = known.max() if column.unit == "%" else extent.size
        if converted == as_written > 0 and shares <= 1:
            cure = "Write it with a % sign" if column.unit == "%" else "Write it without the % sign"
            raise cells.problem(
                int(np.nanargmax(np.abs(values))),
                f"may be a share or a percentage, and training's were {extent}{column.unit}. {cure}, as they were.",
            )
        return values

    def _date_order(self, cells: Cells, column: Column) -> str | None:
        parts = self._dates[cells.name]
        if column.form and column.declared and self._is_training:
            return column.form
        if column.form == "year first":  # as training's order and spacing showed
            return column.form
        if self._is_training and parts.may_have_year_first and cells.table.data_format > 2:
            chosen = parts.most_regular(["year first", *([parts.order] if parts.order else _YEAR_LAST)])
            if chosen and (chosen != "year first" or parts.ends_in_days):
                return chosen
            if parts.has_many_years:
                flags = " or ".join(f"--type {cells.name}=date-{part}-first" for part in ("year", "day", "month"))
                raise cells.problem(parts.first_row(), f"may have its year first or last. Pass {flags}.")
        order = parts.order or (min(self._orders) if len(self._orders) == 1 else None)
        if order or not parts.is_ambiguous:
            return order if parts.is_ambiguous or parts.order else column.form
        if self._is_training and (chosen := parts.most_regular(_YEAR_LAST)):
            return chosen
        place = f"{cells.place(parts.first_row())} may have its day or its month first"
        if column.form:
            self._notes.append(f"Warning: {place}. It is read with the {column.form}, as in training.")
            return column.form
        flags = f", or pass --type {cells.name}=date-day-first or --type {cells.name}=date-month-first"
        cure = f"Write dates as 2024-01-31{flags if self._is_training else ''}."
        raise cells.problem(parts.first_row(), f"may have its day or its month first. {cure}")


class _DateParts:
    """What a column's dates such as 31/01/2024 show of their order."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        matches = (NUMERIC_DATE.fullmatch(text) for texts, _ in cells.in_parts() for text in texts)
        parts = {(int(found[1]), int(found[3]), int(found[4]), found[2]) for found in matches if found}
        firsts, seconds, lasts = {part[0] for part in parts}, {part[1] for part in parts}, {part[2] for part in parts}
        self._firsts, self._lasts = firsts, lasts
        has_dots = any(part[3] == "." for part in parts)
        self.order = None
        if any(first > 12 for first in firsts) or (has_dots and all(second <= 12 for second in seconds)):
            self.order = "day first"
        elif any(second > 12 for second in seconds):
            self.order = "month first"
        self.is_ambiguous = any(first != second for first, second, _, _ in parts)
        self.may_have_year_first = bool(parts) and 1 <= min(lasts) <= max(lasts) <= 31 and max(seconds) <= 12
        self.ends_in_days = len(firsts) > 1 or min(lasts, default=0) <= 7  # or one day of the month has several years
        self.has_many_years = len(lasts) > max(12, len(firsts))  # days take more different values than years do

    def days(self, order: str | None, last_year: int | None = None) -> Array:
        def read(last: int) -> Array:
            return self._cells.parsed(lambda texts: days_in(texts, order, last))

        years = {year for year in (self._firsts if order == "year first" else self._lasts) if year < 100}
        return read(last_year) if last_year else in_likely_century(years, read)

    def most_regular(self, orders: list[str]) -> str | None:
        return most_regular({order: self.days(order) for order in orders})

    def first_row(self) -> int:
        def is_ambiguous(text: str) -> bool:
            found = NUMERIC_DATE.fullmatch(text)
            return found is not None and int(found[1]) != int(found[3])

        return int(self._cells.parsed(lambda texts: np.array([*map(is_ambiguous, texts)])).argmax())
