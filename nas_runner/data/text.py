"""Read numbers and words as people spell them."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError

INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f]")
MOST_EXACT_INTEGER = 2**53  # in a float
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--"})
# In a column whose short words are all among these, their case means nothing.
_SHORT_ANSWERS = frozenset({"y", "n", "no", "ok", "t", "f", "m", "w", "j", "ja", "si", "sí", "on", "up"})
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
# These are categories as often as they are gaps, so they count as missing only among numbers and dates.
WORDS_TOO = frozenset({"none", "-", "--"})


def parse_number(field: str) -> float | None:
    """Read a number. A mark for a missing value gives NaN, and other text None."""
    field = unicodedata.normalize("NFKC", field).strip().strip('"').strip().replace("\N{MINUS SIGN}", "-")
    if field.lower() in MISSING_MARKS:
        return np.nan
    try:
        return float(field.replace(",", ".") if _DECIMAL_COMMA.fullmatch(field) else field)
    except ValueError:
        return None


def spelling_key(word: str, *, fold_short: bool = False) -> str:
    """Give one key for 'Male', 'MALE' and 'male.'. Short codes stay apart, since 'mM' is not 'mm'."""
    if len(word) > 2 or fold_short:
        return unicodedata.normalize("NFKC", word).casefold().removesuffix(".") or word
    return word


def usual_spellings(commonest_first: list[str]) -> dict[str, str]:
    """Map each word of a column to its commonest spelling."""
    short_words = {word.casefold() for word in commonest_first if 0 < len(word) <= 2}
    fold_short = short_words <= _SHORT_ANSWERS
    usual: dict[str, str] = {}
    return {word: usual.setdefault(spelling_key(word, fold_short=fold_short), word) for word in commonest_first}


def spelled_as(words: Array, known: Iterable[str]) -> Array:
    """Spell each word as the one known word that it can stand for, such as 'no' as 'No' and '7.0' as '007'."""
    exact, alike = set(known), defaultdict(list)
    if exact.issuperset(words.ravel().tolist()):
        return words.astype(object)
    for word in exact:
        alike[loose_key(word)].append(word)

    @functools.cache
    def spelled(word: str) -> str:
        candidates = [] if word in exact else alike[loose_key(word)]
        return candidates[0] if len(candidates) == 1 else word

    return np.array([spelled(word) for word in words.ravel().tolist()], object).reshape(words.shape)


def loose_key(word: str) -> str | float:
    number = parse_number(word)
    is_exact = number is not None and abs(number) < MOST_EXACT_INTEGER  # longer ids would merge with their neighbours
    return number if number is not None and is_exact else spelling_key(word, fold_short=True)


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
