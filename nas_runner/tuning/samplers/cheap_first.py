"""Under a time limit, begin with cheap models, and move to costly ones as they prove better.

The idea is that of CFO (Wu, Wang and Huang, 2021). A space does not say which parameters cost time, so whole numbers
are first taken to be sizes, and the trials' own times then correct that.
"""

import math

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from nas_runner.tuning.samplers.ranges import are_alike, share_of, value_at
from nas_runner.tuning.samplers.wrapper import Params, Space, Wrapper
from nas_runner.tuning.time_budget import TimeBudget
from nas_runner.utils.seeds import derive_seed

_CHEAP_SHARE = 0.4  # of a size's range, from which the first trials draw
_STEP = 0.25  # of a parameter's range
_GOOD = 2  # trials, near which a parameter is drawn
_SHARES_OF_THE_WAY = (1.0, 0.8, 0.6, 0.4, 0.2, 0.0)
_TRUST_IN_GUESS = 0.3  # as much as this many trials


class CheapFirst(Wrapper):
    def __init__(self, inner: BaseSampler, seed: int, budget: TimeBudget) -> None:
        super().__init__(inner, seed)
        self._budget = budget

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        if (
            self._budget.costs()
            and self._budget.is_tight()
            and (good := _good_with(study, param_name, param_distribution))
        ):
            # Each branch, such as a family, has too few trials for the sampler to learn from.
            near = good[int(self._random(trial.number, "near").random() * len(good))]
            return _drawn(param_distribution, self._random(trial.number, param_name), near.params, param_name)
        if not _is_size(param_distribution) or self._budget.costs() or _has_results(study):
            return super().sample_independent(study, trial, param_name, param_distribution)
        share = _CHEAP_SHARE * self._random(trial.number, param_name).random()
        return value_at(param_distribution, share if _guessed_power(param_name) > 0 else 1 - share)

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> Params:
        params, costs = super().sample_relative(study, trial, search_space), self._budget.costs()
        known = [t for t in study.get_trials(False) if t.number in costs and _lies_in(t, search_space)]
        scored = [t for t in known if t.state is optuna.trial.TrialState.COMPLETE]
        if not search_space or not scored:
            return params
        sign = -1 if study.directions[0] is StudyDirection.MAXIMIZE else 1
        best, draw = min(scored, key=lambda t: sign * t.values[0]), self._random(trial.number)
        if not params:  # the sampler is still drawing at random
            step_from = best.params if self._budget.is_tight() else None
            params = {name: _drawn(each, draw, step_from, name) for name, each in search_space.items()}
        allowed = self._budget.allowance(costs[best.number])
        fallback = best if costs[best.number] <= allowed else min(known, key=lambda t: costs[t.number])
        model = _CostModel(search_space, known, costs)
        for share in _SHARES_OF_THE_WAY:
            nearer = {n: _between(search_space[n], fallback.params[n], value, share) for n, value in params.items()}
            if model.seconds(nearer) <= allowed:
                break
        return nearer

    def _random(self, *labels: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._seed, "cheap first", *labels))


class _CostModel:
    """A power law in each size, and a factor for each choice, fitted by ridge regression around a guess."""

    def __init__(self, space: Space, trials: list[FrozenTrial], costs: dict[int, float]) -> None:
        self._space = space
        x = np.array([[value for value, _ in self._terms(trial.params)] for trial in trials])
        y = np.log([costs[trial.number] for trial in trials])
        guess = np.array([power for _, power in self._terms(trials[0].params)])
        self._middle, self._level = x.mean(axis=0), y.mean()
        x, y = x - self._middle, y - self._level
        self._powers = guess + np.linalg.solve(x.T @ x + _TRUST_IN_GUESS * np.eye(len(guess)), x.T @ (y - x @ guess))

    def seconds(self, params: Params) -> float:
        terms = np.array([value for value, _ in self._terms(params)])
        return math.exp(min(50.0, self._level + (terms - self._middle) @ self._powers))

    def _terms(self, params: Params) -> list[tuple[float, float]]:
        terms = []
        for name, distribution in self._space.items():
            value = params[name]
            if _is_size(distribution) and isinstance(value, int):
                terms.append((math.log(max(value, 0.5)), _guessed_power(name)))
            elif isinstance(distribution, CategoricalDistribution):
                terms += [(float(value == choice), 0.0) for choice in distribution.choices]
        return terms


def _good_with(study: optuna.Study, name: str, distribution: BaseDistribution) -> list[FrozenTrial]:
    """List the best trials that have this parameter."""
    sign = -1 if study.directions[0] is StudyDirection.MAXIMIZE else 1
    complete = study.get_trials(False, [optuna.trial.TrialState.COMPLETE])
    alike = (t for t in complete if name in t.params and are_alike(t.distributions[name], distribution))
    return sorted(alike, key=lambda t: sign * t.values[0])[:_GOOD]


def _has_results(study: optuna.Study) -> bool:
    """Tell a study whose trials time no epochs, or all fail, from one that has just begun."""
    return any(trial.state.is_finished() for trial in study.get_trials(False))


def _lies_in(trial: FrozenTrial, space: Space) -> bool:
    return all(trial.distributions.get(name) == each for name, each in space.items())


def _guessed_power(name: str) -> float:
    return -0.5 if "batch" in name.lower() else 1.0


def _is_size(distribution: BaseDistribution) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return all(type(choice) is int for choice in distribution.choices)
    return isinstance(distribution, IntDistribution)


def _drawn(distribution: BaseDistribution, draw: np.random.Generator, near: Params | None, name: str) -> object:
    if isinstance(distribution, CategoricalDistribution) and not _is_size(distribution):
        stays = near is not None and draw.random() > _STEP
        return near[name] if near and stays else distribution.choices[draw.integers(len(distribution.choices))]
    if near is None:
        return value_at(distribution, draw.random())
    share = abs(draw.normal(share_of(distribution, near[name]), _STEP))  # reflected at both ends
    return value_at(distribution, max(0.0, min(share, 2 - share)))


def _between(distribution: BaseDistribution, start: object, end: object, share: float) -> object:
    """Go a share of the way in whatever may cost time. A fraction, such as a learning rate, does not."""
    if share == 1 or isinstance(distribution, FloatDistribution):
        return end
    if not _is_size(distribution):
        return end if share > 0.5 else start
    first, last = share_of(distribution, start), share_of(distribution, end)
    return value_at(distribution, first + share * (last - first))
