"""SQLite connections that wait for a lock as long as it takes."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

# SQLite's own wait is deaf to Ctrl-C, so it is kept short and repeated from Python.
_BUSY_SECONDS = 0.5
_QUIET_SECONDS = 5.0

_log = logging.getLogger("nas_runner")


def _patiently(action: Callable[[], object]) -> None:
    began, warned = time.monotonic(), False
    while True:
        try:
            action()
            return
        except sqlite3.OperationalError as error:
            stale_snapshot = error.sqlite_errorcode == sqlite3.SQLITE_BUSY_SNAPSHOT  # which no wait cures
            if stale_snapshot or error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        time.sleep(0.01)
        if not warned and time.monotonic() - began > _QUIET_SECONDS:
            warned = True
            _log.warning("Another program has locked the database. Waiting for it to finish; nothing is lost.")


class _Cursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        _patiently(lambda: sqlite3.Cursor.execute(self, sql, parameters))
        return self

    def executemany(self, sql: str, parameters: Any, /) -> Self:
        _patiently(lambda: sqlite3.Cursor.executemany(self, sql, parameters))
        return self


class _Connection(sqlite3.Connection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # In WAL mode this survives a kill, and a power cut costs the last writes but no damage.
        self.cursor().execute("PRAGMA synchronous=NORMAL")

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)

    def commit(self) -> None:
        _patiently(super().commit)


CONNECT_ARGUMENTS = {"factory": _Connection, "timeout": _BUSY_SECONDS}


def is_read_only(file: Path) -> bool:
    """Say whether a database cannot be written, for which SQLite needs its folder too."""
    return file.exists() and not (os.access(file, os.W_OK) and os.access(file.parent, os.W_OK))


def connect_to_read(file: Path) -> sqlite3.Connection:
    # To read, SQLite would make the log that a search writes to. If there is none, no one is writing.
    has_log = file.with_name(f"{file.name}-wal").exists()
    uri = f"{file.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    return sqlite3.connect(uri, _BUSY_SECONDS, factory=_Connection, check_same_thread=False, uri=True)
