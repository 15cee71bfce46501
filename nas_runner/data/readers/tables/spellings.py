"""Read one cell as a number, a date, a time of day or a duration."""

import math
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from nas_runner.data.nested import Array

# A number such as 1.234, whose one mark may be a decimal mark or may separate thousands.
AMBIGUOUS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_PLAIN = r"(\d+{0}?\d*|{0}\d+)([eE][-+]?\d+)?"
_WITH_DECIMAL_MARK = {
    ".": re.compile(
        r"[-+]?(" + _PLAIN.format(r"\.") + r"|[1-9](\d{0,2}([, '])\d{3}(\5\d{3})*|\d?(,\d\d)+,\d{3})(\.\d*)?)"
    ),
    ",": re.compile(r"[-+]?(" + _PLAIN.format(",") + r"|[1-9]\d{0,2}([. '])\d{3}(\4\d{3})*(,\d*)?)"),
}
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|RUB|TRY|SGD|HKD|AED"
CURRENCY = re.compile(rf"(?:\b(?:R|US|CA|C|AU|A|NZ|HK|S|MX))?\$|[£¥\u0e3f\u20a0-\u20bf]|^(?:{_CODES})(?![A-Z-])|^Rs\.?")
_SIGN_AS_UNIT = re.compile(rf"{CURRENCY.pattern}|%")
MAGNITUDE = re.compile(r"[^A-Za-z]*(k|K|M|B|bn|mn|Mio\.?|Mrd\.?)")  # as a unit, which may or may not multiply
_WORD_AS_UNIT = re.compile(r"(.*\d) ?((?![eE][-+]?\d)[^\W\d]\S{0,7}|°[CF]?)")
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d+)(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:\.\d+)?))?"
    r"|\.(?P<dotted_minutes>[0-5]\d)\.(?P<dotted_seconds>\d\d)) ?(?P<half>[ap]m)?|(?P<only_days>-?\d+) days?",
    re.IGNORECASE,
)
NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(,? .*)?")
_OTHER_DATE = re.compile(
    r"\d{4}([-/.])\d{1,2}\1\d{1,2}([ T].*)?|(?=.*\d.*\d\d)(.*[ \d-])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"[a-z]*[ .,-][\d ,:-]*([ap]m)?",
    re.IGNORECASE,
)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_AND_NUMBER = re.compile("(" + "|".join(MONTHS) + r")[a-z]*[-/ ']{1,2}(\d\d)", re.IGNORECASE)
_LONGEST_VALUE = 100  # characters; the patterns would be slow on long text
SECONDS_A_DAY = 86_400


class Number(NamedTuple):
    value: float  # NaN if the cell is no number
    mark: str = ""  # the decimal mark that gives this value, if it takes one
    ambiguous: bool = False  # the mark may as well separate thousands
    unit: str = ""


def number_in(text: str) -> Number:
    if len(text) > _LONGEST_VALUE:
        return Number(math.nan)
    if re.fullmatch(r"[-+]?inf(inity)?", text, re.IGNORECASE):
        return Number(float(text))
    bare = text.replace("\N{MINUS SIGN}", "-").replace("\u2019", "'").removeprefix("'")
    unit = "".join(_SIGN_AS_UNIT.findall(bare))
    bare = _SIGN_AS_UNIT.sub("", bare).strip()
    if with_unit := _WORD_AS_UNIT.fullmatch(bare):
        bare, unit = with_unit[1], unit + with_unit[2]
    if negative := re.fullmatch(r"\((.*)\)|(\d.*)-|- (.*)", bare):  # as accountants write it
        bare = "-" + (negative[1] or negative[2] or negative[3] or "").strip()
    if re.fullmatch(AMBIGUOUS, bare):
        return Number(float(bare.replace(",", ".")), bare[-4], True, unit)
    marks = [mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(bare)]
    if not marks:
        return Number(math.nan)
    value = float(re.sub(r"[ ',]" if marks[0] == "." else r"[ '.]", "", bare).replace(",", "."))
    return Number(value, marks[0] if len(marks) == 1 else "", False, unit)


def seconds_in(text: str) -> float:
    """Read a duration, or a time as the seconds since midnight. Other text gives NaN."""
    found = _CLOCK.fullmatch(text)
    if not found:
        return math.nan
    hours = int(found["hours"] or 0)
    if found["half"]:
        hours = hours % 12 + (12 if found["half"].lower() == "pm" else 0)
    minutes = int(found["minutes"] or found["dotted_minutes"] or 0)
    seconds = float(found["seconds"] or found["dotted_seconds"] or 0)
    return int(found["days"] or found["only_days"] or 0) * SECONDS_A_DAY + hours * 3600 + minutes * 60 + seconds


def is_date(text: str) -> bool:
    if found := NUMERIC_DATE.fullmatch(text):
        least, most = sorted((int(found[1]), int(found[3])))
        return 1 <= least <= 12 and most <= 31 and (found[2] != "." or int(found[3]) <= 12 or len(found[4]) == 4)
    return len(text) <= _LONGEST_VALUE and bool(_OTHER_DATE.fullmatch(text))


def days_in(texts: list[str], order: str | None, last_year: int) -> Array:
    """Read dates as days since 1970. Other text gives NaN. A year of two digits is in the century up to `last_year`."""

    def with_year_first(text: str) -> str:
        found = NUMERIC_DATE.fullmatch(text)
        if not found:
            return text
        first, second, third = int(found[1]), int(found[3]), int(found[4])
        by_order = {"year first": (first, second, third), "day first": (third, second, first)}
        year, month, day = by_order.get(order or "", (third, first, second))
        if year < 100:
            year = last_year - (last_year - year) % 100
        # pandas would swap a month above 12 with the day.
        return f"{year}-{month:02}-{day:02}{(found[5] or '').lstrip(',')}" if month <= 12 else ""

    texts = ["" if MONTH_AND_NUMBER.fullmatch(text) else text for text in texts]  # which pandas puts in the year 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moments = pd.to_datetime([*map(with_year_first, texts)], format="mixed", errors="coerce", utc=True)
    return np.asarray((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), float)
