"""A study's data on disk: `.npy` files that every trial maps, and a manifest that describes them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from operator import getitem
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from nas_runner.data.container import Spec
from nas_runner.data.dataset import Shape
from nas_runner.data.fingerprint import content_digest
from nas_runner.data.history import History
from nas_runner.data.mapped import large_file_behind, map_npy, write_npy_header
from nas_runner.data.nested import Array, Nested, leaves, map_leaves
from nas_runner.data.pretrained import read_weights
from nas_runner.data.problems import problem_of
from nas_runner.data.problems.rows import Rows, StoredImages
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.utils.stored import Document, from_stored, to_stored

T = TypeVar("T")
_MANIFEST, _PARTITION = "manifest.json", "partition-"
ALL_WINDOWS = "all"  # among the subsets
_CHUNK_BYTES = 32 * 2**20


@dataclass
class Manifest:
    input_shape: Nested[Shape]
    targets: Nested[Target]
    splits: dict[str, Split[str] | str] = field(default_factory=dict)  # each one's files, or its function's name
    rows: dict[str, int] = field(default_factory=dict)
    subsets: dict[str, str] = field(default_factory=dict)  # files of row numbers, for splits that share arrays
    digest: str = ""
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    recipe: Recipe | None = None  # if the data came from a file
    partitions: int = 1  # each but the first has a folder of its own: see `partition_folder`
    folds: int | None = None  # if the partitions are folds
    histories: dict[str, str] = field(default_factory=dict)  # the files of each split's `History`
    fold_order: str | None = None  # a file: where the rows that each fold holds out are, in train and then validation
    fold_sizes: list[int] = field(default_factory=list)  # in that order, if a fold's rows must be left out together
    image_size: int | None = None  # see `Spec`

    @property
    def problem(self) -> Rows:
        """How samples are made of the study's own arrays."""
        layout = self.recipe.layout if self.recipe else None
        return StoredImages(layout) if layout and self.holds_bytes else problem_of(layout)

    @property
    def classes(self) -> object:
        return self._of_each_target("labels")

    @property
    def takes_text(self) -> bool:
        return bool(self.recipe and self.recipe.takes_text)

    @property
    def target_scale(self) -> float | None:
        """What the target was divided by, if there is one such number. Several targets each have their own."""
        scale = self.targets.scale if isinstance(self.targets, Target) else None
        return None if isinstance(scale, list) else scale

    @property
    def mixes_units(self) -> bool:
        """Whether a trial's model gives quantities in units that no one number turns into the targets' own."""
        layout = self.problem.layout
        has_several_scales = isinstance(self.targets, Target) and isinstance(self.targets.scale, list)
        if layout.forecast:
            return layout.data_format > 2 and (layout.forecast.by_series or has_several_scales)
        return has_several_scales

    def unmixed(self, held_out: HeldOut) -> HeldOut:
        """Bring quantities that each have a scale into their own units. A forecast's scores do that themselves."""
        if not (self.mixes_units and isinstance(self.targets, Target)) or self.problem.output_shape:
            return held_out
        return replace(
            held_out, truth=self.targets.decode(held_out.truth), outputs=self.targets.decode(held_out.outputs)
        )

    @property
    def scale(self) -> str:
        """What was standardised, in the words of the trait `scale`."""
        has_scaled_target = isinstance(self.targets, Target) and self.targets.scale
        if self.recipe and self.recipe.changes_inputs:
            return "all" if has_scaled_target else "inputs"
        return "target" if has_scaled_target else "none"

    @property
    def levels(self) -> tuple[int, ...] | None:
        features = self.recipe.features if self.recipe else ()
        return tuple(count for feature in features for count in feature.levels) or None

    @property
    def holds_bytes(self) -> bool:
        """Whether the inputs are pixels from 0 to 255, stored once for all partitions and scaled as they are used."""
        return bool(self.recipe and self.recipe.layout.is_decoded and self.recipe.scaling)

    def spec(self, folder: Path, rows: int | None, epochs: int, pretrained: str | None = None) -> Spec:
        names = ("task", "outputs", "activation", "loss", "metrics", "classes")
        fields: Document = {name: self._of_each_target(name) for name in names}
        sample = partial(self.sample, folder) if isinstance(self.splits.get("train"), Split) else None
        fields["forecast"] = self.problem.output_shape
        fields |= {"season": self.problem.layout.season, "known": self.channels_ahead}
        fields["tokens"] = self.recipe.tokens if self.recipe else ()
        fields["pieces"] = self.recipe.pieces if self.recipe else ()
        fields |= {"image_size": self.image_size, "pretrained": partial(read_weights, pretrained)}
        return Spec(self.input_shape, **fields, rows=rows, epochs=epochs, levels=self.levels, sample=sample)

    def as_probabilities(self, outputs: list[Array]) -> list[Array]:
        return [target.as_probabilities(own) for target, own in zip(leaves(self.targets), outputs, strict=False)]

    def as_dict(self) -> Document:
        # A shape or a target is wrapped in an object, since a JSON list stands for several of them.
        return to_stored(self) | {
            "input_shape": _tagged(self.input_shape, lambda shape: {"shape": shape}),
            "targets": _tagged(self.targets, to_stored),
        }

    @classmethod
    def from_dict(cls, document: Document) -> "Manifest":
        manifest = cls(**document)
        manifest.input_shape = _untagged(document["input_shape"], lambda entry: tuple(entry["shape"]))
        manifest.targets = _untagged(document["targets"], lambda entry: from_stored(Target, entry))
        manifest.recipe = document["recipe"] and from_stored(Recipe, document["recipe"])
        manifest.splits = {
            name: Split(*v) if isinstance(v, list | tuple) else v for name, v in document["splits"].items()
        }
        return manifest

    def write(self, folder: Path) -> None:
        (folder / _MANIFEST).write_text(json.dumps(self.as_dict()))

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        """Read a folder's manifest, or give None if it or any file that it names is gone or cut short."""
        try:
            manifest = cls.from_dict(json.loads((folder / _MANIFEST).read_text()))
            names = {name for files in manifest.splits.values() if isinstance(files, Split) for name in files.leaves}
            others = (*manifest.subsets.values(), *manifest.histories.values(), manifest.fold_order)
            for name in (*names, *filter(None, others)):
                np.load(folder / name, mmap_mode="r")
        except (OSError, ValueError, EOFError, KeyError, TypeError):
            return None
        return manifest

    @classmethod
    def read_whole(cls, folder: Path) -> "Manifest | None":
        """Read it likewise, and check its other partitions too."""
        manifest = cls.read(folder)
        others = range(1, manifest.partitions) if manifest else ()
        return manifest if all(cls.read(partition_folder(folder, index)) for index in others) else None

    def add_arrays(self, folder: Path, name: str, split: Split[Array], rows: Array | None, float_type: str) -> None:
        """Write the given rows (None for all) of a split. A large `.npy` file is only referred to."""
        digest = hashlib.sha256(self.digest.encode())

        def write_part(label: str, part: Nested[Array]) -> Nested[str]:
            numbers = count()

            def write(array: Array) -> str:
                if self.holds_bytes and label == "x" and folder.name.startswith(_PARTITION):
                    return f"../{name}.x.npy"
                file = large_file_behind(array) if rows is None else None
                if file:
                    digest.update(content_digest(file).encode())
                    if str(file) not in self.sources:
                        self.sources.append(str(file))
                    return str(file)
                suffix = "" if array is part else f".{next(numbers)}"
                path = folder / f"{name}.{label}{suffix}.npy"
                _write_rows(path, array, rows, float_type, digest.update)
                return path.name

            return map_leaves(write, part)

        x, y = write_part("x", split.x), write_part("y", split.y)
        self.splits[name] = Split(x, y, None if split.weights is None else write_part("weights", split.weights))
        self.rows[name] = split.rows if rows is None else len(rows)
        if name != "test":  # which no trial sees, so it may be given later
            self.digest = digest.hexdigest()

    def add_held_out(self, folder: Path, split: Split[Array], kept: Array, held: Array, float_type: str) -> None:
        parts = {"train": kept, "validation": held}
        if not (self.problem.window or self.holds_bytes or any(large_file_behind(array) for array in split.leaves)):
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

    def history_of(self, folder: Path, split: str) -> History | None:
        return History.read(folder, split, self.histories) if split in self.histories else None

    def with_all_windows(self) -> "Manifest":
        """Train on every window of a forecast: the validation windows, and those that cross the border too."""
        if ALL_WINDOWS not in self.subsets:
            return self
        splits, rows = {"train": self.splits["train"]}, {"train": self.rows[ALL_WINDOWS]}
        return replace(self, splits=splits, rows=rows, subsets={"train": self.subsets[ALL_WINDOWS]})

    def judged(self, folder: Path, held_out: HeldOut, units: Target | None = None) -> HeldOut:
        """Complete predictions for the validation rows. They are in the stored units, or else in those of `units`."""
        history, ends = self.history_of(folder, "validation"), self.rows_of(folder, "validation")
        if history is None or ends is None or not isinstance(self.targets, Target):
            return held_out
        return self.problem.to_judge(held_out, units or self.targets, history, ends[: len(held_out.truth)])

    def as_stored(self, folder: Path, held_out: HeldOut) -> HeldOut:
        """Bring what a trial's model gives for the validation rows into the stored units."""
        history, ends = self.history_of(folder, "validation"), self.rows_of(folder, "validation")
        if history is None or ends is None:
            return held_out
        return self.problem.as_stored(held_out, history, ends[: len(held_out.truth)])

    def rows_of(self, folder: Path, split: str) -> Array | None:
        """Give the rows of its arrays that belong to a split; None if all do."""
        return np.load(folder / self.subsets[split]) if split in self.subsets else None

    def truths_of(self, folder: Path, split: str) -> list[Array]:
        """Give each output's targets in a split as they are stored, with a row for each sample."""
        ends = self.rows_of(folder, split)
        rows = slice(None) if ends is None else self.problem.target_rows(ends)
        return [np.load(folder / name)[rows] for name in leaves(cast(Split[str], self.splits[split]).y)]

    def sample(
        self, folder: Path, most: int, name: str = "train", *, as_stored: bool = False
    ) -> tuple[Nested[Array], Nested[Array]]:
        split, count = map_arrays(folder, cast(Split[str], self.splits[name])), self.rows[name]
        rows = np.sort(np.random.default_rng(0).choice(count, min(most, count), replace=False))
        if name in self.subsets:
            rows = np.load(folder / self.subsets[name])[rows]
        x, y, _ = (self.problem.gathered if as_stored else self.problem.batch)(split, rows, getitem)
        return x, y

    @property
    def channels_ahead(self) -> int:
        count = len(self.problem.layout.ahead)
        return sum(len(each.levels) for each in self.recipe.features[-count:]) if self.recipe and count else 0

    def _of_each_target(self, name: str) -> object:
        return map_leaves(lambda target: getattr(target, name), self.targets)


def partition_folder(data: Path, index: int) -> Path:
    return data / f"{_PARTITION}{index}" if index else data


def map_arrays(folder: Path, files: Split[str]) -> Split[Array]:
    return files.map(lambda name: map_npy(folder / name))


def _write_rows(
    path: Path, array: Array, rows: Array | None, float_type: str, observe: Callable[[bytes | memoryview], None]
) -> None:
    """Write in chunks, so that neither selecting rows nor converting them copies the whole array."""
    dtype = np.dtype(float_type) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    shape = (len(array) if rows is None else len(rows), *array.shape[1:])
    step = max(1, _CHUNK_BYTES // max(1, array[:1].nbytes))
    observe(repr((shape, dtype.str)).encode())
    with path.open("wb") as file:
        write_npy_header(file, dtype, shape)
        for start in range(0, shape[0], step):
            chunk = array[start : start + step] if rows is None else array[rows[start : start + step]]
            content = np.ascontiguousarray(chunk, dtype=dtype).reshape(-1).view(np.uint8).data
            observe(content)
            file.write(content)


def _tagged(part: Nested[T], encode: Callable[[T], Document]) -> Document:
    return {"several" if isinstance(part, dict | list) else "one": map_leaves(encode, part)}


def _untagged(document: Document, decode: Callable[[Document], T]) -> Nested[T]:
    return decode(document["one"]) if "one" in document else map_leaves(decode, document["several"])
