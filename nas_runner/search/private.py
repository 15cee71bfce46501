"""Every use of a private Optuna name. `tests/test_private_names.py` fails if one moves."""

import copy
from collections.abc import Container
from typing import Any, cast

import optuna
from optuna.trial import FrozenTrial, TrialState


def with_failures_as_pruned(study: optuna.Study, numbers: Container[int]) -> optuna.Study:
    """A view of the study for TPE, which ignores failed trials but ranks pruned ones with no value last."""
    return cast(optuna.Study, _StudyView(study, numbers))


class _StudyView:
    def __init__(self, study: optuna.Study, numbers: Container[int]) -> None:
        self._study, self._numbers = study, numbers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._study, name)

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        trials = map(self._shown, self._study._get_trials(deepcopy=deepcopy, use_cache=use_cache))
        return [trial for trial in trials if states is None or trial.state in states]

    def _shown(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number not in self._numbers or not trial.params:
            return trial
        shown = copy.copy(trial)
        shown.state, shown.intermediate_values = TrialState.PRUNED, {}
        return shown
