"""Check what was read of a training file, and say what looks wrong. Nothing is changed here."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from nas_runner.data.dataset import Column
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables import arrow_types
from nas_runner.data.readers.tables.cells import FEW_CATEGORIES
from nas_runner.data.readers.tables.table import Table
from nas_runner.options.table import DataOptions
from nas_runner.utils.words import plain_number

Typed = dict[str, tuple[Column, Array]]

FEWEST_ROWS_TO_JUDGE = 20
_MOST_OF_A_KIND = 3
_FEWEST_ROWS_COMPARED, _ROWS_COMPARED = 100, 2000
_SHARE_OF_CHANCE = 0.03
_MOSTLY_DIGITS = re.compile(r"\W{0,2}([A-Z]{1,3} )?\W?\d[\d\W]*[^\d\s]{0,8}")


def warnings_about(
    table: Table, columns: Typed, target: str, dropped: dict[str, str], options: DataOptions
) -> list[str]:
    numbers = {
        name: values
        for name, (column, values) in columns.items()
        if column.kind in ("number", "duration") and name not in dropped
    }
    warnings: list[str] = []
    for found in (
        _lone_extremes(table, numbers),
        _rounded_away(numbers),
        () if options.forecast else _giveaways(columns, target, dropped),  # no row tells its own future
        _numbers_read_as_text(table, columns, dropped),
        _codes_in_two_cases(columns, dropped),
        _formulas(table, dropped),
    ):
        warnings += islice(found, _MOST_OF_A_KIND)
    return warnings


def _lone_extremes(table: Table, numbers: dict[str, Array]) -> Iterator[str]:
    told = set()
    for name, values in numbers.items():
        known = np.sort(values[~np.isnan(values)])
        # Among a few dozen rows of many columns, some such value is to be expected.
        if len(known) < max(FEWEST_ROWS_TO_JUDGE, len(numbers) // 10):
            continue
        for extreme, low, high in ((known[-1], known[0], known[-2]), (known[0], known[1], known[-1])):
            row = int((values == extreme).argmax())
            if high > low and max(extreme - high, low - extreme) > 10 * (high - low) and row not in told:
                told.add(row)
                yield (
                    f"{table.path}, line {table.lines[row]} has {plain_number(extreme, 6)} in '{name}', "
                    f"where all other rows have {plain_number(low, 6)} to {plain_number(high, 6)}. "
                    f"If it is a total or a slip, remove it; "
                    "if it marks a gap, pass --na-value."
                )


def _rounded_away(numbers: dict[str, Array]) -> Iterator[str]:
    for name, values in numbers.items():
        known = values[~np.isnan(values)]
        low, high = (known.min(), known.max()) if known.size else (0, 0)
        if 1e-12 * abs(high) < high - low < 1e-5 * abs(high):
            yield (
                f"'{name}' varies only in its last digits, which a model's 32-bit numbers round away. "
                f"Subtract {low:.15g} from it."
            )


def _giveaways(columns: Typed, target: str, dropped: dict[str, str]) -> Iterator[str]:
    y = columns[target][1]
    if len(y) < FEWEST_ROWS_TO_JUDGE:
        return
    labelled = np.flatnonzero(y != "" if y.dtype == object else ~np.isnan(y))
    sample = np.random.default_rng(0).permutation(labelled)[:_ROWS_COMPARED]
    ranks = np.unique(y[sample], return_inverse=True)[1]
    is_quantity = y.dtype != object and ranks.max(initial=0) >= FEW_CATEGORIES
    for name, (column, values) in columns.items():
        if name == target or name in dropped or column.kind == "image":  # whose path may well name its class
            continue
        if len(sample) >= _FEWEST_ROWS_COMPARED and _gives_away(ranks[np.argsort(values[sample])], is_quantity):
            yield (
                f"'{name}' alone tells the target almost exactly. If it is made from the target, or is known only "
                f"afterwards, the scores will be too good: pass --drop {name}."
            )


def _gives_away(ranks: Array, is_quantity: bool) -> bool:
    """Say whether the target, in the order of a column, hardly changes from one row to the next."""
    steps, by_chance = (np.abs(np.diff(each)) for each in (ranks, np.random.default_rng(0).permutation(ranks)))
    if is_quantity:
        return bool(steps.mean() < _SHARE_OF_CHANCE * by_chance.mean())
    return bool(np.count_nonzero(steps) - ranks.max() + 1 < _SHARE_OF_CHANCE * np.count_nonzero(by_chance))


def _numbers_read_as_text(table: Table, columns: Typed, dropped: dict[str, str]) -> Iterator[str]:
    for name, (column, values) in columns.items():
        is_settled = column.declared or arrow_types.kind_of(table.columns[name]) == "category"
        words = set(values[:2000]) - {""} if column.kind == "category" and not is_settled else set()
        numeric = sorted(word for word in words if len(word) < 40 and _MOSTLY_DIGITS.fullmatch(word))
        if len(numeric) > max(FEW_CATEGORIES, len(words) / 2):
            fate = "is dropped as text" if name in dropped else "is taken as categories"
            yield (
                f"'{name}' looks like numbers or dates, such as '{numeric[0]}' and '{numeric[-1]}', but cannot be read "
                f"as those, and {fate}. Write its cells alike, or settle it with --type {name}=number, "
                f"--type {name}=date or --type {name}=category."
            )


def _codes_in_two_cases(columns: Typed, dropped: dict[str, str]) -> Iterator[str]:
    for name, (column, values) in columns.items():
        if column.kind == "category" and not column.declared and name not in dropped:
            words = sorted(set(values))
            counts = Counter(word.casefold() for word in words)
            twins = [word for word in words if counts[word.casefold()] > 1]
            if twins:
                first, second, *_ = (word for word in twins if word.casefold() == twins[0].casefold())
                yield (
                    f"'{name}' has both '{first}' and '{second}', which are kept apart. Write them alike if they are "
                    f"one category, or pass --type {name}=category if they are two."
                )


def _formulas(table: Table, dropped: dict[str, str]) -> Iterator[str]:
    for name, reason in dropped.items():
        if reason == "it is empty" and table.formula_hint:
            yield f"'{name}' is empty.{table.formula_hint}"
