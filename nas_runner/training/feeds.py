"""What a trial trains and validates on: arrays in an order of our choosing, or a pipeline."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from nas_runner.data.cache import Manifest, map_arrays
from nas_runner.data.splits import Array, Split, map_leaves
from nas_runner.errors import UsageError
from nas_runner.training.datasets import in_batches, open_dataset
from nas_runner.training.options import FitOptions
from nas_runner.training.space import Space


@dataclass(frozen=True)
class ArrayFeed:
    """Both trainers take their order from here, since Keras's own `fit` repeats one order every epoch."""

    split: Split
    batch_size: int
    seed: int | None = None  # None keeps the stored order
    fixed_steps: int | None = None

    @property
    def rows(self) -> int:
        return self.fixed_steps * self.batch_size if self.fixed_steps else self.split.rows

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def order(self, epoch: int) -> Array:
        stored = self.split.rows
        if self.seed is None:
            return (np.arange(self.rows) + epoch * self.rows) % stored
        return np.resize(np.random.default_rng([self.seed, epoch]).permutation(stored), self.rows)


@dataclass(frozen=True)
class Feeds:
    train: Any
    validation: Any | None


def open_feeds(folder: Path, manifest: Manifest, space: Space, options: FitOptions, seed: int) -> Feeds:
    def open_feed(name: str, batch_size: int, seed: int | None, steps: int | None) -> Any:
        source = manifest.splits.get(name)
        if source is None:
            return None
        if isinstance(source, str):
            function = space.function(source)
            if function is None:
                raise UsageError(f"The study's {name} data comes from {source}(), which the space no longer has.")
            return in_batches(open_dataset(function), batch_size)
        split = map_arrays(folder, source)
        if name == "validation" and steps and steps * batch_size >= split.rows:
            steps = None
        class_weight = options.class_weight if name == "train" else None
        return ArrayFeed(weighted(split, class_weight), batch_size, seed, steps)

    return Feeds(
        open_feed("train", options.batch_size, seed if options.shuffle else None, options.steps_per_epoch),
        open_feed("validation", options.validation_batch_size or options.batch_size, None, options.validation_steps),
    )


def first_inputs(feed: Any) -> Any:
    if isinstance(feed, ArrayFeed):
        return feed.split.map(lambda array: tf.constant(array[: feed.batch_size])).for_keras()[0]
    return next(iter(feed))[0]


def weighted(split: Split, class_weight: dict[Any, float] | None) -> Split:
    """Express class weights as sample weights, and give every output its own, as `fit` does."""
    several_outputs = isinstance(split.y, dict | list)
    if class_weight is not None:
        if several_outputs or split.weights is not None:
            raise UsageError("class_weight needs a model with one output, and data without sample weights.")
        y = np.asarray(split.y)
        labels = y.argmax(axis=-1) if y.ndim > 1 and y.shape[-1] > 1 else np.round(y.reshape(len(y)))
        weights = np.ones(labels.shape, dtype=np.float32)
        for label, weight in class_weight.items():
            weights[labels == int(label)] = weight
        return split._replace(weights=weights)
    if several_outputs and isinstance(split.weights, np.ndarray):
        return split._replace(weights=map_leaves(lambda _: split.weights, split.y))
    return split
