"""Read time series in the UCR (`.tsv`) and UEA (`.ts`) formats as (rows, steps, channels)."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Samples
from nas_runner.data.splits import Array
from nas_runner.data.text import MISSING_MARKS, parse_number, parse_numbers, read_lines
from nas_runner.errors import UsageError


def read_ts(path: Path, notes: list[str], *, labelled: bool = True) -> tuple[Samples, str]:
    """The samples, and the task that the header declares."""
    header: dict[str, list[str]] = {}
    series: list[list[Array]] = []
    labels = []
    for number, line in enumerate(map(str.strip, read_lines(path)), start=1):
        place = f"{path}, line {number}"
        if not line or line.startswith(("#", "%")):
            continue
        if "@data" not in header:
            if not line.startswith("@"):
                raise UsageError(f"{place}: a .ts file needs its @ header lines, ending in @data, before the series.")
            key, *values = line.split()
            header[key.lower()] = values
            if key.lower() == "@data":
                _check_header(header, path, labelled)
            continue
        *channels, label = line.split(":") if _has_labels(header) else [*line.split(":"), "unlabelled"]
        declared = [name.lower() for name in header.get("@classlabel", [])[1:]]
        if not channels or (declared and label.strip().lower() not in declared):
            raise UsageError(f"{place} does not end in ':' and one of the header's labels. Is the file cut short?")
        if series and len(channels) != len(series[0]):
            raise UsageError(f"{place} has {len(channels)} channels, but the first series has {len(series[0])}.")
        series.append([parse_numbers(channel.split(","), place) for channel in channels])
        labels.append(_checked_label(label, place))
        if _says(header, "@equallength") and len(series[-1][0]) != len(series[0][0]):
            raise UsageError(f"{place} differs in length from the first series, but the header says @equalLength true.")
    task = "regression" if _says(header, "@targetlabel") else "classification"
    return Samples(_stack(series, path, notes), _as_labels(labels) if labelled else None), task


def is_headerless(path: Path) -> bool:
    """Whether this is text whose rows are numbers from the first on, but for a title or a column of labels."""
    with path.open("rb") as file:
        if file.read(4) in (b"PAR1", b"PK\x03\x04"):
            return False
    rows = (fields for _, fields in _ucr_rows(path) if any(field.strip() for field in fields[1:]))
    numbers = [parse_number(field) is not None for field in next(rows, [])[1:]]
    return sum(numbers) > len(numbers) / 2


def read_ucr(path: Path, notes: list[str], *, unlabelled_length: int | None = None) -> Samples:
    """With `unlabelled_length`, labels are not wanted, and lines of that length have none."""
    series: list[list[Array]] = []
    labels = []
    for number, cells in _ucr_rows(path):
        place = f"{path}, line {number}"
        label, *fields = ["unlabelled", *cells] if len(cells) == unlabelled_length else cells
        if not any(field.strip() for field in fields):
            if series or parse_number(label) is not None:
                raise UsageError(f"{place} has no series after its class. Remove the line.")
            notes.append(f"{place} is taken as a title.")
            continue
        if not series and sum(parse_number(field) is None for field in fields) > len(fields) / 2:
            raise UsageError(f"{place} is a header, but series are a class and then numbers on each line. Remove it.")
        if series and len(fields) != len(series[0][0]):
            raise UsageError(
                f"{place} has {len(fields)} values, but the first series has {len(series[0][0])}. "
                "Pad shorter series with NaN."
            )
        series.append([parse_numbers(fields, place)])
        labels.append(label if unlabelled_length else _checked_label(label, place))
    x, y = _stack(series, path, notes), _as_labels(labels)
    if unlabelled_length:
        return Samples(x, None)
    if len(y) > 2 and len(np.unique(y)) == len(y):
        raise UsageError(
            f"The first column of {path} must hold the class, but differs on every line. Is it a row number? "
            "To read the file as a table, pass --target."
        )
    if x.shape[1] > 2 and np.array_equal(np.diff(x[0, :, 0]), np.ones(x.shape[1] - 1)) and (y == y[0]).sum() == 1:
        raise UsageError(f"The first line of {path} numbers the columns. Save the file without a header.")
    return Samples(x, y)


def _ucr_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = [(number, line) for number, line in enumerate(read_lines(path), start=1) if line.strip(' \t,;"')]
    lines = [(number, line) for number, line in lines if not line.startswith(("#", "sep="))]
    separator = next((mark for mark in "\t;|," if lines and mark in lines[len(lines) // 2][1]), None)
    for number, line in lines:
        yield number, next(csv.reader([line], delimiter=separator)) if separator else line.split()


def _has_labels(header: dict[str, list[str]]) -> bool:
    return _says(header, "@classlabel") or _says(header, "@targetlabel")


def _says(header: dict[str, list[str]], key: str) -> bool:
    return [value.lower() for value in header.get(key, [])[:1]] == ["true"]


def _check_header(header: dict[str, list[str]], path: Path, labelled: bool) -> None:
    if _says(header, "@timestamps"):
        raise UsageError(f"{path} has time stamps, which are not supported. Resample it to even steps.")
    if labelled and not _has_labels(header):
        raise UsageError(f"{path} has no labels to learn: its header needs '@classLabel true' or '@targetLabel true'.")


def _checked_label(label: str, place: str) -> str:
    label = label.strip().strip('"').strip()
    if label.lower() in MISSING_MARKS - {"none", "-"}:
        raise UsageError(f"{place} has no label. Give it one, or remove the line.")
    return label


def _as_labels(labels: list[str]) -> Array:
    """Numbers where all are, so that `1` and `1.0e+00` are one class and 10 sorts after 9."""
    numbers = [parse_number(label) if re.search(r"\d", label) else None for label in labels]
    return np.array(labels if None in numbers else numbers)


def _stack(series: list[list[Array]], path: Path, notes: list[str]) -> Array:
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
        notes.append(f"{missing:,} missing values are filled in from their neighbours.")
    return x
