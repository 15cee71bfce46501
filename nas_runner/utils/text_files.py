"""Read a user's text file, however it was saved."""

import codecs
import re
from pathlib import Path

from nas_runner.errors import UsageError

MOST_TEXT_BYTES = 300 * 10**6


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
