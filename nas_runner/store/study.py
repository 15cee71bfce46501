"""One study's rows: ours, and quick looks at Optuna's."""

import datetime
import json
import math
import time
from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import optuna
import sqlalchemy as sa
from optuna.trial import TrialState

from nas_runner.store import postgres, tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.location import Location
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
        self._engine = engine
        self._row = row or {}
        self.key: str | None = self._row.get("study")
        self.settings: Row = self._row.get("settings") or {}
        self.origin: Row = self._row.get("origin") or {}

    @property
    def folder(self) -> StudyFolder:
        return StudyFolder(self.location.home, self._row["folder"])

    @property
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
        return self.finished_count() > 0 or any(row["epochs"] for row in self.rows(tables.trials))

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

    def count(self, table: sa.Table) -> int:
        with self._engine.connect() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(table.c.study == self.key)) or 0

    def write(self, trials: Sequence[Row] = (), appended: Sequence[tuple[sa.Table, Sequence[Row]]] = ()) -> None:
        """Replace rows of trials and append others, in one transaction."""
        with self._engine.begin() as connection:
            if trials:
                own = tables.trials.delete().filter_by(study=self.key)
                connection.execute(own.where(tables.trials.c.trial.in_([row["trial"] for row in trials])))
            for table, rows in [(tables.trials, trials), *appended]:
                if rows:
                    connection.execute(table.insert(), [_storable(row) | {"study": self.key} for row in rows])

    def add_reports(self, reports: dict[int, dict[int, float]]) -> None:
        """Values by step, for each running trial. Optuna's interface takes a transaction and 3 ms for each."""
        rows = {number: [_report_row(step, value) for step, value in own.items()] for number, own in reports.items()}
        self._add_new(tables.optuna_reports, "step", rows)

    def add_attributes(self, number: int, attributes: Row, *, system: bool = False) -> None:
        rows = [{"key": key, "value_json": json.dumps(value)} for key, value in attributes.items()]
        self._add_new(tables.optuna_system_attributes if system else tables.optuna_attributes, "key", {number: rows})

    def _add_new(self, table: sa.TableClause, key: str, rows: dict[int, list[Row]]) -> None:
        """What a trial has already stays."""
        trials, numbers = tables.optuna_trials, [number for number, own in rows.items() if own]
        if not numbers:
            return
        running = (trials.c.study_id == self.study_id, trials.c.number.in_(numbers), trials.c.state == "RUNNING")
        with self._engine.begin() as connection:
            ids = dict(connection.execute(sa.select(trials.c.number, trials.c.trial_id).where(*running)).all())
            taken = set(
                map(
                    tuple,
                    connection.execute(
                        sa.select(table.c.trial_id, table.c[key]).where(table.c.trial_id.in_(ids.values()))
                    ),
                )
            )
            if new := [
                row | {"trial_id": own} for n, own in ids.items() for row in rows[n] if (own, row[key]) not in taken
            ]:
                connection.execute(table.insert(), new)

    def drop_system_attribute(self, number: int, key: str) -> None:
        table = tables.optuna_system_attributes
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number)
        with self._engine.begin() as connection:
            connection.execute(table.delete().where(table.c.trial_id == trial_id, table.c.key == key))

    def stored_trial(self, number: int) -> optuna.trial.FrozenTrial:
        return self.storage.get_trial(self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number))

    def drop_epochs(self, trial: int, first: int, stop: int = 2**31 - 1) -> None:
        """Forget epochs that an interrupted trial has trained again, or no longer reaches."""
        with self._engine.begin() as connection:
            own = tables.epochs.delete().filter_by(study=self.key, trial=trial)
            connection.execute(own.where(tables.epochs.c.epoch >= first, tables.epochs.c.epoch < stop))

    def state_counts(self) -> dict[TrialState, int]:
        trials = tables.optuna_trials
        query = (
            sa.select(trials.c.state, sa.func.count())
            .where(trials.c.study_id == self.study_id)
            .group_by(trials.c.state)
        )
        with self._engine.connect() as connection:
            counts = {TrialState[state]: count for state, count in connection.execute(query)}
        return dict.fromkeys(TrialState, 0) | counts

    def finished_count(self) -> int:
        return sum(count for state, count in self.state_counts().items() if state.is_finished())

    def running_numbers(self) -> set[int]:
        trials = tables.optuna_trials
        query = sa.select(trials.c.number).where(trials.c.study_id == self.study_id, trials.c.state == "RUNNING")
        with self._engine.connect() as connection:
            return set(connection.scalars(query))

    def outcomes(self) -> list[Row]:
        """Each trial's number, state and times, without the cost of its parameters."""
        trials = tables.optuna_trials
        query = sa.select(trials).where(trials.c.study_id == self.study_id).order_by(trials.c.number)
        with self._engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def values(self) -> dict[int, list[float]]:
        """Of each complete trial that has only finite ones."""
        trials, values = tables.optuna_trials, tables.optuna_values
        query = (
            sa.select(trials.c.number, values.c.value)
            .select_from(trials.join(values, values.c.trial_id == trials.c.trial_id))
            .where(trials.c.study_id == self.study_id, trials.c.state == "COMPLETE")
            .order_by(trials.c.number, values.c.objective)
        )
        found: dict[int, list[float]] = {}
        with self._engine.connect() as connection:
            for number, value in connection.execute(query):
                found.setdefault(number, []).append(value)
        return {number: own for number, own in found.items() if None not in own}

    def params(self, number: int) -> Row:
        return self.storage.get_trial_params(
            self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number)
        )

    def set_waiting(self, number: int) -> None:
        """Queue an unfinished trial, so that Optuna's next `ask` hands it out under its own number."""
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number)
        self.storage.set_trial_state_values(trial_id, TrialState.WAITING)

    def fill_deleted_trials(self) -> None:
        """Put a failed trial in place of each deleted one: Optuna numbers a new trial by counting."""
        trials = tables.optuna_trials
        own = trials.c.study_id == self.study_id
        with self._engine.begin() as connection:
            count, last = connection.execute(sa.select(sa.func.count(), sa.func.max(trials.c.number)).where(own)).one()
            ours = connection.scalar(
                sa.select(sa.func.max(tables.trials.c.trial)).where(tables.trials.c.study == self.key)
            )
            expected = max(-1 if number is None else number for number in (last, ours)) + 1
            if count < expected:
                now = datetime.datetime.now()
                stand_in = {
                    "study_id": self.study_id,
                    "state": "FAIL",
                    "datetime_start": now,
                    "datetime_complete": now,
                }
                for number in set(range(expected)) - set(connection.scalars(sa.select(trials.c.number).where(own))):
                    connection.execute(trials.insert().values(number=number, **stand_in))


def _report_row(step: int, value: float) -> Row:
    kind = "FINITE" if math.isfinite(value) else "NAN" if math.isnan(value) else "INF_POS" if value > 0 else "INF_NEG"
    return {"step": step, "intermediate_value": value if kind == "FINITE" else None, "intermediate_value_type": kind}


def _storable(row: Row) -> Row:
    """PostgreSQL refuses a NUL in text, and neither database takes half a surrogate pair."""
    return {
        name: value.replace("\0", "").encode(errors="replace").decode() if isinstance(value, str) else value
        for name, value in row.items()
    }
