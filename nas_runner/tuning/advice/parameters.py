"""Advice on a space: which parameters matter, which ranges are too narrow, and which choices are of no use."""

import math
import statistics
from collections.abc import Iterator, Sequence

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas_runner.api.results import Advice
from nas_runner.tuning.advice.effects import Effect, Tried, effects_in, space_of
from nas_runner.tuning.samplers.ranges import share_of
from nas_runner.tuning.samplers.wrapper import Space
from nas_runner.utils.words import first_few

_FEWEST_TRIALS, _BEST = 15, 5
_CHANCE = 0.005  # below which an effect counts as real
_SMALL_SHARE = 0.04
_NEAR_AN_EDGE, _AT_AN_EDGE = 0.25, 0.12  # of a range: for all of the best trials, and for their median
_FEWEST_OF_A_CHOICE, _MOST_NAMED = 4, 6


def advice_on_parameters(trials: Sequence[Tried]) -> list[Advice]:
    ranked, space = sorted(trials, key=lambda trial: trial.standing), space_of(trials)
    effects = effects_in(trials) if len(trials) >= _FEWEST_TRIALS else {}
    real = [name for name, effect in effects.items() if effect.p_value < _CHANCE]
    found = [*_what_matters(real, effects, ranked, space)]
    for name, distribution in space.items():
        own = [trial for trial in ranked if name in trial.draws]
        if name in real:
            found += _edge(name, distribution, own)
        if isinstance(distribution, CategoricalDistribution):
            found += _useless_choices(name, distribution, own, matters=name in real)
    return found


def _what_matters(real: list[str], effects: dict[str, Effect], ranked: list[Tried], space: Space) -> Iterator[Advice]:
    if real:
        text = f"What matters, the most first: {first_few(real, _MOST_NAMED)}."
        yield Advice(kind="matters", names=real, text=text, next_step="Keep searching these.")
    idle = [name for name, effect in effects.items() if name not in real and effect.most_share < _SMALL_SHARE]
    # One that only a branch has could matter much there, and still explain little of the whole.
    idle = [name for name in idle if all(name in trial.draws for trial in ranked)]
    idle = [name for name in idle if not space[name].single()]  # or it is held at one value already
    if idle:
        value = ranked[0].draws[idle[0]].value
        yield Advice(
            kind="no-effect",
            names=idle,
            text=f"What has made little difference: {first_few(idle, _MOST_NAMED)}.",
            next_step=f"To spend the trials on the rest, resume with --fix {idle[0]}={_short(value)}.",
        )


def _edge(name: str, distribution: BaseDistribution, ranked: list[Tried]) -> Iterator[Advice]:
    values = [trial.draws[name].value for trial in ranked[:_BEST] if not trial.has_failed]
    ends = _ends_of(distribution)
    if not ends or len(ranked) < _FEWEST_TRIALS or len(values) < _BEST or not all(map(_is_number, values)):
        return
    for end, side, verb in zip(ends, ("lower", "upper"), ("Lower", "Raise"), strict=True):
        if isinstance(distribution, CategoricalDistribution):
            gaps = [float(value != end) for value in values]
        else:
            gaps = [abs(share_of(distribution, value) - share_of(distribution, end)) for value in values]
        is_crowded = max(gaps) < _NEAR_AN_EDGE and statistics.median(gaps) < _AT_AN_EDGE
        # Values beyond it have been tried already, before the range was narrowed.
        tried = [value for trial in ranked if _is_number(value := trial.draws[name].value)]
        is_outermost = end <= min(tried) if side == "lower" else end >= max(tried)
        if is_crowded and is_outermost and not _is_natural(end, side, distribution):
            span = " to ".join(dict.fromkeys(map(_short, (min(values), max(values)))))
            text = f"The {_BEST} best trials have {name} {span}, at the {side} end of its range, which is {end:g}."
            yield Advice(kind="edge", names=[name], text=text, next_step=f"{verb} that end in the space, and resume.")


def _ends_of(distribution: BaseDistribution) -> tuple[float, float] | None:
    if isinstance(distribution, IntDistribution | FloatDistribution):
        return None if distribution.single() else (distribution.low, distribution.high)
    assert isinstance(distribution, CategoricalDistribution)
    sizes = [choice for choice in distribution.choices if isinstance(choice, int | float) and _is_number(choice)]
    return (min(sizes), max(sizes)) if len(sizes) == len(distribution.choices) > 2 else None


def _is_natural(end: float, side: str, distribution: BaseDistribution) -> bool:
    """Say whether nothing lies beyond this end, as with no dropout, one layer, or a share of 1."""
    if side == "lower":
        return end == 0 or (end == 1 and isinstance(end, int))
    return end == 1 and not getattr(distribution, "log", False)


def _useless_choices(
    name: str, distribution: CategoricalDistribution, ranked: list[Tried], *, matters: bool
) -> Iterator[Advice]:
    count, failures = len(ranked), sum(trial.has_failed for trial in ranked)
    for choice in distribution.choices if len(distribution.choices) > 1 else ():
        places = [place for place, trial in enumerate(ranked) if trial.draws[name].value == choice]
        own, next_step = len(places), "Take that choice out of the space, and resume."
        if not _FEWEST_OF_A_CHOICE <= own < count:
            continue
        if all(ranked[place].has_failed for place in places):
            if _by_chance(own, failures, count) < 2 * _CHANCE:
                text = f"All {own} trials with {name}={choice} failed."
                yield Advice(kind="fails", names=[name], text=text, next_step=f"Mend its fault, or t{next_step[1:]}")
        elif matters and places[0] >= count / 2 and _by_chance(own, count - places[0], count) < 4 * _CHANCE:
            text = f"All {own} trials with {name}={choice} are in the worse half."
            yield Advice(kind="loses", names=[name], text=text, next_step=next_step)


def _by_chance(drawn: int, marked: int, count: int) -> float:
    """Give the chance that so many trials, drawn from `count`, are all among the marked ones."""
    return math.comb(marked, drawn) / math.comb(count, drawn)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
