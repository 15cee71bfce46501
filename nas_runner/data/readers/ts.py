"""Read time series in the `.ts` format of the UEA archive."""

from pathlib import Path

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.base import Reader, dataset_of_arrays
from nas_runner.data.readers.series import as_labels, checked_label, stack_series
from nas_runner.data.text import parse_numbers
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.progress import with_progress
from nas_runner.utils.text_files import read_lines


class Ts(Reader):
    name = ".ts"
    holds = "series"
    suffixes = (".ts",)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        samples, task = _read(path, notes, labelled=True)
        return dataset_of_arrays("series", {"train": samples}, task)

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        return _read(path, notes, labelled=labelled)[0]


def _read(path: Path, notes: list[str], *, labelled: bool) -> tuple[Samples, str]:
    """Give the samples, and the task that the header declares."""
    header: dict[str, list[str]] = {}
    series: list[list[Array]] = []
    labels = []
    lines = with_progress(read_lines(path), f"Reading {path.name}", "lines")
    for number, line in enumerate(map(str.strip, lines), start=1):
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
        labels.append(checked_label(label, place))
        if _says(header, "@equallength") and len(series[-1][0]) != len(series[0][0]):
            raise UsageError(f"{place} differs in length from the first series, but the header says @equalLength true.")
    task = "regression" if _says(header, "@targetlabel") else "classification"
    return Samples(stack_series(series, path, notes), as_labels(labels) if labelled else None), task


def _has_labels(header: dict[str, list[str]]) -> bool:
    return _says(header, "@classlabel") or _says(header, "@targetlabel")


def _says(header: dict[str, list[str]], key: str) -> bool:
    return [value.lower() for value in header.get(key, [])[:1]] == ["true"]


def _check_header(header: dict[str, list[str]], path: Path, labelled: bool) -> None:
    if _says(header, "@timestamps"):
        raise UsageError(f"{path} has time stamps, which are not supported. Resample it to even steps.")
    if labelled and not _has_labels(header):
        raise UsageError(f"{path} has no labels to learn: its header needs '@classLabel true' or '@targetLabel true'.")
