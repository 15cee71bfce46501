"""Read a user's text file, however it was saved."""

import re
from pathlib import Path

from nas_runner.errors import UsageError

MOST_TEXT_BYTES = 300 * 10**6
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Progress bars fill a log with these, which would make it look binary.
_CONTROLS_AS_SPACES = bytes.maketrans(b"\x08\x1a\x1b", b"   ")


def read_lines(path: Path) -> list[str]:
    return re.split(r"\r*\n|\r", read_text(path))


def read_text(path: Path) -> str:
    import chardet  # only now, so that a command that reads no text starts sooner

    if path.stat().st_size > MOST_TEXT_BYTES:
        raise UsageError(
            f"{path} is over {MOST_TEXT_BYTES // 10**6} MB of text. Convert it to Parquet or to .npy files."
        )
    content = path.read_bytes()
    # The line ends keep a last accented letter from being taken for UTF-8 that was cut short.
    sample = content.translate(_CONTROLS_AS_SPACES) + b"\n\n"
    encoding = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise UsageError(f"{path} is not a text file. Check that its name fits its content.")
    text = content.decode(encoding, "replace")
    return re.sub(r"(?m)^```\w*[ \t]*(?=\r?$)", "", text.rstrip("\x1a"))  # as pasted from a web page
