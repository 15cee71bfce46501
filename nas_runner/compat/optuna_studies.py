"""The insides of Optuna's studies, samplers and cache, and the wording of its errors."""

import copy
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any, cast

import optuna
from optuna.storages._cached_storage import _CachedStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

_MANY_UNFINISHED = 24
_SHARE_OF_TIME = 0.05


def study_view(study: optuna.Study, failed: Container[int], direction: StudyDirection) -> optuna.Study:
    """The study as a sampler should see it.

    TPE ignores failed trials but ranks pruned ones with no value last, so the `failed` ones are shown as such.
    And it asks which way reported values go, which a study of several objectives refuses to say.
    """
    return cast(optuna.Study, _SamplersView(study, failed, direction))


def with_one_objective(study: optuna.Study, direction: StudyDirection) -> optuna.Study:
    """The study as a pruner should see it. Hyperband reads the directions again from the storage."""
    storage = _Overlay(study._storage, get_study_directions=lambda _: [direction])
    return cast(optuna.Study, _Overlay(study, direction=direction, directions=[direction], _storage=storage))


def with_trials(study: optuna.Study, trials: list[FrozenTrial]) -> optuna.Study:
    return cast(optuna.Study, _Overlay(study, get_trials=lambda *_, **__: trials))


def storage_of(study: optuna.Study) -> tuple[optuna.storages.BaseStorage, int]:
    """The storage behind any cache, and the study's id in it."""
    return getattr(study._storage, "_backend", study._storage), study._study_id


def grid_size(sampler: object) -> int | None:
    return len(sampler._all_grids) if isinstance(sampler, optuna.samplers.GridSampler) else None


@contextmanager
def stoppable(study: optuna.Study) -> Iterator[None]:
    """Lets `study.stop()` be called outside `optimize`, as samplers and callbacks do."""
    study._thread_local.in_optimize_loop, study._stop_flag = True, False
    try:
        yield
    finally:
        study._thread_local.in_optimize_loop = False


def was_stopped(study: optuna.Study) -> bool:
    return study._stop_flag


def enqueued_params(study: optuna.Study) -> list[dict[str, Any]]:
    return [trial.system_attrs["fixed_params"] for trial in study.trials if "fixed_params" in trial.system_attrs]


def is_told_already(error: Exception) -> bool:
    return str(error).startswith("Cannot tell a")


def is_changed_distribution(error: Exception | None) -> bool:
    faults = ("dynamic value space", "different distribution kind", "different log configuration")
    return any(fault in str(error) for fault in faults)


class ThrottledCachedStorage(_CachedStorage):
    """Optuna reads every unfinished trial again, several times a trial. With many of them, this does so less often."""

    def __init__(self, backend: optuna.storages.RDBStorage) -> None:
        super().__init__(backend)
        self._fresh_until = 0.0

    def expire(self) -> None:
        self._fresh_until = 0.0

    def _read_trials_from_remote_storage(self, study_id: int) -> Any:
        if (began := time.monotonic()) >= self._fresh_until:
            super()._read_trials_from_remote_storage(study_id)
            if len(self._studies[study_id].unfinished_trial_ids) > _MANY_UNFINISHED:
                self._fresh_until = began + (time.monotonic() - began) / _SHARE_OF_TIME


class _Overlay:
    def __init__(self, behind: Any, **changes: Any) -> None:
        vars(self).update(changes, _behind=behind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._behind, name)


class _SamplersView(_Overlay):
    def __init__(self, study: optuna.Study, failed: Container[int], direction: StudyDirection) -> None:
        super().__init__(study, _failed=failed, **({"direction": direction} if study.directions[1:] else {}))

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        trials = map(self._shown, self._behind._get_trials(deepcopy=deepcopy, use_cache=use_cache))
        return [trial for trial in trials if states is None or trial.state in states]

    def _shown(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number not in self._failed or not trial.params:
            return trial
        shown = copy.copy(trial)
        shown.state, shown.intermediate_values = TrialState.PRUNED, {}
        return shown
