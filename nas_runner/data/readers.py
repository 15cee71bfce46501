"""Choose the reader for a `--data` file. A reader returns the data, and adds notes on what it did."""

from collections.abc import Callable
from pathlib import Path

from nas_runner.data.container import Data
from nas_runner.data.idx import is_idx, read_idx
from nas_runner.data.npz import read_npy, read_npz
from nas_runner.data.series import read_ts, read_ucr
from nas_runner.errors import UsageError

_READERS: dict[str, Callable[[Path, list[str]], Data]] = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".ts": read_ts,
    ".tsv": read_ucr,
}


def check_readable(path: Path) -> None:
    if not path.exists():
        raise UsageError(f"--data {path} does not exist. Check the path.")
    if not is_idx(path) and (path.is_dir() or path.suffix.lower() not in _READERS):
        raise UsageError(
            f"--data {path} is not a file of a known kind ({', '.join(_READERS)}, IDX). "
            "Convert it, or read it in the space's load_data()."
        )


def read_file(path: Path, notes: list[str]) -> Data:
    check_readable(path)
    try:
        return (read_idx if is_idx(path) else _READERS[path.suffix.lower()])(path, notes)
    except OSError as error:
        raise UsageError(f"--data {path} cannot be read: {error.strerror or error}.") from None


def read_sample_data(notes: list[str]) -> Data:
    from sklearn.datasets import load_digits  # slow to import, and rarely needed

    notes.append("No --data was given, so this searches on scikit-learn's 8x8 handwritten digits.")
    digits = load_digits()
    return Data(train=(digits.images / 16, digits.target))
