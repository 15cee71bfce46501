"""A study's data on disk: `.npy` files that every trial maps, and a manifest that describes them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.data.fingerprint import content_digest
from nas_runner.data.mapped import large_file_behind, map_npy
from nas_runner.data.splits import Array, Split, leaves, map_leaves
from nas_runner.data.targets import Target
from nas_runner.data.transforms.recipe import Recipe

_MANIFEST = "manifest.json"
_CHUNK_BYTES = 32 * 2**20


@dataclass
class Manifest:
    """`splits` gives, for each split, its files laid out as a `Split`, or the name of its function."""

    input_shape: Any
    targets: Any
    splits: dict[str, list[Any] | str] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    subsets: dict[str, str] = field(default_factory=dict)  # files of row numbers, for splits that share arrays
    digest: str = ""
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    recipe: Recipe | None = None  # if the data came from a file
    partitions: int = 1  # each but the first has a folder of its own: see `partition_folder`

    @property
    def window(self) -> int | None:
        return self.recipe.layout.window if self.recipe else None

    @property
    def classes(self) -> Any:
        return map_leaves(lambda target: target.classes, self.targets)

    def as_dict(self) -> dict[str, Any]:
        # A shape or a target is wrapped in an object, since a JSON list stands for several of them.
        return vars(self) | {
            "input_shape": _tagged(self.input_shape, lambda shape: {"shape": shape}),
            "targets": _tagged(self.targets, asdict),
            "recipe": self.recipe and asdict(self.recipe),
        }

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> "Manifest":
        manifest = cls(**document)
        manifest.input_shape = _untagged(manifest.input_shape, lambda entry: tuple(entry["shape"]))
        manifest.targets = _untagged(manifest.targets, Target.from_dict)
        manifest.recipe = document["recipe"] and Recipe.from_dict(document["recipe"])
        return manifest

    def write(self, folder: Path) -> None:
        (folder / _MANIFEST).write_text(json.dumps(self.as_dict(), indent=1))

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """The manifest, or None if it or any file that it names is gone."""
        try:
            manifest = cls.from_dict(json.loads((folder / _MANIFEST).read_text()))
        except (OSError, ValueError):
            return None
        layouts = (layout for layout in manifest.splits.values() if isinstance(layout, list))
        names = (name for layout in layouts for part in layout for name in leaves(part))
        return manifest if all((folder / name).exists() for name in names) else None

    def add_arrays(self, folder: Path, name: str, split: Split, rows: Array | None, float_type: str) -> None:
        """Write the given rows (None for all) of a split. A large `.npy` file is only referred to."""
        digest = hashlib.sha256(self.digest.encode())

        def write_part(label: str, part: Any) -> Any:
            numbers = count()

            def write(array: Array) -> str:
                if rows is None and (file := large_file_behind(array)):
                    digest.update(content_digest(file).encode())
                    self.sources += [str(file)] * (str(file) not in self.sources)
                    return str(file)
                suffix = "" if array is part else f".{next(numbers)}"
                path = folder / f"{name}.{label}{suffix}.npy"
                _write_rows(path, array, rows, float_type, digest.update)
                return path.name

            return map_leaves(write, part)

        self.splits[name] = [write_part(label, part) for label, part in split._asdict().items()]
        self.rows[name] = split.rows if rows is None else len(rows)
        if name != "test":  # which no trial sees, so it may be given later
            self.digest = digest.hexdigest()

    def add_held_out(self, folder: Path, split: Split, kept: Array, held: Array, float_type: str) -> None:
        parts = {"train": kept, "validation": held}
        if not self.window and not any(large_file_behind(array) for part in split for array in leaves(part)):
            for name, rows in parts.items():
                self.add_arrays(folder, name, split, rows, float_type)
            return
        self.add_arrays(folder, "train", split, None, float_type)
        for name, rows in parts.items():
            self.splits[name] = self.splits["train"]
            self.add_subset(folder, name, rows)

    def add_subset(self, folder: Path, name: str, rows: Array) -> None:
        np.save(folder / f"{name}.rows.npy", rows)
        self.rows[name], self.subsets[name] = len(rows), f"{name}.rows.npy"


def partition_folder(data: Path, index: int) -> Path:
    return data / f"partition-{index}" if index else data


def map_arrays(folder: Path, layout: list[Any]) -> Split:
    return Split(*layout).map(lambda name: map_npy(folder / name))


def _write_rows(path: Path, array: Array, rows: Array | None, float_type: str, observe: Callable[[Any], None]) -> None:
    """Write in chunks, so that neither selecting rows nor converting them copies the whole array."""
    dtype = np.dtype(float_type) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    shape = (len(array) if rows is None else len(rows), *array.shape[1:])
    step = max(1, _CHUNK_BYTES // max(1, array[:1].nbytes))
    observe(repr((shape, dtype.str)).encode())
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        for start in range(0, shape[0], step):
            chunk = array[start : start + step] if rows is None else array[rows[start : start + step]]
            content = np.ascontiguousarray(chunk, dtype=dtype).reshape(-1).view(np.uint8).data
            observe(content)
            file.write(content)


def _tagged(part: Any, encode: Callable[[Any], Any]) -> dict[str, Any]:
    return {"several" if isinstance(part, dict | list) else "one": map_leaves(encode, part)}


def _untagged(document: dict[str, Any], decode: Callable[[Any], Any]) -> Any:
    return decode(document["one"]) if "one" in document else map_leaves(decode, document["several"])
