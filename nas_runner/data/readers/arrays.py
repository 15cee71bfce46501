"""What `.npz` and `.npy` files share: the names of their arrays, and the checks of them."""

import re
import zipfile
import zlib
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np

from nas_runner.data.mapped import large_file_behind
from nas_runner.data.nested import Array
from nas_runner.errors import UsageError

_SPLITS = {"": "train", "train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "validation")
MOST_ARCHIVE_BYTES = 8 * 10**9
_ROWS_CHECKED = 1000  # of a file that may be larger than memory


def require_train(splits: Container[str], path: Path) -> None:
    if "train" not in splits:
        raise UsageError(f"{path} has no training data: name its arrays x and y, or x_train and y_train.")


def keys_by_split(names: list[str], path: Path, notes: list[str]) -> dict[str, dict[str, str]]:
    """Sort arrays' names by split, and then by x and y."""
    keys: dict[str, dict[str, str]] = {}
    for name in names:
        words = re.split(r"[_\- ]", name.strip().lower())
        part = next((word for word in words if word in ("x", "y")), None)
        split = _SPLITS.get("".join(word for word in words if word != part))
        if part is None or split is None:
            notes.append(f"The array '{name}' in {path.name} is not used.")
            continue
        other = keys.setdefault(split, {}).setdefault(part, name)
        if other != name:
            raise UsageError(f"{path} has both '{other}' and '{name}'. Keep one of them.")
    if not keys or any(len(by_part) != 2 for by_part in keys.values()):
        raise UsageError(
            f"{path} holds {', '.join(names) or 'no arrays'}, but needs pairs: x and y, or x_train and y_train, "
            "with x_val and y_val or x_test and y_test if you have them."
        )
    return keys


def checked_array(load: Callable[[], Array], key: str, path: Path) -> Array:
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
