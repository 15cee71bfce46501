"""Read a NumPy `.npz` file, or `.npy` files that lie side by side."""

import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from nas_runner.data.container import Data
from nas_runner.data.npy import large_file_behind
from nas_runner.data.splits import Array
from nas_runner.errors import UsageError

_SPLITS = {"": "train", "train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "validation")
_ROWS_CHECKED = 1000  # of a file that may be larger than memory


def read_npz(path: Path, notes: list[str]) -> Data:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is not an .npz archive, or is cut short. Save it with numpy.savez(path, x=…, y=…).")
    splits = {}
    with np.load(path, allow_pickle=False) as archive:
        keys = _keys_by_split(archive.files, path, notes)
        for split, by_part in keys.items():
            splits[split] = tuple(
                _read(partial(archive.__getitem__, by_part[part]), by_part[part], path) for part in "xy"
            )
    return Data(train=splits["train"], validation=splits.get("validation"), test=splits.get("test"))


def read_npy(path: Path, notes: list[str]) -> Data:
    """`path` is one of a set such as x.npy and y.npy, named as the arrays of an `.npz` file are."""
    files = {file.stem: file for file in sorted(path.parent.iterdir()) if file.suffix.lower() == ".npy"}
    keys = _keys_by_split(list(files), path.parent, [])
    used = [files[key] for by_part in keys.values() for key in by_part.values()]
    if path not in used:
        raise UsageError(f"{path} must be named as one of a pair: x.npy and y.npy, or x_train.npy and y_train.npy.")
    notes.append(f"Reading {', '.join(file.name for file in used)}.")
    splits = {
        split: tuple(_read(partial(np.load, files[by_part[part]], "r"), by_part[part], path.parent) for part in "xy")
        for split, by_part in keys.items()
    }
    return Data(splits["train"], splits.get("validation"), splits.get("test"), sources=used)


def _keys_by_split(names: list[str], path: Path, notes: list[str]) -> dict[str, dict[str, str]]:
    keys: dict[str, dict[str, str]] = {}
    for name in names:
        words = re.split(r"[_\- ]", name.strip().lower())
        part = next((word for word in words if word in ("x", "y")), None)
        split = _SPLITS.get("".join(word for word in words if word != part))
        if part is None or split is None:
            notes.append(f"The array '{name}' in {path.name} is not used.")
        elif (other := keys.setdefault(split, {}).setdefault(part, name)) != name:
            raise UsageError(f"{path} has both '{other}' and '{name}'. Keep one of them.")
    if "train" not in keys or any(len(by_part) != 2 for by_part in keys.values()):
        raise UsageError(
            f"{path} holds {', '.join(names) or 'no arrays'}, but needs pairs: x and y, or x_train and y_train, "
            "with x_val and y_val or x_test and y_test if you have them."
        )
    return keys


def _read(load: Callable[[], Array], key: str, path: Path) -> Array:
    try:
        array = np.asarray(load())
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" not in str(error) and "Python objects" not in str(error):
            raise UsageError(f"'{key}' in {path} is damaged ({error}). Save the file again.") from None
        raise UsageError(
            f"'{key}' in {path} holds Python objects, which are unsafe to load. "
            "Save it as numbers or text, with .astype(float) or .astype(str)."
        ) from None
    looked_at = array[:_ROWS_CHECKED] if large_file_behind(array) else array
    if array.dtype.kind == "f" and array.size and not np.isfinite([looked_at.min(), looked_at.max()]).all():
        raise UsageError(
            f"'{key}' in {path} has NaN or infinite values, which would make every loss NaN. Fill or drop them."
        )
    return array
