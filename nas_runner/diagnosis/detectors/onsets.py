"""Find where a series of times rises above its earlier level: steps, ramps and passing stalls.

The series is cut into levels by optimal partitioning (Jackson et al., 2005, "An algorithm for optimal
partitioning of data on an interval"). That only proposes: a rise counts if it is sizeable, sustained
and clear of the earlier spread.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from nas_runner.data.nested import Array

_RAISED = 1.1
_SLIGHT = 1.4
_MOST_POINTS = 600  # partitioning is quadratic, so a longer series is cut at the edges of buckets first
_LEAST_NOISE = 0.01
_MANY_POINTS = 200


@dataclass(frozen=True)
class Spell:
    start: int
    stop: int  # exclusive
    before: float
    during: float  # for a ramp, the level at its end
    lasting: bool
    ramp: bool
    excess: float  # the sum of the values above the earlier level

    @property
    def ratio(self) -> float:
        return self.during / self.before

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def shape(self) -> str:
        return "ramp" if self.ramp else "step" if self.lasting else "stall"


Rule = Callable[[Spell], bool]


def at_least(ratio: float) -> Rule:
    """Make a rule for a rise's size and length. One twice as large in logarithm needs one point fewer on each side."""

    def rule(spell: Spell) -> bool:
        if spell.ratio >= ratio**2:
            return spell.length >= 2
        return spell.ratio >= ratio and spell.length >= 3 and spell.start >= 2

    return rule


def find_spells(series: ArrayLike, counts: Rule, resolution: float = 0.0) -> list[Spell]:
    """Find the raised stretches, passing over missing values. `resolution` is the step to which they were rounded."""
    given = np.asarray(series, dtype=float)
    places = np.flatnonzero(np.isfinite(given) & (given + resolution > 0))
    values = np.maximum(given[places], resolution / 2)
    if len(values) < 3 or values.max() < _RAISED * values.min():
        return []
    found: list[Spell] = []
    for spell, normal in _raised_stretches(values, resolution, found):
        # With hundreds of points on each side, the levels are sure even if spikes make the spreads overlap.
        usual = 0.75 if min(spell.length, normal.sum()) >= _MANY_POINTS else 0.9
        clear = np.quantile(values[spell.start : spell.stop], 0.25) > np.quantile(values[normal], usual, method="lower")
        if clear and spell.during - spell.before > 1.5 * resolution and counts(spell):
            near = found and spell.start - found[-1].stop < max(found[-1].length, spell.length) / 3
            found.append(_describe(values, found.pop().start, spell.stop, spell.before) if near else spell)
    return [
        Spell(int(places[s.start]), int(places[s.stop - 1]) + 1, s.before, s.during, s.lasting, s.ramp, s.excess)
        for s in found
    ]


def _raised_stretches(values: Array, resolution: float, found: list[Spell]) -> Iterator[tuple[Spell, Array]]:
    """Yield each run of raised levels, with a mask of the normal points before it. `found` are not normal."""
    levels = [(a, b, float(np.median(values[a:b]))) for a, b in pairwise(_cuts(values, resolution))]
    index = 1
    while index < len(levels):
        normal = np.arange(len(values)) < levels[index][0]
        for spell in found:
            normal[spell.start : spell.stop] = False
        before = float(np.median(values[normal]))
        end = next((i for i in range(index, len(levels)) if levels[i][2] < _RAISED * before), len(levels))
        if end > index:
            rises = [math.log(level / before) for _, _, level in levels[index:end]]
            # Ignore a slight rise that lies right before or after a far larger one.
            slight = min(max(rises) / 4, math.log(_SLIGHT))
            first = index + next((i for i, (a, b) in enumerate(pairwise(rises)) if a >= b / 4), len(rises) - 1)
            last = end - next(i for i, rise in enumerate(rises[::-1]) if rise >= slight)
            for begin in range(first, last):
                taken = list(found)
                yield _describe(values, levels[begin][0], levels[last - 1][1], before), normal
                if found != taken:
                    break
        index = end + 1


def _describe(values: Array, start: int, stop: int, before: float) -> Spell:
    part = values[start:stop]
    thirds = [float(np.median(third)) for third in np.array_split(part, 3)] if len(part) >= 3 else [1.0] * 3
    ramp = stop == len(values) and all(later >= 1.08 * earlier for earlier, later in pairwise(thirds))
    during = thirds[-1] if ramp else float(np.median(part))
    return Spell(start, stop, before, during, stop == len(values), ramp, float((part - before).sum()))


def _cuts(values: Array, resolution: float) -> list[int]:
    logs = np.log(values)
    width = math.ceil(len(logs) / _MOST_POINTS)
    points = logs if width == 1 else np.array([np.median(logs[i : i + width]) for i in range(0, len(logs), width)])
    noise = max(np.median(np.abs(np.diff(points))), resolution / np.median(values) / 3 / width, _LEAST_NOISE)
    cuts = _partition(_without_spikes(points), penalty=2 * noise**2 * math.log(len(points)))
    if width == 1:
        return cuts
    return sorted({0, *(_sharpened(logs, cut * width, width) for cut in cuts[1:-1]), len(logs)})


def _without_spikes(points: Array) -> Array:
    padded = np.concatenate([points[:1], points, points[-2:-1]])  # a lone last point is a spike too
    return np.asarray(np.median(sliding_window_view(padded, 3), axis=1))


def _partition(points: Array, penalty: float) -> list[int]:
    sums = np.concatenate([[0], np.cumsum(points - points.mean())])
    cost, previous = np.zeros(len(sums)), np.zeros(len(sums), dtype=int)
    for stop in range(1, len(sums)):
        options = cost[:stop] - (sums[stop] - sums[:stop]) ** 2 / np.arange(stop, 0, -1)
        previous[stop] = options.argmin()
        cost[stop] = options[previous[stop]] + penalty
    cuts = [len(points)]
    while cuts[-1]:
        cuts.append(int(previous[cuts[-1]]))
    return cuts[::-1]


def _sharpened(logs: Array, cut: int, width: int) -> int:
    """Find the best single cut within a bucket of this one."""
    start = cut - width
    near = logs[start : cut + width]
    left = np.arange(1, len(near))
    return start + 1 + int((np.cumsum(near - near.mean())[:-1] ** 2 / (left * (len(near) - left))).argmax())
