"""Bring a database of an earlier format up to date."""

import sqlalchemy as sa

from nas_runner.options import defaults
from nas_runner.store import tables

# The SQL that leads to each format from the one before. A new table needs none. A format in which only stored JSON
# changes needs none either, since that is upgraded as it is read; its number keeps earlier versions from misreading it.
MIGRATIONS: dict[int, tuple[str, ...]] = {
    2: (),  # a recipe names its transforms, and settings and origins have new fields
    3: (),  # settings name the backend, a checkpoint holds its random state, and the answer is one result
}
FORMAT_VERSION = defaults.FORMAT


def version_of(connection: sa.Connection) -> int | None:
    """Give a database's format, or None if nas-runner has never written to it."""
    if not sa.inspect(connection).has_table(tables.format_version.name):
        return None
    version: int | None = connection.scalar(sa.select(sa.func.max(tables.format_version.c.version)))
    return version


def pending_statements(version: int) -> list[str]:
    return [statement for to, statements in sorted(MIGRATIONS.items()) if to > version for statement in statements]


def upgrade(connection: sa.Connection) -> None:
    """Create what is missing and migrate what is old, within the caller's transaction."""
    version = version_of(connection)
    tables.metadata.create_all(connection)
    if version != FORMAT_VERSION:
        # First, since SQLite's driver begins a transaction only at a change of rows.
        connection.execute(tables.format_version.insert().values(version=FORMAT_VERSION))
        for statement in pending_statements(version or FORMAT_VERSION):
            connection.exec_driver_sql(statement)
