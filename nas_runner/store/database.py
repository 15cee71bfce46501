"""Open a database, and find, create and delete the studies in it."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Self

import filelock
import optuna
import sqlalchemy as sa
from optuna.study import StudyDirection

from nas_runner.errors import SearchError, UsageError, list_choices
from nas_runner.options.settings.settings import Settings
from nas_runner.store import migrations, postgres, sqlite, tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.location import Location
from nas_runner.store.rows import StudyRow
from nas_runner.store.study import KEY_ATTRIBUTE, StoredStudy
from nas_runner.utils.files import is_disk_full, remove
from nas_runner.utils.json_text import strict_json
from nas_runner.utils.stored import to_stored

STORAGE_ERRORS = (sa.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)


class Database:
    """A database of studies.

    With `create`, it is made if it is missing. With `write`, one of an earlier format is upgraded. Otherwise opening
    changes nothing that reading does not need, so earlier versions can still use it.
    """

    def __init__(self, location: Location, *, create: bool = False, write: bool = False) -> None:
        self.location = location
        if location.file and not create and not location.file.is_file():
            raise UsageError(
                f"There are no studies at {location}. Run from the folder you searched in, or pass --storage."
            )
        self._options: dict[str, object] = (
            {"connect_args": sqlite.CONNECT_ARGUMENTS}
            if location.file
            else {"pool_pre_ping": True, "connect_args": postgres.CONNECT_ARGUMENTS}
        )
        if location.file and sqlite.is_read_only(location.file):
            if create or write:
                raise UsageError(f"{location} or its folder is read-only. Work on a copy, or get the right to write.")
            self._options = {"creator": partial(sqlite.connect_to_read, location.file)}
        try:
            if create:
                location.home.mkdir(parents=True, exist_ok=True)
            self.engine = sa.create_engine(location.url, json_serializer=strict_json, **self._options)
            self._tables = set(sa.inspect(self.engine).get_table_names())
            version = self._check_version()
            if create or (version and (write or migrations.pending_statements(version))):
                self._upgrade()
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
        if is_disk_full(error) and not isinstance(error, SearchError | UsageError):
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
        row = self._study_rows(tables.studies.c.study == key).get(str(key))
        return StoredStudy(self.storage, self.engine, self.location, name, study_id, key if row else None, row)

    def get(self, name: str) -> StoredStudy:
        study = self.find(name)
        if study is None:
            raise UsageError(
                f"There is no study '{name}' in {self.location}. {list_choices(name, self.names(), 'Studies')}"
            )
        return study

    def create(self, name: str, settings: Settings) -> StoredStudy:
        """Start a study afresh. Our row comes first, so that `delete` finds what a kill leaves halfway."""
        self.delete(name)
        key = self._add_row(name, settings)
        directions = [StudyDirection[direction.upper()] for direction in settings.direction]
        study = optuna.create_study(storage=self.storage, study_name=name, directions=directions)
        study.set_metric_names(list(settings.metric))
        study.set_user_attr(KEY_ATTRIBUTE, key)
        return self.get(name)

    def adopt(self, study: StoredStudy, settings: Settings) -> StoredStudy:
        """Make a study of plain Optuna's one of ours too. Its trials stay as they are."""
        self.storage.set_study_user_attr(study.study_id, KEY_ATTRIBUTE, self._add_row(study.name, settings))
        return self.get(study.name)

    def turn(self, name: str) -> AbstractContextManager[object]:
        """Wait until no other runner is setting up what has this name."""
        return postgres.turn(self.engine, name) if self.location.is_shared else self.local_turn(name)

    def local_turn(self, name: str) -> AbstractContextManager[object]:
        """Wait likewise, but only for runners that share this folder."""
        return self._lock(f"turn {name}")

    def delete(self, name: str) -> bool:
        """Remove a study, and what a kill or the dashboard has left under its name. Say if there was any."""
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
        named = self._study_rows(tables.studies.c.name == name)
        leftovers = {key: row for key, row in named.items() if key not in in_use}
        for key, row in leftovers.items():
            for path in (StudyFolder(self.location.home, row.folder).path, *self.location.artifacts.glob(f"{key}-*")):
                remove(path)
            with self.engine.begin() as connection:
                for table in tables.TABLES.values():
                    connection.execute(table.delete().where(table.c.study == key))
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

    def _add_row(self, name: str, settings: Settings) -> str:
        key = uuid.uuid4().hex
        folder = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_-')[:40] or 'study'}-{key[:8]}"
        row = StudyRow(name, folder, to_stored(settings))
        with self.engine.begin() as connection:
            connection.execute(tables.studies.insert().values(study=key, **vars(row)))
        return key

    def _lock(self, name: str) -> filelock.BaseFileLock:
        database = self.location.file.name if self.location.file else str(self.location)
        digest = hashlib.sha256(repr((database, name)).encode()).hexdigest()[:16]
        return filelock.FileLock(self.location.home / ".locks" / digest)

    def _study_rows(self, condition: sa.ColumnElement[bool]) -> dict[str, StudyRow]:
        """Give the studies that meet a condition, by their keys."""
        if tables.studies.name not in self._tables:
            return {}
        with self.engine.connect() as connection:
            return {key: StudyRow(*row) for key, *row in connection.execute(tables.studies.select().where(condition))}

    def _check_version(self) -> int | None:
        with self.engine.connect() as connection:
            version = migrations.version_of(connection)
        if version and version > migrations.FORMAT_VERSION:
            self.engine.dispose()
            raise UsageError(
                f"{self.location} is in format {version}, from a newer nas-runner; this one reads up to "
                f"format {migrations.FORMAT_VERSION}. Upgrade nas-runner. The database was not changed."
            )
        return version

    def _upgrade(self) -> None:
        with self.turn(""):  # two first searches may start at once
            with self.engine.begin() as connection:
                if self.location.file:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers then never block the search
                migrations.upgrade(connection)
            self._tables = set(sa.inspect(self.storage.engine).get_table_names())

    def _words_for(self, error: BaseException) -> str:
        while error.__cause__ is not None:
            error = error.__cause__
        words = " ".join(str(error).split()).rstrip(".")
        password = self.location.url.password
        return words.replace(password, "***") if password else words
