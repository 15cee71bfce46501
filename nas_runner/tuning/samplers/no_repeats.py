"""Keep a sampler from suggesting a configuration that another trial has."""

import copy
import math
import random
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from nas_runner.tuning.samplers.combinations import count_untried, count_values, value_at
from nas_runner.tuning.samplers.wrapper import Params, Space, Wrapper, is_enqueued
from nas_runner.utils.seeds import derive_seed

_TRIES_FOR_EACH_DISTANCE = 30


class NoRepeats(Wrapper):
    """A repeat is drawn again in as few of its parameters as will do, so that it stays near the sampler's choice."""

    def __init__(self, inner: BaseSampler, seed: int) -> None:
        super().__init__(inner, seed)
        self._promised: dict[int, tuple[Params, Space]] = {}  # to running trials, which may not have asked for it all

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> Params:
        params = super().sample_relative(study, trial, search_space)
        space = {name: search_space[name] for name in params}
        if params and _is_finite(space) and not is_enqueued(trial):
            params = self._nearest_untried(params, space, self._others(study, trial), trial.number)
        self._promised[trial.number] = (params, space)
        return params

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        value = super().sample_independent(study, trial, param_name, param_distribution)
        own = self._with_promise(trial)
        if is_enqueued(trial) or not _is_finite(own.distributions | {param_name: param_distribution}):
            return value
        others = self._others(study, trial)
        if count_untried(others, own.params | {param_name: value}):
            return value
        count, draw = int(count_values(param_distribution)), self._random(trial.number, param_name)
        values = (value_at(param_distribution, at) for at in draw.sample(range(count), min(count, len(others) + 1)))
        return next((other for other in values if count_untried(others, own.params | {param_name: other})), value)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._promised.pop(trial.number, None)
        super().after_trial(study, trial, state, values)

    def _nearest_untried(self, params: Params, space: Space, others: list[FrozenTrial], number: int) -> Params:
        """Give no parameters if chance finds none: each is then drawn by itself, from those that are left."""
        if count_untried(others, params):
            return params
        draw = self._random(number)
        for distance in range(1, len(params) + 1):
            for _ in range(_TRIES_FOR_EACH_DISTANCE):
                names = draw.sample(sorted(params), distance)
                changes = {n: value_at(space[n], draw.randrange(int(count_values(space[n])))) for n in names}
                if count_untried(others, params | changes):
                    return params | changes
        return {}

    def _others(self, study: optuna.Study, trial: FrozenTrial) -> list[FrozenTrial]:
        return [self._with_promise(other) for other in study.get_trials(False) if other.number != trial.number]

    def _with_promise(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number not in self._promised:
            return trial
        (params, space), shown = self._promised[trial.number], copy.copy(trial)
        shown.params, shown.distributions = params | trial.params, space | trial.distributions
        return shown

    def _random(self, *labels: int | str) -> random.Random:
        return random.Random(derive_seed(self._seed, "no repeats", *labels))


def is_used_up(trials: Sequence[FrozenTrial]) -> bool:
    """Say whether the running trials take all that is left. A space with no choice in it is repeated as asked."""
    finished = [trial for trial in trials if trial.state.is_finished() and trial.params]
    if not finished or not all(_is_finite(trial.distributions) for trial in finished):
        return False
    if all(distribution.single() for trial in finished for distribution in trial.distributions.values()):
        return False
    running = sum(not trial.state.is_finished() for trial in trials)
    return count_untried(finished, {}, running + 1) <= running


def _is_finite(space: Space) -> bool:
    return all(count_values(distribution) < math.inf for distribution in space.values())
