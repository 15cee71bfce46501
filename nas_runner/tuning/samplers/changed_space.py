"""Let a sampler go on learning from earlier trials after a parameter's choices, kind or scale have changed.

Optuna's samplers cope with a range that changes, but not with these.
"""

import copy
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from nas_runner.compat import optuna_studies as insides
from nas_runner.tuning.samplers.ranges import are_alike, lies_in
from nas_runner.tuning.samplers.wrapper import Params, Space, Wrapper


class ChangedSpace(Wrapper):
    """Shows a trial as if it had been drawn from today's space, and hides one that could not have been."""

    def __init__(self, inner: BaseSampler, earlier: Sequence[FrozenTrial]) -> None:
        super().__init__(inner, 0)
        self._latest: Space = {}
        self._changed: set[str] = set()
        for trial in earlier:
            self._note(trial.distributions)

    def fitting(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        return [shown for shown in map(self._shown, trials) if shown] if self._changed else trials

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Space:
        space = super().infer_relative_search_space(self._view(study), trial)  # which a sampler may have cached
        return {name: own for name, own in space.items() if are_alike(own, self._latest.get(name, own))}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> Params:
        return super().sample_relative(self._view(study), trial, search_space)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        self._note({param_name: param_distribution})
        return super().sample_independent(self._view(study), trial, param_name, param_distribution)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._note(trial.distributions)  # since no sampler is asked for a parameter that is enqueued or fixed
        super().after_trial(study, trial, state, values)

    def _note(self, space: Space) -> None:
        self._changed.update(name for name, own in space.items() if not are_alike(own, self._latest.get(name, own)))
        self._latest |= space

    def _view(self, study: optuna.Study) -> optuna.Study:
        return insides.showing(study, self.fitting) if self._changed else study

    def _shown(self, trial: FrozenTrial) -> FrozenTrial | None:
        drawn = {name: trial.distributions[name] for name in self._changed if name in trial.params}
        now = {name: self._latest[name] for name, own in drawn.items() if not are_alike(own, self._latest[name])}
        if not all(lies_in(own, trial.params[name]) for name, own in now.items()):
            return None
        shown = copy.copy(trial) if trial.state.is_finished() else insides.without_draws_ahead(trial)
        shown.distributions = trial.distributions | now
        return shown
