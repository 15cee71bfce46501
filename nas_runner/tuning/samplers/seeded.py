"""Samplers that keep no state, so that a resumed study goes on as an unbroken one would."""

from collections.abc import Callable, Container
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, QMCSampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from nas_runner.compat.optuna_studies import study_view
from nas_runner.tuning.samplers.brute_force import BruteForceSampler
from nas_runner.utils.seeds import derive_seed


def make_sampler(
    name: str, seed: int, failed: Container[int], direction: StudyDirection, own: BaseSampler | None = None
) -> BaseSampler:
    """`failed` holds, now and later, the trials that their parameters made fail. `direction` is that of reports."""

    def view(study: optuna.Study) -> optuna.Study:
        return study_view(study, failed, direction) if failed or study.directions[1:] else study

    if own is not None:
        return PerTrialSeededSampler(lambda _: own, seed, view) if type(own) is TPESampler else own
    if name == "brute-force":
        return BruteForceSampler(seed)
    if name == "qmc":
        # One scrambling for the whole study; Optuna stores how far along the sequence it is.
        return PerTrialSeededSampler(
            lambda own_seed: QMCSampler(
                scramble=True,
                seed=derive_seed(seed),
                independent_sampler=RandomSampler(own_seed),
                warn_independent_sampling=False,
            ),
            seed,
        )
    if name == "random":
        return PerTrialSeededSampler(RandomSampler, seed)
    return PerTrialSeededSampler(lambda own_seed: TPESampler(seed=own_seed), seed, view)


class PerTrialSeededSampler(BaseSampler):
    """Makes a new sampler for each draw, seeded by the trial's number and the parameter's name."""

    def __init__(
        self,
        make: Callable[[int], BaseSampler],
        seed: int,
        view: Callable[[optuna.Study], optuna.Study] = lambda study: study,
    ) -> None:
        self._make, self._seed, self._view = make, seed, view
        self._space_finder = make(0)  # kept, since it reads only the trials that are new to it

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space_finder.infer_relative_search_space(self._view(study), trial)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        sampler = self._make(derive_seed(self._seed, "sampler", trial.number))
        return sampler.sample_relative(self._view(study), trial, search_space)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        sampler = self._make(derive_seed(self._seed, "sampler", trial.number, param_name))
        return sampler.sample_independent(self._view(study), trial, param_name, param_distribution)
