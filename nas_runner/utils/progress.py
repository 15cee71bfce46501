"""Tell the user that a long loop is getting on."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN = 3.0
_log = logging.getLogger("nas_runner")


def with_progress(items: Iterable[T], work: str, unit: str) -> Iterator[T]:
    """Yield the items, and log a line such as "Reading big.csv: 200,000 rows so far." every few seconds."""
    due = time.monotonic() + SECONDS_BETWEEN
    for count, item in enumerate(items):
        if time.monotonic() > due:
            _log.info(f"{work}: {count:,} {unit} so far.")
            due = time.monotonic() + SECONDS_BETWEEN
        yield item
