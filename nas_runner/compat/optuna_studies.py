"""Reach into Optuna's studies and samplers, and know the wording of its errors."""

import copy
from collections.abc import Callable, Container, Sequence
from typing import cast

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nas_runner.api.results import Params
from nas_runner.compat.patch import Patch


def _probe() -> bool:
    study, grid = optuna.create_study(), optuna.samplers.GridSampler({"x": [0]})
    has_names = {"_storage", "_stop_flag"} <= vars(study).keys() and not study._thread_local.in_optimize_loop
    has_names &= hasattr(optuna.storages.RDBStorage, "_set_trial_param")
    return has_names and study._get_trials(deepcopy=False, use_cache=True) == [] and len(grid._all_grids) == 1


STUDY_INSIDES = Patch(
    "study-insides",
    _probe,
    "TPE ignores failed trials, a study of several objectives is not pruned, a parameter's choices cannot change, and "
    "`optimize` works on a copy.",
)


def samplers_view(study: optuna.Study, failed: Container[int], direction: StudyDirection) -> optuna.Study:
    """Show a study as a sampler should see it.

    TPE ignores failed trials but ranks pruned ones with no value last, so the `failed` ones are shown as such.
    And it asks which way reported values go, which a study of several objectives refuses to say.
    """
    is_needed = bool(failed) or len(study.directions) > 1
    return cast(optuna.Study, _SamplersView(study, failed, direction)) if is_needed and STUDY_INSIDES.is_on() else study


def pruners_view(study: optuna.Study, direction: StudyDirection) -> optuna.Study | None:
    """Show a study as having one objective, which a pruner needs. None if that cannot be done."""
    if len(study.directions) == 1:
        return study
    if not STUDY_INSIDES.is_on():
        return None
    storage = _Overlay(study._storage, get_study_directions=lambda _: [direction])  # Hyperband reads them again
    return cast(optuna.Study, _Overlay(study, direction=direction, directions=[direction], _storage=storage))


def with_trials(study: optuna.Study, trials: list[FrozenTrial]) -> optuna.Study:
    def get_trials(deepcopy: bool = True, states: Container[TrialState] | None = None) -> list[FrozenTrial]:
        return [trial for trial in trials if states is None or trial.state in states]

    return cast(optuna.Study, _Overlay(study, get_trials=get_trials))


def showing(study: optuna.Study, shown: Callable[[list[FrozenTrial]], list[FrozenTrial]]) -> optuna.Study:
    """Show a sampler a study whose trials have passed through a function."""
    if not STUDY_INSIDES.is_on():
        return study
    view = _Overlay(
        study,
        get_trials=lambda *positional, **keywords: shown(study.get_trials(*positional, **keywords)),
        _get_trials=lambda *positional, **keywords: shown(study._get_trials(*positional, **keywords)),
    )
    return cast(optuna.Study, view)


def without_draws_ahead(trial: FrozenTrial) -> FrozenTrial:
    """Copy a running trial without the values that TPE has drawn for it, but that it has not asked for yet."""
    shown = copy.copy(trial)
    shown.system_attrs = {key: own for key, own in trial.system_attrs.items() if "relative_params" not in key}
    return shown


def allow_changed_distributions(study: optuna.Study) -> None:
    """Have a study store each parameter without comparing it with the first of its name."""
    backend = storage_of(study)
    if isinstance(backend, optuna.storages.RDBStorage):

        def store(trial_id: int, name: str, value: float, distribution: BaseDistribution) -> None:
            backend._set_trial_param(trial_id, name, value, distribution, distribution)

        vars(study._storage)["set_trial_param"] = store


def storage_of(study: optuna.Study) -> optuna.storages.BaseStorage | None:
    """Give the storage behind a study and any cache of it, if that can be known."""
    return getattr(study._storage, "_backend", study._storage) if STUDY_INSIDES.is_on() else None


def is_grid_used_up(sampler: optuna.samplers.GridSampler, trials: Sequence[FrozenTrial]) -> bool:
    """Say whether each point has a trial, a running one included. One that was enqueued stands for no point."""
    if not STUDY_INSIDES.is_on():
        return False  # the sampler then stops the study itself, once all have ended
    attributes = [trial.system_attrs for trial in trials if "grid_id" in trial.system_attrs]
    taken = {own["grid_id"] for own in attributes if sampler._same_search_space(own["search_space"])}
    return len(taken) >= len(sampler._all_grids)


def constraints_func_of(sampler: object) -> Callable[[FrozenTrial], Sequence[float]] | None:
    return getattr(sampler, "_constraints_func", None)


def asks_to_stop(study: optuna.Study, action: Callable[[], object]) -> bool:
    """Do something that may call `study.stop()`, which Optuna allows only inside `optimize`. Say whether it did."""
    if not STUDY_INSIDES.is_on():
        try:
            action()
        except RuntimeError as error:
            if "Study.stop" not in str(error):
                raise
            return True
        return False
    study._thread_local.in_optimize_loop, study._stop_flag = True, False
    try:
        action()
    finally:
        study._thread_local.in_optimize_loop = False
    return study._stop_flag


def enqueued_params(study: optuna.Study) -> list[Params]:
    return [trial.system_attrs["fixed_params"] for trial in study.trials if "fixed_params" in trial.system_attrs]


def params_enqueued_for(trial: FrozenTrial) -> Params:
    return dict(trial.system_attrs.get("fixed_params", {}))


def is_told_already(error: Exception) -> bool:
    return str(error).startswith("Cannot tell a")


def is_changed_distribution(error: Exception | None) -> bool:
    faults = ("dynamic value space", "different distribution kind", "different log configuration")
    return any(fault in str(error) for fault in faults)


class _Overlay:
    """An object with a few attributes changed."""

    def __init__(self, behind: object, **changes: object) -> None:
        vars(self).update(changes, _behind=behind)

    def __getattr__(self, name: str) -> object:
        return getattr(self._behind, name)


class _SamplersView(_Overlay):
    def __init__(self, study: optuna.Study, failed: Container[int], direction: StudyDirection) -> None:
        super().__init__(study)
        self._study, self._failed = study, failed
        if len(study.directions) > 1:
            self.direction = direction

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        trials = map(self._shown, self._study._get_trials(deepcopy=deepcopy, use_cache=use_cache))
        return [trial for trial in trials if states is None or trial.state in states]

    def _shown(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number not in self._failed or not trial.params:
            return trial
        shown = copy.copy(trial)
        shown.state, shown.intermediate_values = TrialState.PRUNED, {}
        return shown
