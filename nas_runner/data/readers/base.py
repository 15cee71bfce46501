"""What every reader of data files offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.extent import Extent
from nas_runner.data.nested import Array
from nas_runner.options.table import DataOptions

_VALUES_LOOKED_AT = 10**7


class Reader(ABC):
    """Reads one format. Its methods add to `notes` whatever they assumed or left out."""

    name: str  # as the list of known formats gives it
    suffixes: tuple[str, ...] = ()
    holds: str | None = None  # table, series or images, if the format tells

    def knows_name(self, path: Path) -> bool:
        """Say, without reading it, whether this could be a file to train on."""
        return not path.is_dir() and path.suffix.lower() in self.suffixes

    def recognises(self, path: Path, like: Layout | None) -> bool:
        """Say whether this is the reader for a file. `like` is the training file's layout, unless this is that."""
        return self.knows_name(path)

    @abstractmethod
    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        """Read a study's training data, and any other splits that the file has."""

    @abstractmethod
    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        """Read validation data, test data or rows to predict."""

    def read_more(self, path: Path, layout: Layout, notes: list[str]) -> Samples:
        """Read later rows to train on. Of a file with several splits, that is the training split."""
        return self.read_like(path, layout, notes, labelled=True)


def dataset_of_arrays(
    kind: str, splits: dict[str, Samples], task: str | None = None, sources: Sequence[Path] = ()
) -> Dataset:
    x = np.asarray(splits["train"].x)
    dataset = Dataset(Layout(kind, x.shape[1:], extent=extent_of(x)), task, sources)
    for name, samples in splits.items():
        dataset.add(name, samples)
    return dataset


def extent_of(x: Array) -> Extent | None:
    """Give the range of an array, from a part of its rows if it is large."""
    if x.dtype.kind not in "iuf" or x.ndim == 0:
        return None
    return Extent.of(x[:: 1 + x.size // _VALUES_LOOKED_AT])
