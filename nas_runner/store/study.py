"""One study's rows: ours, and quick looks at Optuna's."""

import datetime
import json
import time
from collections.abc import Sequence
from typing import Any

import optuna
import sqlalchemy as sa
from optuna.trial import TrialState

from nas_runner.store import tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.location import Location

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
        run = len(self.rows(tables.runs))
        self.write(appended=[(tables.runs, [{"run": run, "started_at": time.time(), **description}])])
        return run

    def rows(self, table: sa.Table, leave_out: str | None = None, **equal: Any) -> list[Row]:
        if self.key is None:
            return []
        columns = (column for column in table.c if column.name != leave_out)
        query = sa.select(*columns).filter_by(study=self.key, **equal).order_by(*table.primary_key)
        with self._engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def write(self, trials: Sequence[Row] = (), appended: Sequence[tuple[sa.Table, Sequence[Row]]] = ()) -> None:
        """Replace rows of trials and append others, in one transaction."""
        with self._engine.begin() as connection:
            for row in trials:
                connection.execute(tables.trials.delete().filter_by(study=self.key, trial=row["trial"]))
                connection.execute(tables.trials.insert(), row | {"study": self.key})
            for table, rows in appended:
                if rows:
                    connection.execute(table.insert(), [row | {"study": self.key} for row in rows])

    def annotate(self, number: int, reports: dict[int, float], attributes: Row) -> None:
        """Add finite values by step, and user attributes, to a running trial. Those that it has already stay.

        Optuna's interface takes a transaction and 3 ms for each.
        """
        trials, steps, keys = tables.optuna_trials, tables.optuna_reports, tables.optuna_attributes
        with self._engine.begin() as connection:
            own = (trials.c.study_id == self.study_id, trials.c.number == number, trials.c.state == "RUNNING")
            if (trial_id := connection.scalar(sa.select(trials.c.trial_id).where(*own))) is None:
                return
            for column, rows in (
                (
                    steps.c.step,
                    [
                        {"step": step, "intermediate_value": value, "intermediate_value_type": "FINITE"}
                        for step, value in reports.items()
                    ],
                ),
                (keys.c.key, [{"key": key, "value_json": json.dumps(value)} for key, value in attributes.items()]),
            ):
                table = steps if column is steps.c.step else keys
                taken = (
                    set(connection.scalars(sa.select(column).where(table.c.trial_id == trial_id))) if rows else set()
                )
                if new := [row | {"trial_id": trial_id} for row in rows if row[column.name] not in taken]:
                    connection.execute(table.insert(), new)

    def stored_trial(self, number: int) -> optuna.trial.FrozenTrial:
        return self.storage.get_trial(self.storage.get_trial_id_from_study_id_trial_number(self.study_id, number))

    def drop_epochs(self, trial: int, first: int) -> None:
        """Forget epochs that an interrupted trial is about to train again."""
        with self._engine.begin() as connection:
            own = tables.epochs.delete().filter_by(study=self.key, trial=trial)
            connection.execute(own.where(tables.epochs.c.epoch >= first))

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
        """Each trial's number, state, first value and times, without the cost of its parameters."""
        trials, values = tables.optuna_trials, tables.optuna_values
        first_value = (values.c.trial_id == trials.c.trial_id) & (values.c.objective == 0)
        query = (
            sa.select(trials, values.c.value)
            .select_from(trials.outerjoin(values, first_value))
            .where(trials.c.study_id == self.study_id)
            .order_by(trials.c.number)
        )
        with self._engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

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
