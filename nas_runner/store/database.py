"""Open a database, and find, create and delete the studies in it."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, Self

import filelock
import optuna
import sqlalchemy as sa

from nas_runner.errors import SearchError, UsageError, list_choices
from nas_runner.store import postgres, sqlite, tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.location import Location
from nas_runner.store.study import KEY_ATTRIBUTE, StoredStudy
from nas_runner.utils.files import is_disk_full, remove
from nas_runner.utils.json_text import strict_json

STORAGE_ERRORS = (sa.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)


class Database:
    """Unless `create` is set, opening changes nothing, so a database of plain Optuna's stays as it is."""

    def __init__(self, location: Location, *, create: bool = False) -> None:
        self.location = location
        if location.file and not create and not location.file.is_file():
            raise UsageError(
                f"There are no studies at {location}. Run from the folder you searched in, or pass --storage."
            )
        self._options: dict[str, Any] = (
            {"connect_args": sqlite.CONNECT_ARGUMENTS}
            if location.file
            else {"pool_pre_ping": True, "connect_args": postgres.CONNECT_ARGUMENTS}
        )
        try:
            if create:
                location.home.mkdir(parents=True, exist_ok=True)
            self.engine = sa.create_engine(location.url, json_serializer=strict_json, **self._options)
            self._tables = set(sa.inspect(self.engine).get_table_names())
            self._check_version()
            if create:
                self._create_tables()
        except ImportError:
            raise UsageError(f"{location} needs a PostgreSQL driver: pip install 'nas-runner[postgres]'.") from None
        except (*STORAGE_ERRORS, OSError) as error:
            problem = SearchError if is_disk_full(error) else UsageError
            raise problem(f"{location} cannot be opened: {self._words_for(error)}. Check --storage.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if "storage" in vars(self):
            self.storage.remove_session()
            self.storage.engine.dispose()
        self.engine.dispose()
        if is_disk_full(error) and not isinstance(error, SearchError):
            raise SearchError(
                f"The disk that holds {self.location.home} is full. Free some space, then resume."
            ) from None
        if isinstance(error, STORAGE_ERRORS):
            raise SearchError(f"The database {self.location} failed: {self._words_for(error)}.") from None

    @cached_property
    def storage(self) -> optuna.storages.RDBStorage:
        url = self.location.url.render_as_string(hide_password=False)
        try:
            return optuna.storages.RDBStorage(url, engine_kwargs=dict(self._options))
        except RuntimeError as error:
            raise UsageError(f"{self.location} is in the format of another Optuna version. {error}") from None

    def names(self) -> list[str]:
        return optuna.get_all_study_names(self.storage) if "studies" in self._tables else []

    def find(self, name: str) -> StoredStudy | None:
        if name not in self.names():
            return None
        study_id = self.storage.get_study_id_from_name(name)
        key = self.storage.get_study_user_attrs(study_id).get(KEY_ATTRIBUTE)
        rows = self._study_rows(tables.studies.c.study == key)
        return StoredStudy(self.storage, self.engine, self.location, name, study_id, rows[0] if rows else None)

    def get(self, name: str) -> StoredStudy:
        study = self.find(name)
        if study is None:
            raise UsageError(
                f"There is no study '{name}' in {self.location}. {list_choices(name, self.names(), 'Studies')}"
            )
        return study

    def create(self, name: str, settings: dict[str, Any]) -> StoredStudy:
        """Start a study afresh. Our row comes first, so that `delete` finds what a kill leaves halfway."""
        self.delete(name)
        key = self._add_row(name, settings)
        study = optuna.create_study(storage=self.storage, study_name=name, directions=settings["direction"])
        study.set_metric_names(settings["metric"])
        study.set_user_attr(KEY_ATTRIBUTE, key)
        return self.get(name)

    def adopt(self, study: StoredStudy, settings: dict[str, Any]) -> StoredStudy:
        """Make a study of plain Optuna's one of ours too. Its trials stay as they are."""
        self.storage.set_study_user_attr(study.study_id, KEY_ATTRIBUTE, self._add_row(study.name, settings))
        return self.get(study.name)

    def turn(self, name: str) -> AbstractContextManager[object]:
        """Wait until no other runner is setting up what has this name."""
        return postgres.turn(self.engine, name) if self.location.is_shared else self.local_turn(name)

    def local_turn(self, name: str) -> AbstractContextManager[object]:
        """The same among runners that share this folder."""
        return self._lock(f"turn {name}")

    def delete(self, name: str) -> bool:
        """Remove a study, and what a kill or the dashboard has left under its name. Says if there was any."""
        if "studies" not in self._tables:
            return False
        study = self.find(name)
        if study is not None:
            if study.key:  # it may have been renamed in the dashboard
                with self.engine.begin() as connection:
                    connection.execute(
                        tables.studies.update().where(tables.studies.c.study == study.key).values(name=name)
                    )
            self.storage.delete_study(study.study_id)
        in_use = {other.user_attrs.get(KEY_ATTRIBUTE) for other in self.storage.get_all_studies()}
        leftovers = [row for row in self._study_rows(tables.studies.c.name == name) if row["study"] not in in_use]
        for row in leftovers:
            for path in (
                StudyFolder(self.location.home, row["folder"]).path,
                *self.location.artifacts.glob(f"{row['study']}-*"),
            ):
                remove(path)
            with self.engine.begin() as connection:
                for table in tables.metadata.sorted_tables:
                    if "study" in table.c:
                        connection.execute(table.delete().where(table.c.study == row["study"]))
        return study is not None or bool(leftovers)

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Be the only runner of a study. The kernel frees the lock if we are killed."""
        lock, study = self._lock(name), self.find(name) if self.location.is_shared else None
        busy = SearchError(
            f"Another runner is at work on the study '{name}'. Wait for it or stop it; "
            "to use more cores, resume with a higher --workers."
        )
        if study and study.live_runs():
            raise busy
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise busy from None
        try:
            yield
        finally:
            lock.release()

    def _add_row(self, name: str, settings: dict[str, Any]) -> str:
        key = uuid.uuid4().hex
        folder = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_-')[:40] or 'study'}-{key[:8]}"
        with self.engine.begin() as connection:
            connection.execute(tables.studies.insert().values(study=key, name=name, folder=folder, settings=settings))
        return key

    def _lock(self, name: str) -> filelock.BaseFileLock:
        database = self.location.file.name if self.location.file else str(self.location)
        digest = hashlib.sha256(repr((database, name)).encode()).hexdigest()[:16]
        return filelock.FileLock(self.location.home / ".locks" / digest)

    def _study_rows(self, condition: sa.ColumnElement[bool]) -> list[dict[str, Any]]:
        if tables.studies.name not in self._tables:
            return []
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(tables.studies.select().where(condition)).mappings()]

    def _check_version(self) -> None:
        if tables.format_version.name in self._tables:
            with self.engine.connect() as connection:
                version = connection.scalar(sa.select(sa.func.max(tables.format_version.c.version))) or 0
            if version > tables.FORMAT_VERSION:
                self.engine.dispose()
                raise UsageError(
                    f"{self.location} is in format {version}, from a newer nas-runner; this one reads up to "
                    f"format {tables.FORMAT_VERSION}. Upgrade nas-runner. The database was not changed."
                )

    def _create_tables(self) -> None:
        with self.turn(""):  # two first searches may start at once
            with self.engine.begin() as connection:
                if self.location.file:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers then never block the search
                tables.metadata.create_all(connection)
                if connection.scalar(tables.format_version.select()) is None:
                    connection.execute(tables.format_version.insert().values(version=tables.FORMAT_VERSION))
            self._tables = set(sa.inspect(self.storage.engine).get_table_names())

    def _words_for(self, error: BaseException) -> str:
        while error.__cause__ is not None:
            error = error.__cause__
        words = " ".join(str(error).split()).rstrip(".")
        password = self.location.url.password
        return words.replace(password, "***") if password else words
