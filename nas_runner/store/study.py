"""One study's rows: ours, with Optuna's as `optuna`."""

import time
from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import optuna
import sqlalchemy as sa
from optuna.trial import TrialState

from nas_runner.compat.optuna_rows import OptunaRows
from nas_runner.store import postgres, tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.location import Location
from nas_runner.store.ranking import ranked
from nas_runner.store.shared_files import SharedFiles

KEY_ATTRIBUTE = "nas_runner_id"

Row = dict[str, Any]


class StoredStudy:
    """A study that plain Optuna made has no `key`, no folder and none of our rows."""

    def __init__(
        self,
        storage: optuna.storages.RDBStorage,
        engine: sa.Engine,
        location: Location,
        name: str,
        study_id: int,
        row: Row | None,
    ) -> None:
        self.storage, self.location, self.name, self.study_id = storage, location, name, study_id
        self._engine, self.optuna = engine, OptunaRows(engine, study_id)
        self._row = row or {}
        self.key: str | None = self._row.get("study")
        self.settings: Row = self._row.get("settings") or {}
        self.origin: Row = self._row.get("origin") or {}

    @property
    def folder(self) -> StudyFolder:
        return StudyFolder(self.location.home, self._row["folder"])

    @cached_property
    def files(self) -> SharedFiles:
        return SharedFiles(self.folder, str(self.key), self._engine if self.location.is_shared else None)

    @cached_property
    def directions(self) -> list[str]:
        return [direction.name.lower() for direction in self.storage.get_study_directions(self.study_id)]

    def kept_models(self) -> set[int]:
        paths = self.files.listed(self.folder.model(0).parent) if self.key else []
        return {int(path.stem) for path in paths if path.stem.isdigit()}

    def turn(self) -> AbstractContextManager[None]:
        """Against other runners of this study."""
        return postgres.turn(self._engine, self.name) if self.location.is_shared else nullcontext()

    def lease(self, run: int, seconds: float) -> postgres.Lease | None:
        engines = (self._engine, self.storage.engine)
        return postgres.Lease(engines, str(self.key), run, seconds) if self.location.is_shared else None

    def live_runs(self) -> set[int]:
        return postgres.live_runs(self._engine, self.key) if self.location.is_shared and self.key else set()

    def result(self, name: str) -> Row | None:
        return next((row["document"] for row in self.rows(tables.results, name=name)), None)

    def set_result(self, name: str, document: Row) -> None:
        with self.turn(), self._engine.begin() as connection:
            connection.execute(tables.results.delete().filter_by(study=self.key, name=name))
            connection.execute(tables.results.insert().values(study=self.key, name=name, document=document))

    def still_exists(self) -> bool:
        try:
            return bool(self.storage.get_study_user_attrs(self.study_id).get(KEY_ATTRIBUTE) == self.key)
        except KeyError:
            return False

    def has_work(self) -> bool:
        """Whether there is anything to lose: a finished trial or a trained epoch."""
        return self.optuna.finished_count() > 0 or any(row["epochs"] for row in self.rows(tables.trials))

    def update(self, settings: Row, origin: Row) -> None:
        self.settings, self.origin = settings, origin
        with self._engine.begin() as connection:
            own_row = tables.studies.update().where(tables.studies.c.study == self.key)
            connection.execute(own_row.values(name=self.name, settings=settings, origin=origin))

    def begin_run(self, **description: Row) -> int:
        with self.turn():
            run = self.count(tables.runs)
            self.write(appended=[(tables.runs, [{"run": run, "started_at": time.time(), **description}])])
        return run

    def rows(self, table: sa.Table, leave_out: Container[str] = (), **equal: Any) -> list[Row]:
        """A list or a set in `equal` stands for any of its values."""
        if self.key is None:
            return []
        columns = [column for column in table.c if column.name not in leave_out]
        tests = [table.c[name].in_(v) if isinstance(v, list | set) else table.c[name] == v for name, v in equal.items()]
        query = sa.select(*columns).where(table.c.study == self.key, *tests).order_by(*table.primary_key)
        names = [column.name for column in columns]
        with self._engine.connect() as connection:
            return [dict(zip(names, row, strict=True)) for row in connection.execute(query)]

    def trial_row(self, number: int) -> Row:
        """Empty for a trial that has not begun, or that plain Optuna ran."""
        return next(iter(self.rows(tables.trials, trial=number)), {})

    def ranked(self) -> list[int]:
        """The complete trials, best first."""
        return ranked(self.optuna.values(), self.directions)

    def count(self, table: sa.Table, **equal: Any) -> int:
        if self.key is None:
            return 0
        query = sa.select(sa.func.count()).select_from(table).filter_by(study=self.key, **equal)
        with self._engine.connect() as connection:
            return connection.scalar(query) or 0

    def write(self, trials: Sequence[Row] = (), appended: Sequence[tuple[sa.Table, Sequence[Row]]] = ()) -> None:
        """Replace rows of trials and append others, in one transaction."""
        with self._engine.begin() as connection:
            if trials:
                own = tables.trials.delete().filter_by(study=self.key)
                connection.execute(own.where(tables.trials.c.trial.in_([row["trial"] for row in trials])))
            for table, rows in [(tables.trials, trials), *appended]:
                if rows:
                    connection.execute(table.insert(), [_storable(row) | {"study": self.key} for row in rows])

    def stored_trial(self, number: int) -> optuna.trial.FrozenTrial:
        return self.storage.get_trial(self._trial_id(number))

    def drop_epochs(self, trial: int, first: int, stop: int = 2**31 - 1) -> None:
        """Forget epochs that an interrupted trial has trained again, or no longer reaches."""
        with self._engine.begin() as connection:
            own = tables.epochs.delete().filter_by(study=self.key, trial=trial)
            connection.execute(own.where(tables.epochs.c.epoch >= first, tables.epochs.c.epoch < stop))

    def params(self, number: int) -> Row:
        return self.storage.get_trial_params(self._trial_id(number))

    def set_waiting(self, number: int) -> None:
        """Queue an unfinished trial, so that Optuna's next `ask` hands it out under its own number."""
        self.storage.set_trial_state_values(self._trial_id(number), TrialState.WAITING)

    def fill_deleted_trials(self) -> None:
        last = sa.select(sa.func.max(tables.trials.c.trial)).where(tables.trials.c.study == self.key)
        self.optuna.fill_gaps(last.scalar_subquery())

    def _trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number)


def _storable(row: Row) -> Row:
    """PostgreSQL refuses a NUL in text, and neither database takes half a surrogate pair."""
    return {
        name: value.replace("\0", "").encode(errors="replace").decode() if isinstance(value, str) else value
        for name, value in row.items()
    }
