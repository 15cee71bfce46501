"""Keep a sampler from suggesting a configuration that another trial has."""

import contextlib
import copy
import math
import random
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from nas_runner.tuning.samplers.combinations import count_untried, count_values, untried, value_at
from nas_runner.tuning.samplers.wrapper import Params, Space, Wrapper, is_enqueued
from nas_runner.utils.seeds import derive_seed

_TRIES_FOR_EACH_DISTANCE = 30


class NoRepeats(Wrapper):
    """A repeat is drawn again in as few of its parameters as will do, so that it stays near the sampler's choice."""

    def __init__(self, inner: BaseSampler, seed: int) -> None:
        super().__init__(inner, seed)
        # Running trials draw one parameter at a time. Track what each has drawn, and reserve a combination for it.
        self._told: dict[int, tuple[Params, Space]] = {}
        self._kept: dict[int, tuple[Params, Space]] = {}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> Params:
        params = super().sample_relative(study, trial, search_space)
        space = {name: search_space[name] for name in params}
        if params and _is_finite(space) and not is_enqueued(trial):
            others = self._others(study, trial)
            params = self._nearest_untried(params, space, others, trial.number)
            space = {name: space[name] for name in params}
            self._keep(trial.number, params, space, others)
        self._told[trial.number] = (params, space)
        return params

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        value = super().sample_independent(study, trial, param_name, param_distribution)
        params, space = self._told.get(trial.number, ({}, {}))
        params, space = params | trial.params, space | trial.distributions | {param_name: param_distribution}
        if is_enqueued(trial) or not _is_finite(space):
            return value
        others = self._others(study, trial)
        count, draw = int(count_values(param_distribution)), self._random(trial.number, param_name)
        places = draw.sample(range(count), min(count, len(others) + 1))
        values = [value, *(value_at(param_distribution, place) for place in places)]
        # A running trial that is alone on a branch seems to fill it, though its later parameters may leave room.
        for taken in (others, [other for other in others if other.state.is_finished()]):
            with contextlib.suppress(StopIteration):
                value = next(v for v in values if count_untried(taken, params | {param_name: v}))
                break
        self._keep(trial.number, params | {param_name: value}, space, others)
        return value

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._told.pop(trial.number, None)
        self._kept.pop(trial.number, None)
        super().after_trial(study, trial, state, values)

    def _keep(self, number: int, params: Params, space: Space, others: list[FrozenTrial]) -> None:
        params, further = next(untried(others, params), (params, {}))
        self._kept[number] = (params, space | further)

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
        return [self._as_kept(other) for other in study.get_trials(False) if other.number != trial.number]

    def _as_kept(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number not in self._kept:
            return trial
        (params, space), shown = self._kept[trial.number], copy.copy(trial)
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
