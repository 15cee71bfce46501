"""Read dates that only their whole column makes clear: 200301, Jan-14, or the seconds since 1970."""

import re
from collections.abc import Collection

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.spellings import MONTH_AND_NUMBER, MONTHS, SECONDS_A_DAY

_YEAR_AND_MONTH = re.compile(r"((?:1[89]|20)\d\d)(0[1-9]|1[0-2])")
_FIRST_SECOND, _LAST_SECOND = 1e8, 4.2e9  # from 1973 to 2103
_LAST_SHORT_YEAR = 2049


def short_dates(words: Array) -> Array | None:
    """Give the days since 1970, with NaN for ''. Give None unless all the others are of one such form."""
    is_known, days = words != "", np.full(len(words), np.nan)
    known: list[str] = words[is_known].tolist()
    found = next((own for read in (_as_months, _as_named_months, _as_moments) if known and (own := read(known))), None)
    if found is None:
        return None
    days[is_known] = found
    return days


def last_year_of(years: Collection[int]) -> int:
    """Choose the century for years of two digits: the one in which they lie closest together."""
    ordered = np.array(sorted(years) or [0])
    gaps = np.diff(ordered, append=ordered[0] + 100)
    last = _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - int(ordered[gaps.argmax()])) % 100
    return last + int(gaps.max()) // 2


def _as_months(texts: list[str]) -> list[float] | None:
    if not all(map(_YEAR_AND_MONTH.fullmatch, texts)):
        return None
    return _days([(int(text[:4]), int(text[4:])) for text in texts])


def _as_named_months(texts: list[str]) -> list[float] | None:
    if not all(map(MONTH_AND_NUMBER.fullmatch, texts)):
        return None
    months = [(int(text[-2:]), 1 + MONTHS.index(text[:3].lower())) for text in texts]
    # Jan-14 may be a day too. Then the number changes from row to row more often than the month.
    number_changes, month_changes = (np.diff(months, axis=0) != 0).sum(axis=0)
    if number_changes > month_changes and max(months)[0] <= 31:
        return None
    last = last_year_of({year for year, _ in months})
    return _days([(last - (last - year) % 100, month) for year, month in months])


def _as_moments(texts: list[str]) -> list[float] | None:
    if not all(re.fullmatch(r"\d{9,19}(\.\d+)?", text) for text in texts):
        return None
    counts = np.array(texts, float)
    for per_second in (1, 1e3, 1e6, 1e9):
        if _FIRST_SECOND <= counts.min() / per_second <= counts.max() / per_second <= _LAST_SECOND:
            return [*(counts / per_second / SECONDS_A_DAY)]
    return None


def _days(months: list[tuple[int, int]]) -> list[float]:
    counts = np.array([12 * (year - 1970) + month - 1 for year, month in months])
    return [*counts.astype("datetime64[M]").astype("datetime64[D]").astype(float)]
