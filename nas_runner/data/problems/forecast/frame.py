"""Lay a model's forecasts out as a table, with their times."""

import datetime
import re
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.problems.rows import Cells, ReadCells
from nas_runner.data.spacing import Spacing

_ZONE = re.compile(r"\d:\d\d[\d:.]* ?(Z|[+-]\d\d(:?\d\d)?)$")


def forecast_frame(layout: Layout, samples: Samples, outputs: Array, kept: Cells, read: ReadCells) -> pd.DataFrame:
    """Give a row for each step after each of the usable windows. A kept column is that of the window's last row."""
    forecast = layout.forecast
    assert forecast and samples.usable is not None and samples.order is not None
    origins, steps = samples.order[samples.usable], forecast.steps
    clock = [] if samples.is_backtest else [column.name for column in layout.clock]
    found = [*read([*samples.named_by, *clock]).items()]  # at once, since each call reads the whole file
    cells = kept | dict(found[: len(samples.named_by)])
    columns: list[tuple[str, Any]] = [(name, own.iloc[origins].repeat(steps).array) for name, own in cells.items()]
    if samples.is_backtest:
        columns.append(("origin", np.repeat(origins, steps)))
    if samples.is_backtest or samples.times is None or forecast.spacing is None:
        columns.append(("step", np.tile(np.arange(1, steps + 1), len(origins))))
    else:
        given = [own for _, own in found[len(samples.named_by) :]]
        ends = zip(samples.times[samples.usable], given[0].iloc[origins], strict=True)
        after = cache(_times_after)  # since many series end at the same time
        times = pd.Series([time for end, cell in ends for time in after(end, cell, forecast.spacing, steps)])
        parts: list[pd.Series] = [times.dt.date, times.dt.time] if len(layout.clock) > 1 else [times]
        columns += [(own.name, _like(old, new).array) for own, old, new in zip(layout.clock, given, parts, strict=True)]
    suffixes = ["", *(f"_q{quantile:g}" for quantile in forecast.quantiles)]
    names = [name + suffix for name in forecast.targets for suffix in suffixes]
    frame = pd.DataFrame(outputs.reshape(-1, len(names)), columns=names)
    for name, values in reversed(columns):
        frame.insert(0, f"{name}_{'kept' if name in cells else 'number'}" if name in frame else name, values)
    return frame


def _like(given: "pd.Series[Any]", times: "pd.Series[Any]") -> "pd.Series[Any]":
    """Give dates and times in the type that the file's have, or else as text."""
    if given.dtype.kind == "M":
        return times.astype(given.dtype)
    first = given.dropna().iloc[0]
    if isinstance(first, datetime.date) and times.dtype.kind == "M":
        return pd.Series(times.dt.date)
    return times if isinstance(first, datetime.date | datetime.time) else times.astype(str)


def _times_after(end: float, cell: object, spacing: Spacing, steps: int) -> list[pd.Timestamp]:
    last = pd.Timestamp(round(end * 86_400_000), unit="ms")  # in UTC, if the file has time zones
    if isinstance(cell, pd.Timestamp) and cell.tz:
        last = last.tz_localize("UTC").tz_convert(cell.tz)
    elif zone := _ZONE.search(str(cell)):
        last = last.tz_localize("UTC").tz_convert(pd.Timestamp(f"2000-01-01T00:00{zone[1]}").tz)
    ahead = [*range(1, steps + 1)]
    if spacing.opening:
        ahead = np.round((spacing.after(np.array(end), np.array(ahead)) - end) / spacing.days).astype(int).tolist()
    if spacing.skips_weekends:
        return [last + pd.offsets.BusinessDay(step) for step in ahead]
    if spacing.months and last.is_month_end:
        return [last + pd.offsets.MonthEnd(step * spacing.months) for step in ahead]
    if spacing.months:
        return [last + pd.DateOffset(months=step * spacing.months) for step in ahead]
    if spacing.days % 1 == 0:  # by the calendar, since a day has 23 or 25 hours when summer time begins or ends
        return [last + pd.DateOffset(days=step * round(spacing.days)) for step in ahead]
    return [last + step * pd.Timedelta(milliseconds=round(spacing.days * 86_400_000)) for step in ahead]
