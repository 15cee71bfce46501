"""What a trial trains and validates on: arrays in an order of our choosing, or a pipeline."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import keras
import numpy as np

from nas_runner.data.manifest import Manifest, map_arrays
from nas_runner.data.nested import Array, Nested, map_leaves, map_pairs
from nas_runner.data.problems.rows import Rows
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.worker.backends import backend
from nas_runner.worker.backends.base import Tensor
from nas_runner.worker.fit.options import FitOptions
from nas_runner.worker.fit.weights import weighted
from nas_runner.worker.pipelines.base import Source
from nas_runner.worker.pipelines.opening import open_split
from nas_runner.worker.user_functions import function_in


@dataclass(frozen=True)
class ArrayFeed:
    """Arrays in batches. Both trainers take their order from here, since Keras repeats one order every epoch."""

    split: Split[Array]
    batch_size: int
    seed: int | None = None  # None keeps the stored order
    fixed_steps: int | None = None
    subset: Array | None = None  # the rows of `split` that belong to it, if not all
    problem: Rows = field(default_factory=Rows)  # how a sample is made of rows
    files: Split[str] | None = None  # the paths of those that `split` maps

    @property
    def stored_rows(self) -> int:
        return self.split.rows if self.subset is None else len(self.subset)

    @property
    def rows(self) -> int:
        return self.fixed_steps * self.batch_size if self.fixed_steps else self.stored_rows

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def order(self, epoch: int) -> Array:
        if self.seed is None:
            places = (np.arange(self.rows) + epoch * self.rows) % self.stored_rows
        else:
            places = np.resize(np.random.default_rng([self.seed, epoch]).permutation(self.stored_rows), self.rows)
        return places if self.subset is None else self.subset[places]

    def batch(self, rows: Array, take: Callable[..., object], split: Split[Tensor] | None = None) -> tuple[object, ...]:
        """Gather a batch. `take` gives some rows of an array, or of the tensor that stands for it in `split`."""
        return self.problem.batch(split or self.split, rows, take).for_keras()

    @property
    def layout(self) -> object:
        """All that a compiled step depends on."""
        arrays = self.split.map(lambda array: (array.shape[1:], array.dtype))
        return self.batch_size, self.problem, arrays

    def in_stored_order(self) -> "ArrayFeed":
        return replace(self, seed=None, fixed_steps=None)

    def joined(self, other: "ArrayFeed") -> "ArrayFeed":
        """Make one feed of this one's rows and the other's."""
        ours, theirs = (np.arange(feed.split.rows) if feed.subset is None else feed.subset for feed in (self, other))
        if self.files is not None and self.files == other.files:
            return replace(self, subset=np.union1d(ours, theirs))

        def join(first: Nested[Array], second: Nested[Array]) -> Nested[Array]:
            return map_pairs(lambda *arrays: np.concatenate(arrays), first, second)

        def weights_of(split: Split[Array], like: Nested[Array]) -> Nested[Array]:
            ones = map_leaves(lambda own: np.ones((split.rows, *own.shape[1:]), np.float32), like)
            return ones if split.weights is None else split.weights

        weights = other.split.weights if self.split.weights is None else self.split.weights
        if weights is not None:
            weights = join(weights_of(self.split, weights), weights_of(other.split, weights))
        split = Split(join(self.split.x, other.split.x), join(self.split.y, other.split.y), weights)
        return replace(self, split=split, subset=np.concatenate([ours, theirs + self.split.rows]), files=None)


Feed: TypeAlias = Any  # an `ArrayFeed`, or a pipeline as `fit` takes it


@dataclass(frozen=True)
class Feeds:
    train: Feed
    validation: Feed  # or None
    pipeline: Source | None = None  # behind `train`

    @property
    def are_arrays(self) -> bool:
        return all(isinstance(feed, ArrayFeed) for feed in (self.train, self.validation) if feed is not None)


def open_feeds(
    folder: Path,
    manifest: Manifest,
    space: ModuleType,
    options: FitOptions,
    trial: object,
    seed: int,
    *,
    all_data: bool = False,
) -> Feeds:
    """With `all_data`, the validation rows are trained on too."""

    def open_feed(name: str, batch_size: int, seed: int | None, steps: int | None) -> tuple[Feed, Source | None]:
        stored, files = manifest.splits.get(name), None
        if stored is None:
            return None, None
        class_weight = options.class_weight if name == "train" or all_data else None
        if isinstance(stored, str):
            source = _open_pipeline(space, stored, trial, name, steps)
            arrays = source.arrays()
            if arrays is None:
                return source.in_batches(batch_size, class_weight), source
            split, batch_size, seed = arrays[0], arrays[1] or batch_size, seed if source.shuffled else None
        else:
            split, files = map_arrays(folder, stored), stored.map(lambda name: str(folder / name))
        subset = manifest.rows_of(folder, name)
        split = weighted(split, class_weight)
        feed = ArrayFeed(split, batch_size, seed, steps, subset, manifest.problem, files)
        return replace(feed, fixed_steps=None) if name == "validation" and feed.rows >= feed.stored_rows else feed, None

    train, pipeline = open_feed("train", options.batch_size, seed if options.shuffle else None, options.steps_per_epoch)
    validation_batch_size = options.validation_batch_size or options.batch_size
    validation, _ = open_feed("validation", validation_batch_size, None, options.validation_steps)
    return Feeds(train.joined(validation), None) if all_data and validation else Feeds(train, validation, pipeline)


def _open_pipeline(space: ModuleType, function_name: str, trial: object, split: str, steps: int | None) -> Source:
    function = function_in(space, function_name)
    if function is None:
        raise UsageError(f"The study's {split} data comes from {function_name}(), which the space no longer has.")
    source = open_split(function, function_name, trial)
    if source.infinite and steps is None:
        option = "steps_per_epoch" if split == "train" else "validation_steps"
        raise UsageError(
            f"{function_name}() repeats for ever, so an epoch would never end. "
            f"Return {option} from fit_options(), or take the repetition out."
        )
    return source


def first_inputs(feed: Feed) -> Nested[Tensor]:
    if isinstance(feed, ArrayFeed):
        rows = np.arange(min(feed.batch_size, feed.stored_rows))
        rows = rows if feed.subset is None else feed.subset[rows]
        return feed.batch(rows, lambda array, at: backend().tensor(array[at]))[0]
    x = (feed[0] if isinstance(feed, keras.utils.PyDataset) else next(iter(feed)))[0]
    return keras.tree.map_structure(
        lambda part: part if keras.ops.is_tensor(part) else backend().tensor(np.asarray(part)), x
    )


def keras_ready(array: Array) -> object:
    return backend().tensor(array) if array.dtype.kind in "US" else np.asarray(array)
