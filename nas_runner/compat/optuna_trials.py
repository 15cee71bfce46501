"""Read and write a study's trials through Optuna's public interface. `optuna_rows` does the same faster."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import optuna
import sqlalchemy as sa
from optuna.distributions import BaseDistribution
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState


class Draw(NamedTuple):
    value: Any  # a number, or a choice
    distribution: BaseDistribution


class OptunaTrials:
    def __init__(self, storage: optuna.storages.RDBStorage, study_id: int) -> None:
        self._storage, self._study_id = storage, study_id

    def states(self) -> dict[int, TrialState]:
        return {trial.number: trial.state for trial in self._trials()}

    def state_counts(self) -> Counter[TrialState]:
        return Counter(self.states().values())

    def finished_count(self) -> int:
        return sum(count for state, count in self.state_counts().items() if state.is_finished())

    def running_numbers(self) -> set[int]:
        return {trial.number for trial in self._trials(TrialState.RUNNING)}

    def values(self) -> dict[int, list[float]]:
        """Give the values of each complete trial that has only finite ones, and breaks no constraint."""
        complete = [trial for trial in self._trials(TrialState.COMPLETE) if not broken_constraints(trial.constraints)]
        return {trial.number: trial.values for trial in complete if all(map(math.isfinite, trial.values))}

    def draws(self) -> dict[int, dict[str, Draw]]:
        """Give the parameters of each trial that has any."""
        return {
            trial.number: {name: Draw(value, trial.distributions[name]) for name, value in trial.params.items()}
            for trial in self._trials()
            if trial.params
        }

    def add_reports(self, reports: dict[int, dict[int, float]]) -> None:
        """Store values by step, for each running trial. Here and below, what a trial has already stays."""
        for number, values in reports.items():
            with suppress(KeyError, UpdateFinishedTrialError):
                trial_id = self._id(number)
                for step in values.keys() - self._storage.get_trial(trial_id).intermediate_values.keys():
                    self._storage.set_trial_intermediate_value(trial_id, step, values[step])

    def add_attributes(self, number: int, attributes: Mapping[str, object]) -> None:
        with suppress(KeyError, UpdateFinishedTrialError):
            trial_id = self._id(number)
            for key in attributes.keys() - self._storage.get_trial_user_attrs(trial_id).keys():
                self._storage.set_trial_user_attr(trial_id, key, attributes[key])

    def add_artifact(self, number: int, artifact_id: str, filename: str, mimetype: str) -> None:
        """List a file among a trial's artifacts. `upload_artifact` would copy it."""
        about = {"artifact_id": artifact_id, "filename": filename, "mimetype": mimetype, "encoding": None}
        with suppress(KeyError, UpdateFinishedTrialError):
            self._set_system_attribute(number, f"artifacts:{artifact_id}", json.dumps(about))

    def drop_artifact(self, artifact_id: str) -> None:
        """Take a file off a finished trial's list, which the public interface cannot do."""

    def fill_gaps(self, last_known: sa.ScalarSelect[int]) -> None:
        """Put a failed trial in place of each deleted one, which the public interface cannot do."""

    def _set_system_attribute(self, number: int, key: str, value: str) -> None:
        self._storage.set_trial_system_attr(self._id(number), key, value)

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._storage.get_all_trials(self._study_id, deepcopy=False, states=states or None)

    def _id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)


def broken_constraints(constraints: Mapping[str, float]) -> list[str]:
    return [name for name, excess in constraints.items() if excess > 0]
