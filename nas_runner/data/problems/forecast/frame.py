"""Lay a model's forecasts out as a table, with their times."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.problems.forecast.spacing import Spacing
from nas_runner.data.readers.registry import read_cells

_ZONE = re.compile(r"\d:\d\d[\d:.]* ?(Z|[+-]\d\d(:?\d\d)?)$")


def last_windows(samples: Samples) -> Array:
    """Give the row at which each series' last window ends."""
    assert samples.usable is not None
    if samples.groups is None:
        return samples.usable[-1:]
    return np.asarray(samples.usable[np.diff(samples.groups[samples.usable], append=-1) != 0])


def forecast_frame(
    layout: Layout, samples: Samples, outputs: Array, data: Path, keep: list[str], *, backtest: bool
) -> pd.DataFrame:
    """Give a row for each step after each of the usable windows. A kept column is that of the window's last row."""
    forecast = layout.forecast
    assert forecast and samples.usable is not None and samples.order is not None
    origins, steps = samples.order[samples.usable], forecast.steps
    copied = list(dict.fromkeys([*keep, *filter(None, [layout.group if samples.groups is not None else None])]))
    cells = read_cells(data, layout, copied) if copied else {}
    columns = [(name, np.repeat(own[origins], steps)) for name, own in cells.items()]
    if backtest:
        columns.append(("origin", np.repeat(origins, steps)))
    if backtest or samples.times is None or forecast.spacing is None:
        columns.append(("step", np.tile(np.arange(1, steps + 1), len(origins))))
    else:
        (written,) = read_cells(data, layout, [layout.clock[0].name]).values()
        ends = zip(samples.times[samples.usable], written[origins], strict=True)
        times = pd.Series([time for end, text in ends for time in _times_after(end, text, forecast.spacing, steps)])
        parts: list[pd.Series] = [times.dt.date, times.dt.time] if len(layout.clock) > 1 else [times]
        columns += [
            (column.name, part.astype(str).to_numpy()) for column, part in zip(layout.clock, parts, strict=True)
        ]
    suffixes = ["", *(f"_q{quantile:g}" for quantile in forecast.quantiles)]
    names = [name + suffix for name in forecast.targets for suffix in suffixes]
    frame = pd.DataFrame(outputs.reshape(-1, len(names)), columns=names)
    for name, values in reversed(columns):
        frame.insert(0, f"{name}_{'kept' if name in cells else 'number'}" if name in frame else name, values)
    return frame


def _times_after(end: float, written: str, spacing: Spacing, steps: int) -> list[pd.Timestamp]:
    last = pd.Timestamp(round(end * 86_400_000), unit="ms")
    if zone := _ZONE.search(written):  # the reader has turned it into UTC
        last = last.tz_localize("UTC").tz_convert(pd.Timestamp(f"2000-01-01T00:00{zone[1]}").tz)
    ahead = range(1, steps + 1)
    if spacing.skips_weekends:
        return [last + pd.offsets.BusinessDay(step) for step in ahead]
    if spacing.months and last.is_month_end:
        return [last + pd.offsets.MonthEnd(step * spacing.months) for step in ahead]
    if spacing.months:
        return [last + pd.DateOffset(months=step * spacing.months) for step in ahead]
    return [last + step * pd.Timedelta(milliseconds=round(spacing.days * 86_400_000)) for step in ahead]
