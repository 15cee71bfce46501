"""Read a NumPy `.npz` file, or `.npy` files that lie side by side."""

import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.data.dataset import Samples
from nas_runner.data.mapped import large_file_behind
from nas_runner.data.splits import Array
from nas_runner.errors import UsageError

_SPLITS = {"": "train", "train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "validation")
MOST_ARCHIVE_BYTES = 8 * 10**9
_ROWS_CHECKED = 1000  # of a file that may be larger than memory


def read_npz(path: Path, notes: list[str]) -> dict[str, Samples]:
    with _archive(path) as archive:
        return {
            split: Samples(*(_read(partial(archive.__getitem__, by_part[part]), by_part[part], path) for part in "xy"))
            for split, by_part in _keys_by_split(archive.files, path, notes).items()
        }


def read_npy(path: Path, notes: list[str], *, alone: bool = False) -> tuple[dict[str, Samples], list[Path]]:
    """`path` is one of a set named as an `.npz` file's arrays are. Gives all its splits, or its own `alone`."""
    files = {file.stem: file for file in sorted(path.parent.iterdir()) if file.suffix.lower() == ".npy"}
    keys = _keys_by_split(list(files), path.parent, [])
    keys = {split: by_part for split, by_part in keys.items() if not alone or path.stem in by_part.values()}
    used = [files[key] for by_part in keys.values() for key in by_part.values()]
    if path not in used:
        raise UsageError(f"{path} must be named as one of a pair: x.npy and y.npy, or x_train.npy and y_train.npy.")
    notes.append(f"Reading {', '.join(file.name for file in used)}.")
    return {
        split: Samples(*(_read(partial(np.load, files[by_part[p]], "r"), by_part[p], path.parent) for p in "xy"))
        for split, by_part in keys.items()
    }, used


def read_unlabelled(path: Path) -> Samples:
    if path.suffix.lower() == ".npy":
        return Samples(_read(partial(np.load, path, "r"), path.stem, path.parent), None)
    with _archive(path) as archive:
        names = {name.lower(): name for name in archive.files}
        name = next((names[wanted] for wanted in ("x_test", "test_x", "x") if wanted in names), None)
        if name is None and len(names) != 1:
            raise UsageError(f"{path} holds {', '.join(archive.files) or 'no arrays'}. Name the one to predict x.")
        name = name or archive.files[0]
        return Samples(_read(partial(archive.__getitem__, name), name, path), None)


def _archive(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is not an .npz archive, or is cut short. Save it with numpy.savez(path, x=…, y=…).")
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_ARCHIVE_BYTES:
            raise UsageError(
                f"{path} unpacks to over {MOST_ARCHIVE_BYTES // 10**9} GB. Save .npy files, which are mapped."
            )
    return np.load(path, allow_pickle=False)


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
    if not keys or any(len(by_part) != 2 for by_part in keys.values()):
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
