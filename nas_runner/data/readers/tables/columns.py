"""Decide what each column of a table is, which is the target, and which are of no use."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.grid import Table, folded
from nas_runner.data.targets import looks_like_classes
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions

_TARGET_NAMES = ("target", "label", "class")
_ID_NAMES = ("id", "index", "row", "no", "unnamed: 0")
_FEWEST_ROWS_TO_JUDGE = 20
_NAMES_SHOWN = 30


def infer_layout(table: Table, options: DataOptions, notes: list[str]) -> Layout:
    dropped = {table.column_for("--drop", name): "--drop" for name in _listed(options.drop, table)}
    group = options.group and table.column_for("--group", options.group)
    dropped |= {group: "it names the groups"} if group else {}
    target = _target(table, options, dropped, notes)
    timed = options.how_to_split == "time" or options.window is not None
    columns = _typed(table, [name for name in table.columns if name not in dropped], options.na_value)
    na_values = options.na_value or _sentinels(columns, notes)
    if na_values != options.na_value:
        columns = _typed(table, list(columns), na_values)
    if columns[target][0].kind in ("date", "time"):
        raise UsageError(f"The target '{target}' holds dates or times. Choose another with --target.")
    if options.target is None and not table.has_header:
        _refuse_class_first(table, columns)
    clock = _clock(table, columns, options, notes, timed=timed)
    for name, (column, values) in columns.items():
        if name != target and (reason := _uselessness(column, values)):
            dropped[name] = reason
    inputs = [column for name, (column, _) in columns.items() if name not in dropped and name != target]
    if options.horizon:
        inputs.append(columns[target][0])
        notes.append(f"Earlier values of '{target}' are an input too, since --horizon looks ahead.")
    if not inputs:
        raise UsageError(
            f"{table.path} has no column to learn from besides '{target}'. Is its separator an unusual one?"
        )
    notes += _describe(table, inputs, dropped, target)
    names = tuple(table.columns)
    return Layout(
        "table",
        (),
        tuple(inputs),
        columns[target][0],
        names,
        clock,
        group,
        na_values,
        options.window,
        options.horizon or 0,
    )


_Typed = dict[str, tuple[Column, Array]]


def _typed(table: Table, names: list[str], na_values: tuple[str, ...]) -> _Typed:
    cells = [Cells(table, name, na_values) for name in names]
    marks = set(filter(None, (column.shown_decimal_mark() for column in cells)))
    usual = min(marks) if len(marks) == 1 else None
    typed = {}
    for one in cells:
        column = one.infer(usual)
        if len(marks) > 1 and column.kind == "number":
            one.require_clear_mark()
        column = replace(column, form=column.form or usual) if column.kind == "number" else column
        typed[one.name] = (column, one.values(column))
    return typed


def _listed(names: tuple[str, ...], table: Table) -> list[str]:
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]


def _target(table: Table, options: DataOptions, dropped: dict[str, str], notes: list[str]) -> str:
    if options.target is not None:
        target = table.column_for("--target", options.target)
        if target in dropped:
            raise UsageError(f"'{target}' is the target, so it cannot be given to --drop or --group too.")
        return target
    names = [name for name in table.columns if name not in dropped] or list(table.columns)
    named = next((name for wanted in _TARGET_NAMES for name in names if folded(name) == wanted), None)
    notes.append(f"No --target was given, so it is {f'the column {named!r}' if named else 'the last column'}.")
    return named or names[-1]


def _refuse_class_first(table: Table, columns: _Typed) -> None:
    first, last = next(iter(columns)), next(reversed(columns))
    head, tail = columns[first][1], columns[last][1]
    if (
        all(column.kind == "number" for column, _ in columns.values())
        and looks_like_classes(head)
        and not looks_like_classes(tail)
    ):
        raise UsageError(
            f"{table.path} has no header, and its first column looks like a class. Pass --target {first} or "
            f"--target {last}; or, if each line is a series, end the file's name in _TRAIN."
        )


def _sentinels(columns: _Typed, notes: list[str]) -> tuple[str, ...]:
    """Find marks for missing: values far below all others in several columns. In one, that is only suspect."""
    places = defaultdict(list)
    for name, (column, values) in columns.items():
        known = values[~np.isnan(values)] if column.kind == "number" else np.empty(0)
        least = known.min(initial=0)
        if least <= -99 and least % 1 == 0 and (known == least).sum() > 1:
            rest = known[known > least]
            if len(rest) >= _FEWEST_ROWS_TO_JUDGE and rest.min() > least / 4:
                places[f"{least:.0f}"].append(name)
    for value, names in places.items():
        if len(names) > 2:
            notes.append(f"{value} lies far below all else in {len(names)} columns, so it is taken as missing.")
        else:
            notes.append(
                f"Warning: {value} lies far below all else in '{names[0]}'. If it marks gaps, pass --na-value {value}."
            )
    return tuple(value for value, names in places.items() if len(names) > 2)


def _clock(table: Table, columns: _Typed, options: DataOptions, notes: list[str], *, timed: bool) -> tuple[Column, ...]:
    first = {column.kind: (column, values) for column, values in reversed(columns.values())}
    parts = [first[kind] for kind in ("date", "time") if kind in first and "date" in first]
    if len(parts) == 2 and np.nanmax(parts[0][1] % 1) > 0:
        parts.pop()  # the date has its own time of day
    names = " and ".join(f"'{column.name}'" for column, _ in parts)
    if timed:
        notes.append(
            f"Rows are put in the order of {names}." if parts else "Rows are taken to be in the order of time."
        )
        return tuple(column for column, _ in parts)
    steps = np.diff(sum(values for _, values in parts)) if parts else np.empty(0)
    if options.split is None and not options.group and steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
        notes.append(
            f"Warning: {table.path.name} is in the order of {names}, like a log. A random split then scores too well, "
            "since neighbouring rows are alike: pass --split time."
        )
    return ()


def _uselessness(column: Column, values: Array) -> str | None:
    known = values[values != ""] if column.kind == "category" else values[~np.isnan(values)]
    distinct = len(np.unique(known))
    if distinct == 0 or (distinct == 1 and len(known) == len(values)):
        return "it is constant" if distinct else "it is empty"
    if len(known) < _FEWEST_ROWS_TO_JUDGE:
        return None
    if column.kind == "category" and distinct > 0.7 * len(known):
        return "nearly every row has its own text"
    if column.kind == "number" and distinct == len(known) and (known % 1 == 0).all():
        named = folded(column.name).split(" ")[-1] in _ID_NAMES or folded(column.name) in _ID_NAMES
        if named or (known.min() in (0, 1) and np.ptp(known) == distinct - 1):
            return "it numbers the rows"
    return None


def _describe(table: Table, inputs: list[Column], dropped: dict[str, str], target: str) -> list[str]:
    header = "" if table.has_header else ", with no header"
    lines = [f"{table.path.name}: {len(table.lines):,} rows, {len(table.columns)} columns{header}. Target: {target}."]
    for kind in Counter(column.kind for column in inputs):
        names = [f"{c.name} ({c.form})" if c.kind == "date" and c.form else c.name for c in inputs if c.kind == kind]
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        lines.append(f"  {kind}: {', '.join(names[:_NAMES_SHOWN])}{more}")
    return lines + [f"  dropped: {name} ({reason})" for name, reason in dropped.items()]
