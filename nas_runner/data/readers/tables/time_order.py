"""What the order and the spacing of a column's dates tell: how to read them, and whether the table is a log."""

from typing import TypeVar

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.table import folded

T = TypeVar("T")
_TIME_NAMES = {"time", "timestamp", "date", "datetime", "month", "yearmonth", "yyyymm", "period", "epoch", "ts"}
_MOSTLY = 0.8  # of the steps. Several series, one below the other, each go back once
_FEWEST_STEPS, _FEWEST_ROWS = 10, 20


def is_named_as_time(name: str) -> bool:
    return bool(_TIME_NAMES.intersection(folded(name).split()))


def is_in_order(times: Array, *, may_turn_back: bool) -> bool:
    """Whether the rows run forward or backward in time, beyond chance."""
    steps = _steps(times)
    if len(times) < _FEWEST_ROWS or len(steps) < 3:
        return False
    return _share_in_order(steps) >= (_MOSTLY if may_turn_back and len(steps) >= 3 * _FEWEST_STEPS else 1)


def is_evenly_spaced(times: Array) -> bool:
    steps = _steps(np.unique(times))
    return len(steps) > 2 and _share_even(steps) > _MOSTLY


def most_regular(readings: dict[T, Array]) -> T | None:
    """Choose the reading of a column that is regular, and more so than each other one. None if there is none."""
    unread = min(np.isnan(days).sum() for days in readings.values())
    steps = {name: _steps(days) for name, days in readings.items() if np.isnan(days).sum() == unread}
    if min(map(len, steps.values())) < 3:
        return None
    shares = {name: np.array([_share_in_order(own), _share_even(own)]) for name, own in steps.items()}
    for name, own in shares.items():
        is_regular = own[1] >= _MOSTLY or (own[0] == 1 and len(steps[name]) >= _FEWEST_STEPS)
        if is_regular and all(
            other is own or ((own >= other).all() and (own > other).any()) for other in shares.values()
        ):
            return name
    return None


def _steps(times: Array) -> Array:
    steps = np.diff(times[~np.isnan(times)])
    return np.asarray(steps[steps != 0])


def _share_in_order(steps: Array) -> float:
    return float(max((steps > 0).mean(), (steps < 0).mean()))


def _share_even(steps: Array) -> float:
    return float(np.isclose(steps, np.median(steps), rtol=0.15, atol=0).mean())
