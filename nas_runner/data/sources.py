"""Make a `Dataset` from each place that data can come from."""

from pathlib import Path

from nas_runner.data.container import Data
from nas_runner.data.dataset import Dataset, Samples, Stream
from nas_runner.data.readers.base import dataset_of_arrays
from nas_runner.data.readers.named_arrays import split_in
from nas_runner.data.readers.npz import arrays_in
from nas_runner.data.readers.registry import read_file, read_like
from nas_runner.data.splits import checked_split
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions


def from_options(options: DataOptions, notes: list[str]) -> Dataset:
    """Read the files that the options name, or else take the sample data."""
    dataset = read_file(Path(options.data), options, notes) if options.data else _sample_data(notes)
    for name, path in (("validation", options.validation_data), ("test", options.test_data)):
        if path and dataset.layout is None:  # it has several inputs or outputs
            dataset.splits[name] = split_in(arrays_in(Path(path)), name)
        elif path and dataset.layout:
            dataset.add(name, read_like(Path(path), dataset.layout, notes, labelled=True))
    return dataset


def from_load_data(data: Data) -> Dataset:
    """Take what `load_data` returned, once each of its functions has been replaced by a `Stream`."""
    dataset = Dataset(None, data.task, [Path(source) for source in data.sources])
    for name, split in (("train", data.train), ("validation", data.validation), ("test", data.test)):
        if split is not None or name == "train":
            dataset.splits[name] = split if isinstance(split, Stream) else checked_split(split, name)
    for source in dataset.sources:
        if not source.exists():
            raise UsageError(f"Data(sources=…) lists {source}, which does not exist. Give a list of files or folders.")
    return dataset


def _sample_data(notes: list[str]) -> Dataset:
    from sklearn.datasets import load_digits  # slow to import, and rarely needed

    notes.append("No --data was given, so this searches on scikit-learn's 8x8 handwritten digits.")
    digits = load_digits()
    return dataset_of_arrays("arrays", {"train": Samples(digits.images / 16, digits.target)})
