"""Decode text files and the numbers in them, however they were saved."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nas_runner.data.splits import Array
from nas_runner.errors import UsageError

MOST_TEXT_BYTES = 300 * 10**6
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--"})
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")


def read_lines(path: Path) -> list[str]:
    return re.split(r"\r*\n|\r", read_text(path))


def read_text(path: Path) -> str:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise UsageError(
            f"{path} is over {MOST_TEXT_BYTES // 10**6} MB of text. Convert it to Parquet or to .npy files."
        )
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    elif b"\0" in content[:4096]:
        if content[1:200:2].strip(b"\0") and content[0:200:2].strip(b"\0"):
            raise UsageError(f"{path} is not a text file. Check that its name fits its content.")
        text = content.decode("utf-16-be" if content[0] == 0 else "utf-16-le", "replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252", "replace")
    return re.sub(r"(?m)^```\w*[ \t]*(?=\r?$)", "", text.rstrip("\x1a"))  # as pasted from a web page


def parse_number(field: str) -> float | None:
    """The number, NaN for a missing-value mark, or None for other text."""
    field = unicodedata.normalize("NFKC", field).strip().strip('"').strip().replace("\N{MINUS SIGN}", "-")
    if field.lower() in MISSING_MARKS:
        return np.nan
    try:
        return float(field.replace(",", ".") if _DECIMAL_COMMA.fullmatch(field) else field)
    except ValueError:
        return None


def spelling_key(word: str) -> str:
    """The same for 'Male', 'MALE' and 'male.'. Short codes stay apart, since 'mM' is not 'mm'."""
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
