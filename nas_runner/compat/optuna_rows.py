"""Read and write Optuna's own tables, where its interface is too slow or has no way."""

import datetime
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import optuna
import sqlalchemy as sa
from optuna.trial import TrialState

from nas_runner.compat.optuna_trials import Draw, OptunaTrials
from nas_runner.compat.patch import Patch

Row = Mapping[str, object]

_trials = sa.table(
    "trials",
    *map(sa.column, ("trial_id", "study_id", "number")),
    sa.column("state", sa.Enum("RUNNING", "COMPLETE", "PRUNED", "FAIL", "WAITING", name="trialstate")),
    sa.column("datetime_start", sa.DateTime),
    sa.column("datetime_complete", sa.DateTime),
)
_values = sa.table("trial_values", *map(sa.column, ("trial_id", "objective", "value")))
_params = sa.table(
    "trial_params", *map(sa.column, ("param_id", "trial_id", "param_name", "param_value", "distribution_json"))
)
_reports = sa.table(
    "trial_intermediate_values",
    *map(sa.column, ("trial_id", "step", "intermediate_value")),
    sa.column(
        "intermediate_value_type", sa.Enum("FINITE", "INF_POS", "INF_NEG", "NAN", name="trialintermediatevaluetype")
    ),
)
_attributes = sa.table("trial_user_attributes", *map(sa.column, ("trial_id", "key", "value_json")))
_system_attributes = sa.table("trial_system_attributes", *map(sa.column, ("trial_id", "key", "value_json")))


def _probe() -> bool:
    from optuna.storages._rdb.models import BaseModel

    ours = (_trials, _values, _params, _reports, _attributes, _system_attributes)
    return all(set(table.c.keys()) <= set(BaseModel.metadata.tables[table.name].c.keys()) for table in ours)


RAW_ROWS = Patch(
    "optuna-rows", _probe, "Large studies are slower, and a trial that is deleted from the database stops a search."
)


def trials_in(storage: optuna.storages.RDBStorage, engine: sa.Engine, study_id: int) -> OptunaTrials:
    return OptunaRows(storage, engine, study_id) if RAW_ROWS.is_on() else OptunaTrials(storage, study_id)


class OptunaRows(OptunaTrials):
    def __init__(self, storage: optuna.storages.RDBStorage, engine: sa.Engine, study_id: int) -> None:
        super().__init__(storage, study_id)
        self._engine, self._own = engine, _trials.c.study_id == study_id

    def states(self) -> dict[int, TrialState]:
        query = sa.select(_trials.c.number, _trials.c.state).where(self._own).order_by(_trials.c.number)
        with self._engine.connect() as connection:
            return {number: TrialState[state] for number, state in connection.execute(query)}

    def state_counts(self) -> Counter[TrialState]:
        query = sa.select(_trials.c.state, sa.func.count()).where(self._own).group_by(_trials.c.state)
        with self._engine.connect() as connection:
            return Counter({TrialState[state]: count for state, count in connection.execute(query)})

    def running_numbers(self) -> set[int]:
        query = sa.select(_trials.c.number).where(self._own, _trials.c.state == "RUNNING")
        with self._engine.connect() as connection:
            return set(connection.scalars(query))

    def values(self) -> dict[int, list[float]]:
        query = (
            sa.select(_trials.c.number, _values.c.value)
            .select_from(_trials.join(_values, _values.c.trial_id == _trials.c.trial_id))
            .where(self._own, _trials.c.state == "COMPLETE")
            .order_by(_trials.c.number, _values.c.objective)
        )
        key = _system_attributes.c.key
        constraints = (
            sa.select(_trials.c.number, _system_attributes.c.value_json)
            .select_from(_trials.join(_system_attributes, _system_attributes.c.trial_id == _trials.c.trial_id))
            .where(self._own, (key == "constraints") | key.like("constraints:%"))
        )
        found: dict[int, list[float]] = {}
        with self._engine.connect() as connection:
            for number, value in connection.execute(query):
                found.setdefault(number, []).append(value)
            for number, text in connection.execute(constraints):
                excess = json.loads(text)  # one of `set_constraint`, or all of a `constraints_func`
                if any(each is not None and each > 0 for each in (excess if isinstance(excess, list) else [excess])):
                    found.pop(number, None)
        return {number: own for number, own in found.items() if None not in own}

    def draws(self) -> dict[int, dict[str, Draw]]:
        query = (
            sa.select(_trials.c.number, _params.c.param_name, _params.c.param_value, _params.c.distribution_json)
            .select_from(_trials.join(_params, _params.c.trial_id == _trials.c.trial_id))
            .where(self._own)
            .order_by(_trials.c.number, _params.c.param_id)
        )
        read = cache(optuna.distributions.json_to_distribution)
        found: dict[int, dict[str, Draw]] = {}
        with self._engine.connect() as connection:
            for number, name, value, text in connection.execute(query):
                distribution = read(text)
                found.setdefault(number, {})[name] = Draw(distribution.to_external_repr(value), distribution)
        return found

    def add_reports(self, reports: dict[int, dict[int, float]]) -> None:
        rows = {number: [_report_row(step, value) for step, value in own.items()] for number, own in reports.items()}
        self._add_new(_reports, "step", rows)

    def add_attributes(self, number: int, attributes: Mapping[str, object]) -> None:
        rows = [{"key": key, "value_json": json.dumps(value)} for key, value in attributes.items()]
        self._add_new(_attributes, "key", {number: rows})

    def drop_artifact(self, artifact_id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                _system_attributes.delete().where(_system_attributes.c.key == f"artifacts:{artifact_id}")
            )

    def fill_gaps(self, last_known: sa.ScalarSelect[int]) -> None:
        """Put a failed trial in place of each deleted one, since Optuna numbers a new trial by counting."""
        with self._engine.begin() as connection:
            query = sa.select(sa.func.count(), sa.func.max(_trials.c.number), last_known).where(self._own)
            count, *lasts = connection.execute(query).one()
            expected = max(-1 if number is None else number for number in lasts) + 1
            if count < expected:
                now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)  # as Optuna stores it
                stand_in = _trials.insert().values(
                    study_id=self._study_id, state="FAIL", datetime_start=now, datetime_complete=now
                )
                for number in set(range(expected)) - set(
                    connection.scalars(sa.select(_trials.c.number).where(self._own))
                ):
                    connection.execute(stand_in.values(number=number))

    def _set_system_attribute(self, number: int, key: str, value: str) -> None:
        self._add_new(_system_attributes, "key", {number: [{"key": key, "value_json": json.dumps(value)}]})

    def _add_new(self, table: sa.TableClause, key: str, rows: Mapping[int, Sequence[Row]]) -> None:
        numbers = [number for number, own in rows.items() if own]
        if not numbers:
            return
        running = (self._own, _trials.c.number.in_(numbers), _trials.c.state == "RUNNING")
        with self._engine.begin() as connection:
            ids = dict(connection.execute(sa.select(_trials.c.number, _trials.c.trial_id).where(*running)).all())
            present = sa.select(table.c.trial_id, table.c[key]).where(table.c.trial_id.in_(ids.values()))
            taken = set(map(tuple, connection.execute(present)))
            new = [
                {**row, "trial_id": own} for n, own in ids.items() for row in rows[n] if (own, row[key]) not in taken
            ]
            if new:
                connection.execute(table.insert(), new)


def _report_row(step: int, value: float) -> Row:
    kind = "FINITE" if math.isfinite(value) else "NAN" if math.isnan(value) else "INF_POS" if value > 0 else "INF_NEG"
    return {"step": step, "intermediate_value": value if kind == "FINITE" else None, "intermediate_value_type": kind}
