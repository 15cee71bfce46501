"""Optuna's own tables, where its interface reads or writes them too slowly, only from a cache, or not at all."""

import datetime
import json
import math
from typing import Any

import sqlalchemy as sa
from optuna.trial import TrialState

Row = dict[str, Any]

_trials = sa.table(
    "trials",
    *map(sa.column, ("trial_id", "study_id", "number")),
    sa.column("state", sa.Enum("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING", name="trialstate")),
    sa.column("datetime_start", sa.DateTime),
    sa.column("datetime_complete", sa.DateTime),
)
_values = sa.table("trial_values", *map(sa.column, ("trial_id", "objective", "value")))
_reports = sa.table(
    "trial_intermediate_values",
    *map(sa.column, ("trial_id", "step", "intermediate_value")),
    sa.column(
        "intermediate_value_type", sa.Enum("FINITE", "INF_POS", "INF_NEG", "NAN", name="trialintermediatevaluetype")
    ),
)
_attributes = sa.table("trial_user_attributes", *map(sa.column, ("trial_id", "key", "value_json")))
_system_attributes = sa.table("trial_system_attributes", *map(sa.column, ("trial_id", "key", "value_json")))


class OptunaRows:
    def __init__(self, engine: sa.Engine, study_id: int) -> None:
        self._engine, self._study_id = engine, study_id

    def state_counts(self) -> dict[TrialState, int]:
        query = (
            sa.select(_trials.c.state, sa.func.count())
            .where(_trials.c.study_id == self._study_id)
            .group_by(_trials.c.state)
        )
        with self._engine.connect() as connection:
            counts = {TrialState[state]: count for state, count in connection.execute(query)}
        return dict.fromkeys(TrialState, 0) | counts

    def finished_count(self) -> int:
        return sum(count for state, count in self.state_counts().items() if state.is_finished())

    def running_numbers(self) -> set[int]:
        query = sa.select(_trials.c.number).where(_trials.c.study_id == self._study_id, _trials.c.state == "RUNNING")
        with self._engine.connect() as connection:
            return set(connection.scalars(query))

    def outcomes(self) -> list[Row]:
        """Each trial's number, state and times, without the cost of its parameters."""
        query = sa.select(_trials).where(_trials.c.study_id == self._study_id).order_by(_trials.c.number)
        with self._engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def values(self) -> dict[int, list[float]]:
        """Of each complete trial that has only finite ones."""
        query = (
            sa.select(_trials.c.number, _values.c.value)
            .select_from(_trials.join(_values, _values.c.trial_id == _trials.c.trial_id))
            .where(_trials.c.study_id == self._study_id, _trials.c.state == "COMPLETE")
            .order_by(_trials.c.number, _values.c.objective)
        )
        found: dict[int, list[float]] = {}
        with self._engine.connect() as connection:
            for number, value in connection.execute(query):
                found.setdefault(number, []).append(value)
        return {number: own for number, own in found.items() if None not in own}

    def add_reports(self, reports: dict[int, dict[int, float]]) -> None:
        """Values by step, for each running trial. Optuna's interface takes a transaction and 3 ms for each."""
        rows = {number: [_report_row(step, value) for step, value in own.items()] for number, own in reports.items()}
        self._add_new(_reports, "step", rows)

    def add_attributes(self, number: int, attributes: Row) -> None:
        rows = [{"key": key, "value_json": json.dumps(value)} for key, value in attributes.items()]
        self._add_new(_attributes, "key", {number: rows})

    def add_artifacts(self, number: int, artifacts: list[Row]) -> None:
        """Each has an `artifact_id`, a `filename` and a `mimetype`. `upload_artifact` would copy the file."""
        rows = [
            {
                "key": f"artifacts:{entry['artifact_id']}",
                "value_json": json.dumps(json.dumps(entry | {"encoding": None})),
            }
            for entry in artifacts
        ]
        self._add_new(_system_attributes, "key", {number: rows})

    def drop_artifact(self, artifact_id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                _system_attributes.delete().where(_system_attributes.c.key == f"artifacts:{artifact_id}")
            )

    def fill_gaps(self, last_known: sa.ScalarSelect[Any]) -> None:
        """Put a failed trial in place of each deleted one: Optuna numbers a new trial by counting."""
        own = _trials.c.study_id == self._study_id
        with self._engine.begin() as connection:
            query = sa.select(sa.func.count(), sa.func.max(_trials.c.number), last_known).where(own)
            count, *lasts = connection.execute(query).one()
            expected = max(-1 if number is None else number for number in lasts) + 1
            if count < expected:
                now = datetime.datetime.now()
                stand_in = _trials.insert().values(
                    study_id=self._study_id, state="FAIL", datetime_start=now, datetime_complete=now
                )
                for number in set(range(expected)) - set(connection.scalars(sa.select(_trials.c.number).where(own))):
                    connection.execute(stand_in.values(number=number))

    def _add_new(self, table: sa.TableClause, key: str, rows: dict[int, list[Row]]) -> None:
        """What a trial has already stays."""
        if not (numbers := [number for number, own in rows.items() if own]):
            return
        running = (_trials.c.study_id == self._study_id, _trials.c.number.in_(numbers), _trials.c.state == "RUNNING")
        with self._engine.begin() as connection:
            ids = dict(connection.execute(sa.select(_trials.c.number, _trials.c.trial_id).where(*running)).all())
            present = sa.select(table.c.trial_id, table.c[key]).where(table.c.trial_id.in_(ids.values()))
            taken = set(map(tuple, connection.execute(present)))
            new = [row | {"trial_id": own} for n, own in ids.items() for row in rows[n] if (own, row[key]) not in taken]
            if new:
                connection.execute(table.insert(), new)


def _report_row(step: int, value: float) -> Row:
    kind = "FINITE" if math.isfinite(value) else "NAN" if math.isnan(value) else "INF_POS" if value > 0 else "INF_NEG"
    return {"step": step, "intermediate_value": value if kind == "FINITE" else None, "intermediate_value_type": kind}
