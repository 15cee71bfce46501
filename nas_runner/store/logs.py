"""Keep a job's log short, and read its end."""

from contextlib import suppress
from pathlib import Path

MOST_LOG_BYTES = 256 * 1024
_TAIL_LINES = 15
_TAIL_BYTES = 4000


def cap_log(path: Path) -> None:
    """Cut the middle out of a long log, in place, since its process goes on appending."""
    try:
        if path.stat().st_size <= MOST_LOG_BYTES:
            return
        with path.open("r+b") as log:
            log.seek(-MOST_LOG_BYTES // 2, 2)
            tail = log.read(MOST_LOG_BYTES // 2)
            log.seek(MOST_LOG_BYTES // 4)
            log.write(b"\n[... part of this log was cut ...]\n" + tail)
            log.truncate()
    except FileNotFoundError:
        return


def add_to_log(path: Path, text: str) -> None:
    with suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as log:  # the database has it too
        log.write(f"{text}\n")


def _read_end(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - size))
            return file.read(size).decode(errors="replace").replace("\0", "")
    except OSError:
        return ""


def log_tail(path: Path) -> str:
    lines = [line for line in _read_end(path, _TAIL_BYTES).splitlines() if line.strip()]
    return "\n".join(lines[-_TAIL_LINES:])
