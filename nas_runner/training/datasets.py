"""Splits given as functions that return a `tf.data.Dataset`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from nas_runner.data.prepare import Stream
from nas_runner.data.splits import map_leaves
from nas_runner.errors import UsageError
from nas_runner.training.private import pipeline_stages

_TARGETS_READ = 2000


def open_dataset(function: Callable[..., Any]) -> Any:
    dataset = function()
    name = function.__name__
    if not isinstance(dataset, tf.data.Dataset):
        raise UsageError(f"{name}() must return a tf.data.Dataset, but returned a {type(dataset).__name__}.")
    if not isinstance(dataset.element_spec, tuple) or len(dataset.element_spec) not in (2, 3):
        raise UsageError(f"{name}() must give (x, y) or (x, y, weights), but gives {dataset.element_spec}.")
    return dataset


def is_batched(dataset: Any) -> bool:
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    if any(shape.rank == 0 for shape in shapes):
        return False
    for stage in pipeline_stages(dataset):
        kind = type(stage).__name__.lower()
        if "batch" in kind:
            return "unbatch" not in kind
    return all(shape.rank and shape[0] is None for shape in shapes)


def in_batches(dataset: Any, batch_size: int) -> Any:
    return dataset if is_batched(dataset) else dataset.batch(batch_size).prefetch(tf.data.AUTOTUNE)


def look_at(function: Callable[..., Any]) -> Stream:
    """Read the start of a pipeline, to learn the shapes and classes that `Spec` gives."""
    dataset = open_dataset(function)
    samples = dataset.unbatch() if is_batched(dataset) else dataset
    x_spec = _listed(samples.element_spec[0])
    targets = [_listed(y) for y in samples.map(lambda _, y, *__: y).take(_TARGETS_READ).as_numpy_iterator()]
    if not targets:
        raise UsageError(f"{function.__name__}() gives no samples.")
    if any(spec.shape.rank is None for spec in tf.nest.flatten(x_spec)):
        raise UsageError(f"{function.__name__}() gives inputs of unknown shape. Set it with tf.ensure_shape.")
    return Stream(
        function.__name__,
        map_leaves(lambda spec: tuple(spec.shape.as_list()) or (1,), x_spec),
        map_leaves(lambda *rows: _stack(rows), *targets),
    )


def _listed(part: Any) -> Any:
    return list(part) if isinstance(part, tuple) else part


def _stack(rows: tuple[Any, ...]) -> Any:
    return np.stack(rows) if len({np.shape(row) for row in rows}) == 1 else np.concatenate(rows)
