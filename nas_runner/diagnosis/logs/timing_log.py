"""Times that were read from a user's log, and the ways that people write a time."""

import math
import re
from dataclasses import dataclass, field

from nas_runner.data.text import parse_number

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("day", "days"), 86400.0),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
}
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+\.\d+|\d+(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d+)?"
_UNIT = "(?:" + "|".join(sorted(_UNITS, key=len, reverse=True)) + r")(?![a-z])"
CLOCK = r"(?:\d+ days?,? )?\d+(?::\d\d){1,2}(?:\.\d+)?"
WITH_UNIT = rf"{_NUMBER}\s*{_UNIT}(?:,?\s*(?:and )?{_NUMBER}\s*{_UNIT})*"
DURATION = rf"(?:{CLOCK}|{WITH_UNIT}|{_NUMBER})"


@dataclass
class TimingLog:
    unit: str  # what an entry is: an epoch, or just an entry
    seconds: list[float] = field(default_factory=list)  # NaN where one is missing
    lines: list[int] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)  # the model that each belongs to, if there are several
    resolution: float = math.inf  # the step to which they were rounded
    has_clock_times: bool = False  # such as 14:05:09, which may be times of day
    are_lengths: bool = False  # for certain, and no running totals
    are_totals: bool = False  # by the words before them
    may_be_lengths: bool = False  # though they are read as running totals, whose differences these are
    label: str = ""  # the column or label that they stood under
    notes: list[str] = field(default_factory=list)

    def add(self, line: int, seconds: float, resolution: float) -> None:
        self.seconds.append(seconds)
        self.lines.append(line)
        self.resolution = min(self.resolution, resolution)


def parse_duration(text: str, scale: float = 1.0) -> tuple[float, float] | None:
    """Read a time as seconds and the value of its last digit; NaN if missing. `scale` serves if no unit is written."""
    text = text.strip().strip('"').strip().lower()
    if re.fullmatch(CLOCK, text):
        words = text.split()
        days, parts = int(words[0]) if words[1:] else 0, words[-1].split(":")
        seconds: float = sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
        return days * _UNITS["day"] + seconds, _last_digit(parts[-1])
    if re.fullmatch(WITH_UNIT, text):
        pairs = re.findall(rf"({_NUMBER})\s*({_UNIT})", text)
        seconds = sum(float(number.replace(",", ".")) * _UNITS[unit] for number, unit in pairs)
        return seconds, _last_digit(pairs[-1][0]) * _UNITS[pairs[-1][1]]
    number = parse_number(text)
    if number is None or number < 0 or math.isinf(number):
        return None
    return (number, math.inf) if math.isnan(number) else (number * scale, _last_digit(text) * scale)


def without_thousands(texts: list[str]) -> list[str]:
    """Take the comma out of '1,234', where the log's other times show that it is no decimal comma."""
    grouped = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
    has_decimal_comma = any(re.search(r"\d,\d", grouped.sub("", text)) or re.match(r"\s*0,", text) for text in texts)
    shows_otherwise = any("." in text or re.match(r"\s*\d{3}(?![\d,])", text) for text in texts)
    return [grouped.sub("", text) for text in texts] if shows_otherwise and not has_decimal_comma else texts


def unit_in(label: str) -> float:
    """Give the seconds in the unit that a label such as 'time (ms)' names."""
    if (in_brackets := re.search(r"[(\[]([a-zµμ]+)[)\]]", label.lower())) and in_brackets[1] in _UNITS:
        return _UNITS[in_brackets[1]]
    words = re.findall(r"[a-zµμ]+", label.lower())
    return next((_UNITS[word] for word in reversed(words) if word in _UNITS and word not in ("m", "min", "h")), 1.0)


def _last_digit(number: str) -> float:
    mantissa, _, exponent = number.replace(",", ".").partition("e")
    return 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2].rstrip("0")))
