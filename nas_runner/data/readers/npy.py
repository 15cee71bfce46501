"""Read `.npy` files that lie side by side, and are named as the arrays of an `.npz` file are."""

from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.arrays import checked_array, keys_by_split, require_train
from nas_runner.data.readers.base import Reader, dataset_of_arrays
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions


class Npy(Reader):
    name = ".npy"
    suffixes = (".npy",)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        pairs = _pairs_beside(path)
        require_train(pairs, path)
        files = [file for pair in pairs.values() for file in pair]
        notes.append(f"Reading {', '.join(file.name for file in files)}.")
        splits = {split: Samples(_array(x), _array(y)) for split, (x, y) in pairs.items()}
        return dataset_of_arrays("arrays", splits, sources=files)

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        if not labelled:
            return Samples(_array(path), None)
        x, y = next(pair for pair in _pairs_beside(path).values() if path in pair)
        notes.append(f"Reading {x.name}, {y.name}.")
        return Samples(_array(x), _array(y))


def _pairs_beside(path: Path) -> dict[str, tuple[Path, Path]]:
    files = {file.stem: file for file in sorted(path.parent.iterdir()) if file.suffix.lower() == ".npy"}
    keys = keys_by_split(list(files), path.parent, [])
    pairs = {split: (files[own["x"]], files[own["y"]]) for split, own in keys.items()}
    if not any(path in pair for pair in pairs.values()):
        raise UsageError(f"{path} must be named as one of a pair: x.npy and y.npy, or x_train.npy and y_train.npy.")
    return pairs


def _array(path: Path) -> Array:
    return checked_array(lambda: np.load(path, "r"), path.stem, path.parent)
