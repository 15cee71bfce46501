"""Read dates that only their whole column makes clear: 200301, Jan-14, seconds since 1970, or days since 1900."""

import re
from collections.abc import Callable, Collection

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.spellings import MONTH_AND_NUMBER, MONTHS, SECONDS_A_DAY
from nas_runner.data.readers.tables.time_order import most_regular

_YEAR_AND_MONTH = re.compile(r"((?:1[89]|20)\d\d)(0[1-9]|1[0-2])")
_FIRST_SECOND, _LAST_SECOND = 1e8, 4.2e9  # from 1973 to 2103
_LAST_SHORT_YEAR = 2049
SERIAL, _SERIAL_OF_1970 = re.compile(r"[2-5]\d{4}(\.\d+)?"), 25_569


def short_dates(words: Array, last_year: int | None = None) -> Array | None:
    """Give the days since 1970, with NaN for ''. Give None unless all the others are of one such form.

    A year of two digits is in the century up to `last_year`, or else in the one that suits the column.
    """
    is_known, days = words != "", np.full(len(words), np.nan)
    known: list[str] = words[is_known].tolist()
    found = known and (
        _as_months(known) or _as_named_months(known, last_year) or _as_moments(known) or _as_serials(known)
    )
    if not found:
        return None
    days[is_known] = found
    return days


def in_likely_century(years: Collection[int], read: Callable[[int], Array]) -> Array:
    """Put years of two digits as close together as they can be, unless the usual century keeps the rows in order.

    `read` gives the days for the last year of a century.
    """
    ordered = np.array(sorted(years) or [0])
    gaps = np.diff(ordered, append=ordered[0] + 100)
    last = _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - int(ordered[gaps.argmax()])) % 100
    closest, usual = last + int(gaps.max()) // 2, _LAST_SHORT_YEAR
    if all(closest - (closest - year) % 100 == usual - (usual - year) % 100 for year in years):
        return read(usual)
    readings = {own: read(own) for own in (closest, usual)}
    return readings[most_regular(readings) or closest]


def _as_months(texts: list[str]) -> list[float] | None:
    if not all(map(_YEAR_AND_MONTH.fullmatch, texts)):
        return None
    return _days([(int(text[:4]), int(text[4:])) for text in texts])


def _as_named_months(texts: list[str], last_year: int | None) -> list[float] | None:
    if not all(map(MONTH_AND_NUMBER.fullmatch, texts)):
        return None
    months = [(int(text[-2:]), 1 + MONTHS.index(text[:3].lower())) for text in texts]
    # Jan-14 may be a day too. Then the number changes from row to row more often than the month.
    number_changes, month_changes = (np.diff(months, axis=0) != 0).sum(axis=0)
    if number_changes > month_changes and max(months)[0] <= 31 and not last_year:
        return None

    def read(last: int) -> Array:
        return np.array(_days([(last - (last - year) % 100, month) for year, month in months]))

    return [*(read(last_year) if last_year else in_likely_century({year for year, _ in months}, read))]


def _as_moments(texts: list[str]) -> list[float] | None:
    if not all(re.fullmatch(r"\d{9,19}(\.\d+)?", text) for text in texts):
        return None
    counts = np.array(texts, float)
    for per_second in (1, 1e3, 1e6, 1e9):
        if _FIRST_SECOND <= counts.min() / per_second <= counts.max() / per_second <= _LAST_SECOND:
            return [*(counts / per_second / SECONDS_A_DAY)]
    return None


def _as_serials(texts: list[str]) -> list[float] | None:
    """From 1954 to 2064, as a spreadsheet shows dates that have lost their format."""
    if not all(map(SERIAL.fullmatch, texts)):
        return None
    return [float(text) - _SERIAL_OF_1970 for text in texts]


def _days(months: list[tuple[int, int]]) -> list[float]:
    counts = np.array([12 * (year - 1970) + month - 1 for year, month in months])
    return [*counts.astype("datetime64[M]").astype("datetime64[D]").astype(float)]
