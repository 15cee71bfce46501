"""Read time series as the UCR archive has them: on each line a class, and then the values."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.base import Reader, dataset_of_arrays
from nas_runner.data.readers.series import as_labels, checked_label, stack_series
from nas_runner.data.readers.tables.delimited import Delimited
from nas_runner.data.text import parse_number, parse_numbers
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.progress import with_progress
from nas_runner.utils.text_files import read_lines

_NAME = re.compile(r".*_(train|test)", re.IGNORECASE)


class Ucr(Reader):
    name = "UCR text"
    holds = "series"
    suffixes = Delimited.suffixes

    def recognises(self, path: Path, like: Layout | None) -> bool:
        if not self.knows_name(path):
            return False
        return like.kind != "table" if like else bool(_NAME.fullmatch(path.stem)) and _is_headerless(path)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        if options.target is not None:  # which only a table has
            return Delimited().read(path, options, notes)
        return dataset_of_arrays("series", {"train": _read(path, notes)}, "classification")

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        return _read(path, notes, unlabelled_length=None if labelled else layout.shape[0])


def _is_headerless(path: Path) -> bool:
    """Say whether the rows are numbers from the first on, but for a title or a column of labels."""
    rows = (fields for _, fields in _rows(path) if any(field.strip() for field in fields[1:]))
    numbers = [parse_number(field) is not None for field in next(rows, [])[1:]]
    return sum(numbers) > len(numbers) / 2


def _read(path: Path, notes: list[str], *, unlabelled_length: int | None = None) -> Samples:
    """Read the series. With `unlabelled_length`, labels are not wanted, and lines of that length have none."""
    series: list[list[Array]] = []
    labels = []
    for number, cells in with_progress(_rows(path), f"Reading {path.name}", "series"):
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
        labels.append(label if unlabelled_length else checked_label(label, place))
    x, y = stack_series(series, path, notes), as_labels(labels)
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


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = [(number, line) for number, line in enumerate(read_lines(path), start=1) if line.strip(' \t,;"')]
    lines = [(number, line) for number, line in lines if not line.startswith(("#", "sep="))]
    separator = next((mark for mark in "\t;|," if lines and mark in lines[len(lines) // 2][1]), None)
    for number, line in lines:
        yield number, next(csv.reader([line], delimiter=separator)) if separator else line.split()
