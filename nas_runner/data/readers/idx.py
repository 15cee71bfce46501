"""Read the IDX files of MNIST and its kin, packed with gzip or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.base import Reader, dataset_of_arrays
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions

_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]\w+?(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_BYTES = 4 * 10**9
_TRAIN, _TEST = "train", "t10k|test"


class Idx(Reader):
    name = "IDX"
    holds = "images"

    def knows_name(self, path: Path) -> bool:
        return self.recognises(path, None)

    def recognises(self, path: Path, like: Layout | None) -> bool:
        return _files(path, _TEST if like else _TRAIN) is not None

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        sources = [file for file in _files(path, _TRAIN) or () if file]
        splits = {"train": _samples(path, _TRAIN, notes, labelled=True)}
        return dataset_of_arrays("images", splits, "classification", sources)

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        return _samples(path, _TEST, notes, labelled=labelled)

    def read_more(self, path: Path, layout: Layout, notes: list[str]) -> Samples:
        return _samples(path, _TRAIN, notes, labelled=True)


def _files(path: Path, split: str) -> tuple[Path, Path | None] | None:
    """Find the images and labels that go with a file of either, or the one set in a folder whose name has `split`."""
    if path.is_dir():
        found = [f for f in sorted(path.iterdir()) if _NAME.fullmatch(f.name) and re.search(split, f.name.lower())]
        if len({_stem(file) for file in found}) != 1:
            return None
        path = found[0]
    images = _partner(path, "images") if _NAME.fullmatch(path.name) else None
    return (images, _partner(images, "labels")) if images else None


def _samples(path: Path, split: str, notes: list[str], *, labelled: bool) -> Samples:
    images, labels = _files(path, split) or (path, None)
    if labelled and labels is None:
        raise UsageError(f"{images} has no file of labels beside it. It should have 'labels' in its name for 'images'.")
    notes.append(f"Reading {images.name}.")
    return Samples(_read(images), _read(labels) if labels and labelled else None)


def _stem(file: Path) -> str | None:
    name = _NAME.fullmatch(file.name)
    return name[1].lower() if name else None


def _partner(file: Path, kind: str) -> Path | None:
    others = (file, *sorted(file.parent.iterdir()))
    return next((f for f in others if f.is_file() and _stem(f) == _stem(file) and kind in f.name.lower()), None)


def _read(path: Path) -> Array:
    with path.open("rb") as raw:
        packed = raw.read(2) == b"\x1f\x8b"  # browsers unpack a download and keep its name
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            zeros, code, rank = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not rank:
                raise UsageError(f"{path} is not an IDX file. Download it again.")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            if size > _MOST_BYTES:
                raise UsageError(
                    f"{path} says that it holds more than {_MOST_BYTES // 10**9} GB. Convert it to .npy files."
                )
            return np.frombuffer(file.read(size), dtype).reshape(shape)
    except UsageError:
        raise
    except (struct.error, ValueError, EOFError, zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{path} is cut short or damaged. Download it again.") from None
