"""Keep a caller's Optuna study in step with the stored one that stands in for it, and call its callbacks."""

import json
import logging
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cloudpickle
import optuna
from optuna.trial import FrozenTrial, TrialState

from nas_runner.compat import optuna_studies as insides
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Finished
from nas_runner.store.database import Database
from nas_runner.store.location import Location
from nas_runner.store.study import KEY_ATTRIBUTE, StoredStudy
from nas_runner.tuning.listeners import Listener, Status
from nas_runner.tuning.spaces.file import PICKLED_OBJECTIVE

Callback = Callable[[optuna.Study, FrozenTrial], None]
_log = logging.getLogger("nas_runner")
_stand_ins: "weakref.WeakKeyDictionary[optuna.Study, str]" = weakref.WeakKeyDictionary()


@contextmanager
def pickled_objective(objective: object) -> Iterator[Path]:
    """Write an objective to a file by value, so that a closure arrives with the data that it uses."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, PICKLED_OBJECTIVE)
        try:
            path.write_bytes(cloudpickle.dumps(objective))
        except Exception as error:
            raise UsageError(
                f"The objective cannot be sent to a trial's process ({error}). It may use arrays from outside, but "
                "make data sets, models and open files inside it."
            ) from None
        yield path


class Callbacks(Listener):
    """Calls Optuna's callbacks with the stored study."""

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        self._callbacks = list(callbacks)

    def on_begin(self, stored: StoredStudy) -> None:
        self._stored = stored

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        if self._callbacks:
            study = optuna.load_study(study_name=self._stored.name, storage=self._stored.storage)
            self._call(study, self._stored.stored_trial(trial))

    def _call(self, study: optuna.Study, trial: FrozenTrial) -> None:
        for callback in self._callbacks:
            self.wants_to_stop |= insides.asks_to_stop(study, partial(callback, study, trial))


class StudyBridge(Callbacks):
    """Runs a study that is in a database where it is. Any other is copied to `storage`, and its trials back."""

    def __init__(self, study: optuna.Study, callbacks: Iterable[Callback], storage: str) -> None:
        super().__init__(callbacks)
        self._study = study
        self._backend = backend = insides.storage_of(study)
        url = backend.url if isinstance(backend, optuna.storages.RDBStorage) else ":memory:"
        self._is_copy = url.endswith((":memory:", "//"))
        self.location = Location.parse(storage if self._is_copy else url)
        self.name = self._copy_forward() if self._is_copy else study.study_name

    def on_trial_end(self, trial: int, result: Finished, status: Status) -> None:
        frozen = self._stored.stored_trial(trial)
        if self._backend is None:
            self._study.add_trial(frozen)
        elif self._is_copy:
            self._copy_back(self._backend, frozen)
        self._call(self._study, frozen)
        if self._is_copy and self._callbacks:
            self._copy_attributes(self._stored.storage, self._stored.study_id)

    def _copy_forward(self) -> str:
        study = self._study
        with Database(self.location, create=True) as database:
            name = _stand_ins.get(study) or study.study_name
            if study not in _stand_ins and name in database.names():
                name = f"{name}-{uuid.uuid4().hex[:6]}"
            _stand_ins[study] = name
            copy = optuna.create_study(
                storage=database.storage, study_name=name, directions=study.directions, load_if_exists=True
            )
            copy.add_trials(study.trials[len(copy.trials) :])
            self._copy_attributes(database.storage, database.storage.get_study_id_from_name(name))
        return name

    def _copy_attributes(self, storage: optuna.storages.BaseStorage, study_id: int) -> None:
        for key, value in self._study.user_attrs.items():
            if key == KEY_ATTRIBUTE:
                continue
            try:
                json.dumps(value)
            except (TypeError, ValueError):
                _log.warning(f"Trials do not see the study's attribute '{key}', since Optuna cannot store it as JSON.")
            else:
                storage.set_study_user_attr(study_id, key, value)

    def _copy_back(self, storage: optuna.storages.BaseStorage, frozen: FrozenTrial) -> None:
        study_id = storage.get_study_id_from_name(self._study.study_name)
        for _ in range(storage.get_n_trials(study_id), frozen.number):  # trials end out of order
            storage.create_new_trial(study_id, optuna.trial.create_trial(state=TrialState.WAITING))
        if storage.get_n_trials(study_id) == frozen.number:
            storage.create_new_trial(study_id, frozen)
            return
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
        storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        for name, distribution in frozen.distributions.items():
            storage.set_trial_param(trial_id, name, distribution.to_internal_repr(frozen.params[name]), distribution)
        for step, value in frozen.intermediate_values.items():
            storage.set_trial_intermediate_value(trial_id, step, value)
        for key, value in frozen.user_attrs.items():
            storage.set_trial_user_attr(trial_id, key, value)
        for key, value in frozen.system_attrs.items():
            storage.set_trial_system_attr(trial_id, key, value)
        storage.set_trial_state_values(trial_id, frozen.state, frozen.values)
        copy = storage.get_trial(trial_id)  # in memory this is the stored trial itself, whose times no method can set
        copy.datetime_start, copy.datetime_complete = frozen.datetime_start, frozen.datetime_complete
