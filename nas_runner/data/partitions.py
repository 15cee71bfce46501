"""Share rows out between training and validation, so that nothing leaks from one to the other."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions

SMALL_ROWS = 2000  # up to here, further splits are kept for `retrain`
_SPARE_SPLITS, _FEWEST_OF_A_CLASS = 3, 10
_FOLDS, _FEWEST_ROWS_FOLDED, _MOST_ROWS_FOLDED = 5, 20, 7000
_SHARE_OF_LARGE_DATA, _MOST_ROWS_HELD_OUT = 0.1, 20_000
_WINDOWS, _LEAST_SHARE = 2000, 0.05  # held out of many series, whose latest rows are dear
Spans = tuple[Array, Array]  # for each sample, the times of the first and the last row that no other side may have


class Partition(NamedTuple):
    train: Array
    validation: Array


def with_chosen_split(options: DataOptions, rows: int, groups: Array | None) -> DataOptions:
    """Give small data folds, so that an ensemble is chosen on all its rows. Large data can spare fewer rows."""
    if options.forecasts_by_series and options.how_to_split == "time":
        return replace(options, validation_split=min(options.validation_split, max(_LEAST_SHARE, _WINDOWS / rows)))
    enough_groups = groups is None or len(np.unique(groups)) >= _FOLDS
    if _FEWEST_ROWS_FOLDED <= rows <= _MOST_ROWS_FOLDED and enough_groups and options.how_to_split != "time":
        return replace(options, folds=_FOLDS)
    if rows <= _MOST_ROWS_FOLDED or groups is not None:
        return options
    return replace(options, validation_split=min(_SHARE_OF_LARGE_DATA, _MOST_ROWS_HELD_OUT / rows))


def partitions(
    rows: Array, strata: Array | None, groups: Array | None, options: DataOptions, spans: Spans | None = None
) -> list[Partition]:
    """Make the study's own split, then its other folds or spare splits.

    `strata`, `groups` and `spans` go with `rows`.
    """
    how, share = options.how_to_split, 1 / options.folds if options.folds else options.validation_split
    if how == "time":
        runs = [rows] if groups is None or not options.window else [rows[groups == name] for name in np.unique(groups)]
        found = _in_time(runs, options) if spans is None else _at_borders(rows, spans, options)
    else:
        if how == "group":
            assert groups is not None
            position = _group_positions(groups, options)
        else:
            position = _positions(len(rows), strata, options.seed, keep_one=not options.folds)
        count = options.folds or (min(1 + _SPARE_SPLITS, int(1 / share)) if len(rows) <= SMALL_ROWS else 1)
        held = [(index * share <= position) & (position < (index + 1) * share) for index in range(count)]
        found = [Partition(rows[~chosen], rows[chosen]) for chosen in held]
    whole = [part for part in found if len(part.train) and len(part.validation)]
    if len(whole) < (options.folds or 1) or whole[0] is not found[0]:
        what = f"{options.folds} folds" if options.folds else "any to be held out for validation"
        cure = "Give more data" + ", or a shorter --window" * options.is_log + " or --forecast" * bool(options.forecast)
        raise UsageError(f"{len(rows)} samples are too few for {what}. {cure}.")
    return whole


def lacks_a_class(strata: Array, part: Partition) -> bool:
    """Whether a side has no row of a class that is not rare. `strata` has each row's class."""
    classes, counts = np.unique(strata, return_counts=True)
    return not all(np.isin(classes[counts >= _FEWEST_OF_A_CLASS], strata[side]).all() for side in part)


def latest_of_each_class(strata: Array, options: DataOptions) -> list[Partition]:
    """Split each class in time by itself, as where one class was recorded after the other."""
    runs = [np.flatnonzero(strata == name) for name in np.unique(strata)]
    lone = np.concatenate([run[: int(len(run) == 1)] for run in runs])  # these always train
    return [
        Partition(np.union1d(part.train, lone), np.setdiff1d(part.validation, lone)) for part in _in_time(runs, options)
    ]


def _positions(count: int, strata: Array | None, seed: int, *, keep_one: bool) -> Array:
    """Give each row a place from 0 to 1, in an order in which every stretch has each class in proportion.

    scikit-learn's splitters refuse a class with one row, and more classes than validation rows.
    """
    order = np.random.default_rng(seed).permutation(count)
    strata = np.zeros(count, dtype=int) if strata is None else strata
    within = np.empty(count)
    for stratum in np.unique(strata):
        members = order[strata[order] == stratum]
        within[members] = (np.arange(len(members)) + 0.5) / len(members)
        if keep_one or len(members) == 1:
            within[members[-1]] = np.inf  # it always trains
    position = np.empty(count)
    position[order[np.argsort(within[order], kind="stable")]] = (np.arange(count) + 0.001) / count
    return np.where(np.isfinite(within), position, np.inf)


def _group_positions(groups: Array, options: DataOptions) -> Array:
    names, index = np.unique(groups, return_inverse=True)
    if len(names) < (options.folds or 2):
        raise UsageError(
            f"--group {', '.join(options.groups)} has {len(names)} groups, but {options.folds or 2} are needed."
        )
    return np.asarray((np.random.default_rng(options.seed).permutation(len(names))[index] + 0.001) / len(names))


def _in_time(runs: list[Array], options: DataOptions) -> list[Partition]:
    """Validate on the latest rows, and in other folds on earlier ones. Up to format 2, windows were split here too."""
    gap = (options.window or 1) - 1 + (options.horizon or 0)
    share = 1 / (options.folds + 1) if options.folds else options.validation_split

    def fold(run: Array, index: int) -> tuple[Array, Array]:
        size = max(1, int(len(run) * share))
        held = run[max(0, len(run) - (index + 1) * size) : max(0, len(run) - index * size)]
        return run[run < (held[0] - gap if len(held) else 0)], held

    folds = (zip(*(fold(run, index) for run in runs), strict=True) for index in range(options.folds or 1))
    return [Partition(*map(np.concatenate, sides)) for sides in folds]


def _at_borders(ends: Array, spans: Spans, options: DataOptions) -> list[Partition]:
    """Cut all the series at the same moment, and leave out the windows whose span crosses it."""
    first, last = spans
    share = 1 / (options.folds + 1) if options.folds else options.validation_split
    borders = [np.inf, *np.quantile(first, 1 - share * np.arange(1, (options.folds or 1) + 1), method="higher")]
    return [
        Partition(ends[last < border], ends[(first >= border) & (first < end)]) for end, border in pairwise(borders)
    ]
