"""Try every combination of a define-by-run space once.

Optuna's own sampler of this name raises for good once a trial has died between two suggestions,
and can tell that it is exhausted only inside `Study.optimize`.
"""

import random
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from nas_runner.errors import UsageError
from nas_runner.tuning.samplers.combinations import count_untried, count_values, value_at
from nas_runner.tuning.samplers.kind import SamplerKind
from nas_runner.utils.seeds import derive_seed

_MOST_VALUES = 100_000


class BruteForceSampler(BaseSampler):
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, object]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        values = _values(param_name, param_distribution)
        random.Random(derive_seed(self._seed, trial.number, param_name)).shuffle(values)
        return next((v for v in values if count_untried(others, trial.params | {param_name: v})), values[0])


def is_exhausted(trials: Sequence[FrozenTrial]) -> bool:
    return not count_untried(trials, {})


def _values(name: str, distribution: BaseDistribution) -> list[object]:
    count = count_values(distribution)
    if count > _MOST_VALUES and isinstance(distribution, IntDistribution | FloatDistribution):
        raise UsageError(
            f"--sampler brute-force cannot try every value of '{name}', from {distribution.low} to "
            f"{distribution.high}. Give it a step or a list of choices, or use another sampler."
        )
    return [value_at(distribution, index) for index in range(int(count))]


SAMPLER = SamplerKind(lambda seed, _: BruteForceSampler(seed), is_exhausted, one_at_a_time=True)
