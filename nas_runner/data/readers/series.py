"""What the formats of time series share: their labels, and their shape as (rows, steps, channels)."""

import re
from pathlib import Path

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.text import MISSING_MARKS, parse_number
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted


def checked_label(label: str, place: str) -> str:
    label = label.strip().strip('"').strip()
    if label.lower() in MISSING_MARKS - {"none", "-"}:
        raise UsageError(f"{place} has no label. Give it one, or remove the line.")
    return label


def as_labels(labels: list[str]) -> Array:
    """Give numbers where all labels are, so that `1` and `1.0e+00` are one class and 10 sorts after 9."""
    numbers = [parse_number(label) if re.search(r"\d", label) else None for label in labels]
    return np.array(labels if None in numbers else numbers)


def stack_series(series: list[list[Array]], path: Path, notes: list[str]) -> Array:
    """Pad short series with NaN at the end, and interpolate missing values."""
    known = [[np.flatnonzero(~np.isnan(channel)) for channel in channels] for channels in series]
    lengths = [max((int(steps[-1]) + 1 for steps in by_channel if len(steps)), default=0) for by_channel in known]
    if not any(lengths):
        raise UsageError(f"{path} holds no series.")
    x = np.full((len(series), max(lengths), len(series[0])), np.nan, np.float32)
    missing = 0
    for row, channels in enumerate(series):
        for column, (channel, steps) in enumerate(zip(channels, known[row], strict=True)):
            missing += lengths[row] - len(steps)
            if len(steps):
                x[row, : lengths[row], column] = np.interp(np.arange(lengths[row]), steps, channel[steps])
    if min(lengths) < max(lengths):
        notes.append(f"The series have {min(lengths)} to {max(lengths)} steps; shorter ones are padded with the mean.")
    if missing:
        notes.append(f"The series lack {counted(missing, 'value')}. Each is filled in from its neighbours.")
    return x
