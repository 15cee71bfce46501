"""Read a NumPy `.npz` file."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from nas_runner.data.container import Data
from nas_runner.data.splits import Array
from nas_runner.errors import UsageError

_SPLITS = {"": "train", "train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "validation")


def read_npz(path: Path, notes: list[str]) -> Data:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is not an .npz archive, or is cut short. Save it with numpy.savez(path, x=…, y=…).")
    splits = {}
    with np.load(path, allow_pickle=False) as archive:
        keys = _keys_by_split(archive.files, path, notes)
        for split, by_part in keys.items():
            splits[split] = tuple(_read(archive, by_part[part], path) for part in "xy")
    return Data(train=splits["train"], validation=splits.get("validation"), test=splits.get("test"))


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


def _read(archive: np.lib.npyio.NpzFile, key: str, path: Path) -> Array:
    try:
        array = np.asarray(archive[key])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" not in str(error):
            raise UsageError(f"'{key}' in {path} is damaged ({error}). Save the file again.") from None
        raise UsageError(
            f"'{key}' in {path} holds Python objects, which are unsafe to load. "
            "Save it as numbers or text, with .astype(float) or .astype(str)."
        ) from None
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        raise UsageError(
            f"'{key}' in {path} has NaN or infinite values, which would make every loss NaN. Fill or drop them."
        )
    return array
