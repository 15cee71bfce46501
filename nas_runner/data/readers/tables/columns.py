"""Decide what each column of a table is, which is the target, and which are of no use."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import KEEPS_NA, Column, Forecast, Layout
from nas_runner.data.extent import Extent
from nas_runner.data.nested import Array
from nas_runner.data.readers.image_tables import WHERE_LOOKED, folder_of
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.checks import FEWEST_ROWS_TO_JUDGE, Typed, warnings_about
from nas_runner.data.readers.tables.clock import clock_of, dropped_dates
from nas_runner.data.readers.tables.conventions import Conventions
from nas_runner.data.readers.tables.known import columns_ahead
from nas_runner.data.readers.tables.sentinels import as_missing, shared_sentinels, with_own_sentinels
from nas_runner.data.readers.tables.short_dates import SERIAL
from nas_runner.data.readers.tables.spellings import MONTH_AND_NUMBER
from nas_runner.data.readers.tables.table import Table, folded
from nas_runner.data.readers.tables.time_order import is_evenly_spaced, is_named_as_time
from nas_runner.data.readers.tables.totals import without_totals
from nas_runner.data.targets import looks_like_classes
from nas_runner.data.transforms.categories import MOST_NUMBERED
from nas_runner.errors import UsageError
from nas_runner.options.kinds import COLUMN_TYPES
from nas_runner.options.table import DataOptions
from nas_runner.utils.progress import with_progress
from nas_runner.utils.words import first_few

_TARGET_NAMES = ("target", "label", "class")
_ID_NAMES = ("id", "index", "row", "no", "unnamed: 0")
_MOST_DROPPED_SHOWN = 30
_SHORT_DATE = re.compile(r"(19|20)\d\d([-/](0[1-9]|1[0-2])|(0[1-9]|1[0-2])[0-3]\d)")  # 2024-03 or 20240331


def infer_layout(table: Table, options: DataOptions, notes: list[str]) -> tuple[Layout, Table, dict[str, Array]]:
    """Give what is understood of a training file, the rows that are samples, and the values of their columns."""
    dropped = {table.column_for("--drop", name): "--drop" for name in _listed(options.drop, table)}
    groups = tuple(dict.fromkeys(table.column_for("--group", name) for name in _listed(options.groups, table)))
    may_be_inputs = [name for name in groups if name not in dropped and options.forecasts_by_series]
    dropped |= dict.fromkeys(groups, "it names the groups")
    weight = options.weight and table.column_for("--weight", options.weight)
    dropped |= {weight: "it holds the weights"} if weight else {}
    targets = _targets(table, options, dropped, notes)
    target = targets[0]
    columns = _read(
        table, [name for name in table.columns if name not in dropped or name == weight], targets, options, notes
    )
    na_values = options.na_value or shared_sentinels(columns, notes)
    gaps = [] if options.na_value else [*map(float, na_values)]
    columns = {name: (column, as_missing(gaps, values)) for name, (column, values) in columns.items()}
    is_current = options.data_format > 2
    if is_current:
        table, columns = without_totals(table, columns, notes)
        columns = with_own_sentinels(columns, targets, notes, is_log=options.is_log)
    columns = {name: (_with_extent(column, values), values) for name, (column, values) in columns.items()}
    weights = columns.pop(weight) if weight else None
    if columns[target][0].kind in ("date", "time"):
        raise UsageError(
            f"The target '{target}' holds dates or times. Choose another with --target, or, if they are lengths of "
            f"time, pass --type {target}=duration."
        )
    if options.target is None:
        _refuse_free_text(*columns[target])
    if options.forecast:
        _require_quantities(columns, targets)
    elif options.target is None and not table.has_header:
        _refuse_class_first(table, columns)
    others = {} if options.is_log else dropped_dates(table, _listed(options.drop, table), options)
    clock = clock_of(columns, others, target, options, notes)
    for name, (column, values) in columns.items():
        if name not in targets and (reason := _uselessness(column, values)):
            dropped[name] = reason
        elif name not in targets and _copies_target(column, values, columns[target][1], options):
            dropped[name] = f"it equals the target; to keep it, pass --type {name}={column.kind}"
    _make_way_for_images(table, columns, target, dropped, notes)
    inputs = [column for name, (column, _) in columns.items() if name not in dropped and name not in targets]
    if options.forecast:
        inputs = [*(columns[name][0] for name in targets), *inputs]
    group_words = {name: Cells(table, name, na_values).words() for name in groups}
    for name in may_be_inputs:
        if 1 < len(set(group_words[name])) <= MOST_NUMBERED:
            inputs.append(Column(name, "category"))
            del dropped[name]
    if options.horizon:
        inputs.append(columns[target][0])
        notes.append(f"Earlier values of '{target}' are an input too, since --horizon looks ahead.")
    if not inputs:
        raise _nothing_to_learn_from(table, target, dropped)
    notes += _describe(table, inputs, dropped, first_few(targets))
    notes += [f"Warning: {warning}" for warning in warnings_about(table, columns, target, dropped, options)]
    inputs += columns_ahead(table, _listed(options.known, table), columns, targets, [*inputs], options, notes)
    forecast = Forecast(options.forecast or 0, tuple(targets), options.quantiles, None, options.forecasts_by_series)
    layout = Layout(
        "table",
        columns=tuple(inputs),
        target=columns[target][0],
        names=tuple(table.columns),
        clock=clock,
        group=groups if len(groups) > 1 else next(iter(groups), None),
        weight=weights[0] if weights else None,
        na_values=na_values,
        window=options.window,
        horizon=options.horizon or 0,
        forecast=forecast if options.forecast else None,
        data_format=options.data_format,
    )
    values_by_name = {name: values for name, (_, values) in (columns | others).items()}
    if weights:
        values_by_name[weights[0].name] = weights[1]
    return layout, table, values_by_name | group_words


def _read(table: Table, names: list[str], targets: list[str], options: DataOptions, notes: list[str]) -> Typed:
    declared = {}
    for entry in options.type:
        name, _, word = entry.rpartition("=")
        declared[table.column_for("--type", name)] = COLUMN_TYPES[word]
    columns = []
    for name in with_progress(names, "Looking at each column", "columns"):
        cells = Cells(table, name, options.na_value)
        kind, form = declared.get(name) or (cells.infer_kind(), None)
        if (
            options.forecast
            and name not in declared
            and kind != "date"
            and all(map(_SHORT_DATE.fullmatch, cells.words()))
        ):
            kind = "date"  # which in another table might be a code
        if (
            name in targets
            and kind == "category"
            and options.data_format > 2
            and _has_na_as_a_class(cells, declared, options)
        ):
            form = KEEPS_NA
        can_be_text = not (name in targets or options.is_log or options.data_format == 1)
        if kind == "category" and name not in declared and can_be_text:
            kind = cells.kind_of_words()
        elif kind in ("text", "image") and not can_be_text:
            raise UsageError(f"--type {name}={kind} cannot go with a target, --window or --forecast. Leave it out.")
        columns.append((cells, Column(name, kind, form, declared=name in declared)))
    if options.is_log and options.data_format > 2 and not any(column.kind == "date" for _, column in columns):
        for place, (cells, column) in enumerate(columns):
            if not column.declared and column.name not in targets and _tells_time(cells, column):
                columns[place] = cells, replace(column, kind="date")
                break
    return Conventions(columns, options.na_value, notes, is_training=True).read()


def _tells_time(cells: Cells, column: Column) -> bool:
    """Digits may as well be codes or amounts. They are dates only if their name says so, or hints at even steps."""
    is_named_month = column.kind == "category" and any(map(MONTH_AND_NUMBER.fullmatch, cells.words()[:10]))
    days = cells.short_dates() if is_named_month or is_named_as_time(column.name) else None
    if days is not None and SERIAL.fullmatch(max(cells.words())) and "date" not in folded(column.name):
        return False  # such a time is as likely to count seconds
    return days is not None and (is_named_month or " " not in folded(column.name) or is_evenly_spaced(days))


def _has_na_as_a_class(cells: Cells, declared: Collection[str], options: DataOptions) -> bool:
    """NA is a class in a column that is declared a category, or among other such codes, as beside EU and APAC."""
    codes = set(cells.words(keeps_na=True)) - {""}
    are_alike = all(re.fullmatch("[A-Z]{2,5}", code) for code in codes) and not codes & {"YES", "TRUE", "OK", "POS"}
    is_marked = "na" in (mark.strip().lower() for mark in options.na_value)
    return "NA" in codes and not is_marked and (cells.name in declared or are_alike)


def _with_extent(column: Column, values: Array) -> Column:
    return column if column.holds_words else replace(column, extent=Extent.of(values))


def _make_way_for_images(table: Table, columns: Typed, target: str, dropped: dict[str, str], notes: list[str]) -> None:
    """If a column names images that exist, drop all the other inputs."""
    for name, (column, values) in columns.items():
        if column.kind != "image" or name in dropped:
            continue
        if folder_of(values, table.path) is None:
            dropped[name] = f"its images are not found {WHERE_LOOKED}"
        elif others := [other for other in columns if other not in (name, target, *dropped)]:
            dropped |= dict.fromkeys(others, "the images are the input")
            notes.append(
                f"Warning: the model learns from the images in '{name}' alone. To learn from {first_few(others, 5)} "
                f"instead, pass --drop {name}."
            )


def _nothing_to_learn_from(table: Table, target: str, dropped: dict[str, str]) -> UsageError:
    if not dropped:
        return UsageError(
            f"{table.path} is read as one column, '{target[:60]}', so there is none to learn from. Cells must be "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    reasons = first_few([f"{name} ({reason})" for name, reason in dropped.items()], 10)
    return UsageError(
        f"{table.path} has no column to learn '{target}' from, since all others are dropped: {reasons}. "
        "Add columns of numbers, categories or text, or keep one with --type COLUMN=KIND."
    )


def _listed(names: tuple[str, ...], table: Table) -> list[str]:
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]


def _targets(table: Table, options: DataOptions, dropped: dict[str, str], notes: list[str]) -> list[str]:
    given = [table.column_for("--target", name) for name in _listed(options.targets, table)]
    if len(set(given)) > 1 and not options.forecast:
        raise UsageError("Several targets go with --forecast. Add that, or give one --target.")
    for target in given:
        if target in dropped:
            raise UsageError(f"'{target}' is the target, so it cannot be given to --drop, --group or --weight too.")
    if given:
        return list(dict.fromkeys(given))
    names = [name for name in table.columns if name not in dropped] or list(table.columns)
    named = next((name for wanted in _TARGET_NAMES for name in names if folded(name) == wanted), None)
    notes.append(f"No --target was given, so it is {f'the column {named!r}' if named else 'the last column'}.")
    return [named or names[-1]]


def _require_quantities(columns: Typed, targets: list[str]) -> None:
    for name in targets:
        if (kind := columns[name][0].kind) not in ("number", "duration"):
            raise UsageError(
                f"--forecast predicts numbers, but '{name}' is read as a {kind}. Choose another --target, or predict "
                "a later row's class with --window and --horizon."
            )


def _refuse_free_text(column: Column, values: Array) -> None:
    if column.holds_words and len(values) >= FEWEST_ROWS_TO_JUDGE and len(set(values)) > 0.9 * len(values):
        raise UsageError(
            f"No --target was given, and '{column.name}' cannot be it, since nearly every row has its own text there. "
            "Name the column to predict with --target."
        )


def _refuse_class_first(table: Table, columns: Typed) -> None:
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


def _copies_target(column: Column, values: Array, y: Array, options: DataOptions) -> bool:
    if column.declared or options.forecast or options.horizon or options.data_format < 3:
        return False
    return len(y) >= FEWEST_ROWS_TO_JUDGE and values.dtype == y.dtype and bool(((values == y) | (y != y)).all())


def _uselessness(column: Column, values: Array) -> str | None:
    known = values[values != ""] if column.holds_words else values[~np.isnan(values)]
    distinct = len(set(known)) if column.holds_words else len(np.unique(known))
    if distinct == 0 or (distinct == 1 and len(known) == len(values)):
        return "it is constant" if distinct else "it is empty"
    if len(known) < FEWEST_ROWS_TO_JUDGE or column.declared:
        return None
    if column.kind == "category" and distinct > 0.7 * len(known):
        return f"nearly every row has its own value; if that is free text, pass --type {column.name}=text"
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
        lines.append(f"  {kind}: {first_few(names)}")
    lines += [f"  dropped: {name} ({reason})" for name, reason in list(dropped.items())[:_MOST_DROPPED_SHOWN]]
    if len(dropped) > _MOST_DROPPED_SHOWN:
        lines.append(f"  dropped: {len(dropped) - _MOST_DROPPED_SHOWN:,} more")
    return lines
