"""Tell the user that a long loop is getting on."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN = 3.0
_log = logging.getLogger("nas_runner")


class Progress:
    """Logs a line such as "Reading big.csv: 200,000 rows so far." every few seconds.

    With a total, the record has the `share` that is done, which a terminal shows as a bar.
    """

    def __init__(self, work: str) -> None:
        self._work, self._began = work, time.monotonic()
        self._due = self._began + SECONDS_BETWEEN
        self._count: tuple[int, int | None, str] | None = None

    def count(self, done: int, total: int | None, unit: str) -> None:
        self._count = done, total, unit

    def show_if_due(self) -> None:
        if (now := time.monotonic()) <= self._due:
            return
        # A count that has not moved since the last line says less than the time does.
        done, total, unit = self._count or (round(now - self._began), None, "s")
        amount = f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit} so far"
        _log.info(f"{self._work}: {amount}.", extra={"share": total and done / total})
        self._due, self._count = now + SECONDS_BETWEEN, None


def with_progress(items: Iterable[T], work: str, unit: str, total: int | None = None) -> Iterator[T]:
    progress = Progress(work)
    for done, item in enumerate(items):
        progress.count(done, total, unit)
        progress.show_if_due()
        yield item
