"""Small pieces of English for messages."""

import logging


def counted(count: int, noun: str) -> str:
    """Give a count with its noun: '1 model', '2,000 models'."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(words: list[str], most: int = 30) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def log_notes(notes: list[str]) -> None:
    """Log what a reader assumed or left out. A note that begins with "Warning: " is logged as one."""
    for note in notes:
        level = logging.WARNING if note.startswith("Warning: ") else logging.INFO
        logging.getLogger("nas_runner").log(level, note.removeprefix("Warning: "))
