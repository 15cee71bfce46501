"""Tell the user that a long loop is getting on."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN = 3.0
_log = logging.getLogger("nas_runner")


def with_progress(items: Iterable[T], work: str, unit: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and log a line such as "Reading big.csv: 200,000 rows so far." every few seconds.

    With a `total`, the record has the `share` that is done, which a terminal shows as a bar.
    """
    due = time.monotonic() + SECONDS_BETWEEN
    for count, item in enumerate(items):
        if time.monotonic() > due:
            amount = f"{count:,} of {total:,} {unit}" if total else f"{count:,} {unit} so far"
            _log.info(f"{work}: {amount}.", extra={"share": total and count / total})
            due = time.monotonic() + SECONDS_BETWEEN
        yield item
