"""What lets several runners share a PostgreSQL database: taking turns, and leases that fence writes."""

import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

import sqlalchemy as sa

from nas_runner.store.tables import runs

CONNECT_ARGUMENTS = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 4}
_NOW = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)  # hosts' own clocks may differ
_RENEWALS = 6  # in the length of a lease


class LeaseLost(Exception):
    """Other runners have taken this one for dead, so nothing that it writes counts any more."""


@contextmanager
def turn(engine: sa.Engine, name: str) -> Iterator[None]:
    """Let in one runner at a time for each name. The server frees the lock if its holder dies."""
    with engine.connect() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(zlib.crc32(name.encode()), sa.BigInteger))))
        yield


def live_runs(engine: sa.Engine, key: str) -> set[int]:
    """End the leases that have run out, for good, and give the runs that hold the others."""
    with engine.begin() as connection:
        connection.execute(runs.update().where(runs.c.study == key, runs.c.lease_until < _NOW).values(lease_until=None))
        return set(
            connection.scalars(sa.select(runs.c.run).where(runs.c.study == key, runs.c.lease_until.is_not(None)))
        )


class Lease:
    """While it is held, each commit through these engines first checks, under a row lock, that it still is."""

    def __init__(self, engines: Sequence[sa.Engine], key: str, run: int, seconds: float) -> None:
        self._engines, self._seconds = engines, seconds
        self._own = (runs.c.study == key) & (runs.c.run == run)
        self._held = self._own & runs.c.lease_until.is_not(None)
        self._listeners = {"begin": self._limit_idling, "commit": self._fence}
        self._over = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        self._set(self._own, _NOW + self._seconds)
        for engine in self._engines:
            for name, listener in self._listeners.items():
                sa.event.listen(engine, name, listener)
        self._renewer.start()  # a thread, since the supervisor may wait minutes for a space's imports
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._renewer.join()
        for engine in self._engines:
            for name, listener in self._listeners.items():
                sa.event.remove(engine, name, listener)
        with suppress(sa.exc.SQLAlchemyError):
            self.give_up()

    def give_up(self) -> None:
        self._set(self._own, None)

    def _keep_renewing(self) -> None:
        while not self._over.wait(self._seconds / _RENEWALS):
            with suppress(sa.exc.SQLAlchemyError, LeaseLost):  # the supervisor meets the same at its next write
                self._set(self._held, _NOW + self._seconds)

    def _set(self, which: sa.ColumnElement[bool], until: sa.ColumnElement[float] | None) -> None:
        with self._engines[0].begin() as connection:
            connection.execute(runs.update().where(which).values(lease_until=until))

    def _limit_idling(self, connection: sa.Connection) -> None:
        """Have the server end an idle transaction, or a runner that is frozen inside one would hold up the others."""
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {int(1000 * self._seconds)}")

    def _fence(self, connection: sa.Connection) -> None:
        if connection.scalar(sa.select(runs.c.run).where(self._held).with_for_update(read=True)) is None:
            connection.connection.rollback()  # SQLAlchemy does not, after a failed commit
            raise LeaseLost
