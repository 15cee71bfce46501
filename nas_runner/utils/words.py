"""Small pieces of English for messages."""

import logging
from decimal import Decimal


def counted(count: int, noun: str) -> str:
    """Give a count with its noun: '1 model', '2,000 models'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def plain_number(value: float, digits: int = 4) -> str:
    """Write 20,760 and 0.0000342, with an exponent only for what is too long to read without."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    text = f"{value:,.{digits}g}"
    return f"{Decimal(text):f}" if "e" in text and 1e-6 <= abs(value) < 1e15 else text


def first_few(words: list[str], most: int = 30) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def log_notes(notes: list[str]) -> None:
    """Log what a reader assumed or left out. A note that begins with "Warning: " is logged as one."""
    for note in notes:
        level = logging.WARNING if note.startswith("Warning: ") else logging.INFO
        logging.getLogger("nas_runner").log(level, note.removeprefix("Warning: "))
