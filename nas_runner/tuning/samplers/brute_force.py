"""Try every combination of a define-by-run space once.

Optuna's own sampler of this name raises for good once a trial has died between two suggestions,
and can tell that it is exhausted only inside `Study.optimize`.
"""

import random
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from nas_runner.errors import UsageError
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
        on_this_path = [t for t in others if trial.params.items() <= t.params.items()]
        values = _values(param_name, param_distribution)
        random.Random(derive_seed(self._seed, trial.number, param_name)).shuffle(values)
        untried = (v for v in values if _has_untried(_with(on_this_path, param_name, v), {*trial.params, param_name}))
        return next(untried, values[0])


def is_exhausted(trials: Sequence[FrozenTrial]) -> bool:
    return not _has_untried(trials, set())


def _has_untried(trials: Sequence[FrozenTrial], settled: set[str]) -> bool:
    """Say whether any combination is left, given the trials that agree on the `settled` parameters."""
    if not trials:
        return True
    following = (
        (name, values) for t in reversed(trials) for name, values in t.distributions.items() if name not in settled
    )
    name, distribution = next(following, (None, None))
    if name is None or distribution is None:
        return False
    return any(_has_untried(_with(trials, name, value), settled | {name}) for value in _values(name, distribution))


def _with(trials: Sequence[FrozenTrial], name: str, value: object) -> list[FrozenTrial]:
    return [trial for trial in trials if name in trial.params and trial.params[name] == value]


def _values(name: str, distribution: BaseDistribution) -> list[object]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    if low == high:
        return [low]
    if step is None or (high - low) / step > _MOST_VALUES:
        raise UsageError(
            f"--sampler brute-force cannot try every value of '{name}', from {low} to {high}. "
            "Give it a step or a list of choices, or use another sampler."
        )
    return [round(low + index * step, 15) for index in range(round((high - low) / step) + 1)]


SAMPLER = SamplerKind(lambda seed, _: BruteForceSampler(seed), is_exhausted, one_at_a_time=True)
