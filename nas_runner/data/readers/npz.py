"""Read a NumPy `.npz` file."""

import zipfile
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.arrays import MOST_ARCHIVE_BYTES, checked_array, keys_by_split, require_train
from nas_runner.data.readers.base import Reader, dataset_of_arrays
from nas_runner.data.readers.named_arrays import has_named_parts, split_in
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions


class Npz(Reader):
    name = ".npz"
    suffixes = (".npz",)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        if _has_named_parts(path):
            x, y, _ = split = split_in(arrays_in(path), "train")
            if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
                return Dataset(None, splits={"train": split})
        splits = _splits(path, notes)
        require_train(splits, path)
        return dataset_of_arrays("arrays", splits)

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        if labelled:
            splits = _splits(path, notes)
            return next(splits[name] for name in ("test", "validation", "train") if name in splits)
        with _archive(path) as archive:
            names = {name.lower(): name for name in archive.files}
            name = next((names[wanted] for wanted in ("x_test", "test_x", "x") if wanted in names), None)
            if name is None and len(names) != 1:
                raise UsageError(f"{path} holds {', '.join(archive.files) or 'no arrays'}. Name the one to predict x.")
            return Samples(_array(archive, name or archive.files[0], path), None)

    def read_more(self, path: Path, layout: Layout, notes: list[str]) -> Samples:
        require_train(splits := _splits(path, notes), path)
        return splits["train"]


def arrays_in(path: Path) -> dict[str, Array]:
    with _archive(path) as archive:
        return {key: _array(archive, key, path) for key in archive.files}


def _has_named_parts(path: Path) -> bool:
    with _archive(path) as archive:
        return has_named_parts(archive.files)


def _splits(path: Path, notes: list[str]) -> dict[str, Samples]:
    if _has_named_parts(path):
        x, y, weights = split_in(arrays_in(path), path.name)
        if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
            raise UsageError(f"{path} has several inputs or outputs, but the model has one of each. Give x and y.")
        return {"train": Samples(x, y, weights=None if weights is None else np.asarray(weights))}
    with _archive(path) as archive:
        return {
            split: Samples(_array(archive, keys["x"], path), _array(archive, keys["y"], path))
            for split, keys in keys_by_split(archive.files, path, notes).items()
        }


def _array(archive: NpzFile, key: str, path: Path) -> Array:
    return checked_array(lambda: archive[key], key, path)


def _archive(path: Path) -> NpzFile:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is not an .npz archive, or is cut short. Save it with numpy.savez(path, x=…, y=…).")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_ARCHIVE_BYTES:
            raise UsageError(
                f"{path} unpacks to over {MOST_ARCHIVE_BYTES // 10**9} GB. Save .npy files, which are mapped."
            )
    loaded: NpzFile = np.load(path, allow_pickle=False)
    return loaded
