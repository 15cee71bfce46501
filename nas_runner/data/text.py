"""Read numbers and words as people spell them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError

MISSING_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--"})
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")


def parse_number(field: str) -> float | None:
    """Read a number. A mark for a missing value gives NaN, and other text None."""
    field = unicodedata.normalize("NFKC", field).strip().strip('"').strip().replace("\N{MINUS SIGN}", "-")
    if field.lower() in MISSING_MARKS:
        return np.nan
    try:
        return float(field.replace(",", ".") if _DECIMAL_COMMA.fullmatch(field) else field)
    except ValueError:
        return None


def spelling_key(word: str) -> str:
    """Give one key for 'Male', 'MALE' and 'male.'. Short codes stay apart, since 'mM' is not 'mm'."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".") if len(word) > 2 else word


def spelled_as(words: Array, known: Iterable[str]) -> Array:
    spellings = {spelling_key(word): word for word in known}
    distinct, index = np.unique(words, return_inverse=True)
    return np.asarray(np.array([spellings.get(spelling_key(word), word) for word in distinct.tolist()], str)[index])


def parse_numbers(fields: list[str], place: str) -> Array:
    try:
        values = np.array(fields, dtype=float)
    except ValueError:
        parsed = [parse_number(field) for field in fields]
        if None in parsed:
            raise UsageError(f"{place}: '{fields[parsed.index(None)][:40]}' is not a number. Correct it.") from None
        values = np.array(parsed, dtype=float)
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise UsageError(f"{place} has an infinite or too large value. Correct it, or mark it as missing (NaN).")
    return values
