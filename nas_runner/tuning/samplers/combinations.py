"""Find the combinations of a define-by-run space that no trial has, as far as the trials reveal the space."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from nas_runner.tuning.samplers.wrapper import Params, Space


def count_values(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    if distribution.low == distribution.high:
        return 1
    return round((distribution.high - distribution.low) / distribution.step) + 1 if distribution.step else math.inf


def value_at(distribution: BaseDistribution, index: int) -> object:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[index]
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    return min(distribution.high, round(distribution.low + index * (distribution.step or 0), 15))


def count_untried(trials: Sequence[FrozenTrial], chosen: Params, enough: int = 1) -> int:
    """Count, up to `enough`, the untried combinations that begin with `chosen`. An unseen branch counts as one."""
    return sum(1 for _ in islice(untried(trials, chosen), enough))


def untried(trials: Sequence[FrozenTrial], chosen: Params) -> Iterator[tuple[Params, Space]]:
    """Give each way to go on from `chosen` that no trial took, with the distributions of its further parameters."""
    alike = [t for t in trials if all(_same(t.params.get(name, math.nan), value) for name, value in chosen.items())]
    return _untried(alike, chosen, {})


def _untried(trials: Sequence[FrozenTrial], chosen: Params, space: Space) -> Iterator[tuple[Params, Space]]:
    if not trials:
        yield chosen, space
    following = (pair for t in reversed(trials) for pair in t.distributions.items() if pair[0] not in chosen)
    name, distribution = next(following, (None, None))
    if name is None or distribution is None:
        return
    size, branches, space = count_values(distribution), defaultdict(list), space | {name: distribution}
    if size == math.inf:
        yield from repeat((chosen, space))
    for trial in trials:
        if name in trial.params and (index := _index(distribution, trial.params[name])) is not None:
            branches[index].append(trial)
    unseen = (index for index in range(int(size)) if index not in branches)
    for index in chain(unseen, branches):
        yield from _untried(branches.get(index, []), chosen | {name: value_at(distribution, index)}, space)


def _index(distribution: BaseDistribution, value: object) -> int | None:
    """Give a value's place, or None for one that was enqueued from outside the range."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices.index(value) if value in distribution.choices else None
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    if not isinstance(value, int | float):
        return None
    index = round((value - distribution.low) / (distribution.step or 1))
    return index if 0 <= index < count_values(distribution) and _same(value_at(distribution, index), value) else None


def _same(first: object, second: object) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-15)  # as 0.1 * 3 is to 0.3
    return first == second
