"""Mutate the best trials, and let a cheap model of all the results choose among the children."""

import math
import random
import secrets
from collections.abc import Sequence
from numbers import Integral
from typing import cast

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nas_runner.data.nested import Array
from nas_runner.errors import require_type
from nas_runner.jobs.protocol import SAME_AS
from nas_runner.tuning.samplers.branches import Branches
from nas_runner.tuning.samplers.kind import SamplerKind
from nas_runner.tuning.samplers.no_repeats import is_used_up
from nas_runner.tuning.samplers.ranges import nearest_allowed, ranks, share_of, value_at
from nas_runner.tuning.samplers.surrogate import acquisition
from nas_runner.tuning.samplers.wrapper import Params, Space
from nas_runner.utils.seeds import derive_seed

_RANDOM_TRIALS = 5
_PARENTS, _CHILDREN = 5, 120
_ANOTHER_MUTATION = 0.4  # the chance that a further parameter is mutated
_MOST_MODELLED = 150  # trials, so that a late draw is as quick as an early one


class EvolutionSampler(BaseSampler):
    """An Optuna sampler for architectures: it mutates the best trials, and tries the most promising child.

    It keeps no state, so a resumed study goes on as an unbroken one would, and any number of workers may share it.

    Args:
        seed: Makes the draws repeatable. Each also depends on the trial's number, so workers may have the same seed.
    """

    def __init__(self, seed: int | None = None) -> None:
        require_type("seed", seed, Integral | None, "a whole number")
        self._seed = secrets.randbelow(2**31) if seed is None else seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Space:
        """Give every parameter that any trial has had. A child takes those of them that its own branch asks for."""
        trials = study.get_trials(deepcopy=False)
        if sum(_has_result(each) for each in trials) < _RANDOM_TRIALS:
            return {}
        space = {name: own for each in trials for name, own in each.distributions.items()}
        return {name: space[name] for name in sorted(space) if not space[name].single()}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> Params:
        if not search_space:
            return {}
        # Choices go by their text, since one may be a list, which has no hash.
        by_text = {
            name: {repr(choice): choice for choice in own.choices}
            for name, own in search_space.items()
            if isinstance(own, CategoricalDistribution)
        }
        space = search_space | {name: CategoricalDistribution(list(own)) for name, own in by_text.items()}
        child = self._child(study, trial, space)
        return {name: by_text[name][str(value)] if name in by_text else value for name, value in child.items()}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        sampler = RandomSampler(derive_seed(self._seed, "evolution", trial.number, param_name))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def _child(self, study: optuna.Study, trial: FrozenTrial, search_space: Space) -> Params:
        draw = random.Random(derive_seed(self._seed, "evolution", trial.number))
        others = [each for each in study.get_trials(deepcopy=False) if each.number != trial.number and each.params]
        configurations = [_configuration(each, search_space) for each in others]
        merits = _merits(others, study.directions, draw)
        order = np.argsort(-merits, kind="stable")
        parents = [configurations[place] for place in order if _has_result(others[place])][:_PARENTS]
        branches = Branches([configurations[place] for place in order if others[place].state.is_finished()])
        tried, children = {frozenset(own.items()) for own in configurations}, []
        for _ in range(_CHILDREN):
            child = branches.completed(_mutated(draw.choice(parents), search_space, draw))
            if (key := frozenset(child.items())) not in tried:
                tried.add(key)
                children.append(child)
        if not children:
            return {}
        modelled = sorted({*order[: _MOST_MODELLED // 2], *range(len(others))[-_MOST_MODELLED // 2 :]})
        known = [configurations[place] for place in modelled]
        return children[int(acquisition(search_space, known, merits[modelled], children).argmax())]


def _configuration(trial: FrozenTrial, space: Space) -> Params:
    known = {name: value for name, value in trial.params.items() if name in space}
    return {name: repr(own) if isinstance(space[name], CategoricalDistribution) else own for name, own in known.items()}


def _has_result(trial: FrozenTrial) -> bool:
    return trial.state.is_finished() and bool(trial.params) and SAME_AS not in trial.user_attrs


def _merits(trials: Sequence[FrozenTrial], directions: Sequence[StudyDirection], draw: random.Random) -> Array:
    """Rate trials by their ranks, so that no outlier counts for much. Several objectives get weights by chance."""
    signs = np.array([-1 if direction is StudyDirection.MAXIMIZE else 1 for direction in directions])
    by_number = {trial.number: trial for trial in trials}
    trials = [by_number.get(trial.user_attrs.get(SAME_AS, -1), trial) for trial in trials]
    complete = [trial for trial in trials if trial.state is TrialState.COMPLETE]
    losses = np.reshape([trial.values for trial in complete], (-1, len(signs))) * signs
    places = np.column_stack([ranks(column.tolist()) for column in losses.T])
    # The worst weighted rank can lead to any part of the front, where a sum finds only its bulges.
    weighted = places * [draw.expovariate(1) for _ in signs]
    joint = dict(
        zip((trial.number for trial in complete), weighted.max(axis=1) + 0.05 * weighted.sum(axis=1), strict=True)
    )

    def standing(trial: FrozenTrial) -> tuple[float, ...]:
        if excess := sum(max(0, value) for value in trial.constraints.values()):
            return 2, excess
        if trial.number in joint:
            return 0, joint[trial.number]
        if trial.state is TrialState.PRUNED and trial.last_step is not None and len(signs) == 1:
            return 1, -trial.last_step, np.nan_to_num(signs[0] * trial.intermediate_values[trial.last_step], nan=np.inf)
        return (1 if trial.state is TrialState.PRUNED else 3), 0

    is_over = np.array([trial.state.is_finished() for trial in trials])
    shares = np.full(len(trials), 0.5)  # a running trial counts as average, so that other workers try other regions
    shares[is_over] = ranks([standing(trial) for trial in trials if trial.state.is_finished()])
    return np.asarray(-np.sqrt(shares))  # which tells the best apart more finely than the worst


def _mutated(parent: Params, space: Space, draw: random.Random) -> Params:
    child, names = dict(parent), list(parent)
    while names:
        name = names.pop(draw.randrange(len(names)))
        child[name] = _another(space[name], parent[name], draw)
        if draw.random() > _ANOTHER_MUTATION:
            break
    return child


def _another(distribution: BaseDistribution, value: object, draw: random.Random) -> object:
    if isinstance(distribution, CategoricalDistribution):
        return draw.choice([choice for choice in distribution.choices if choice != value] or [value])
    assert isinstance(distribution, IntDistribution | FloatDistribution) and isinstance(value, int | float)
    # Both small steps, which refine, and large ones, which leave a poor region.
    change = draw.gauss(0, draw.choice([0.03, 0.1, 0.4]))
    found = cast(float, value_at(distribution, min(1, max(0, share_of(distribution, value) + change))))
    if distribution.step and math.isclose(found, value):
        found = nearest_allowed(value + math.copysign(distribution.step, change), distribution)
    return int(found) if isinstance(distribution, IntDistribution) else found


SAMPLER = SamplerKind(
    lambda seed, _: EvolutionSampler(seed),
    is_used_up,
    needs_fresh_trials=False,
    is_steered=True,
    random_trials=_RANDOM_TRIALS,
)
