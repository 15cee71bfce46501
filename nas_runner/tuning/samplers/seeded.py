"""Keep a sampler from having random state, so that a resumed study goes on as an unbroken one would."""

from collections.abc import Callable

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from nas_runner.tuning.samplers.kind import StudyView
from nas_runner.tuning.samplers.wrapper import Wrapper
from nas_runner.utils.seeds import derive_seed


class PerTrialSeededSampler(Wrapper):
    """Makes a new sampler for each draw, seeded by the trial's number and the parameter's name."""

    def __init__(
        self,
        make: Callable[[int], BaseSampler],
        seed: int,
        view: StudyView = lambda study: study,
    ) -> None:
        self._make, self._view = make, view
        super().__init__(make(0), seed)  # for the hooks, and for finding the space, in which it reads only new trials

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._inner.infer_relative_search_space(self._view(study), trial)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, object]:
        sampler = self._make(derive_seed(self._seed, "sampler", trial.number))
        return sampler.sample_relative(self._view(study), trial, search_space)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        sampler = self._make(derive_seed(self._seed, "sampler", trial.number, param_name))
        return sampler.sample_independent(self._view(study), trial, param_name, param_distribution)
