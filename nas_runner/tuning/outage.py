"""Sit out the loss of a database server or of a lease."""

import logging
import time
from contextlib import suppress

import sqlalchemy as sa

from nas_runner.errors import causes
from nas_runner.store.database import STORAGE_ERRORS
from nas_runner.store.postgres import Lease, LeaseLost
from nas_runner.store.study import StoredStudy

_log = logging.getLogger("nas_runner")


def is_passing(error: BaseException | None) -> bool:
    """Say whether an error is a lost lease or connection, and not a fault that would come again."""
    for cause in causes(error):
        if isinstance(cause, LeaseLost) or getattr(cause, "connection_invalidated", False):
            return True
        if isinstance(cause, sa.exc.OperationalError):
            return not str(getattr(cause.orig, "sqlstate", None)).startswith(("53", "54"))  # as a full disk
    return False


def await_database(stored: StoredStudy, lease: Lease | None, error: BaseException) -> None:
    if isinstance(error, LeaseLost):
        _log.warning(
            "This runner did not reach the database within its --lease, so other runners have taken over its trials. "
            "It goes on with new ones."
        )
    else:
        _log.warning("The database does not answer. When it does, running trials go on from their checkpoints.")
    while True:
        with suppress(*STORAGE_ERRORS):
            stored.still_exists()
            return lease.give_up() if lease else None
        time.sleep(0.5)
