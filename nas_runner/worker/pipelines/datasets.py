"""Read the start of a pipeline, to learn the shapes and classes that `Spec` gives."""

import itertools
import time

import numpy as np
import tensorflow as tf

from nas_runner.data.dataset import Shape, Stream
from nas_runner.data.nested import Array, Nested, map_leaves
from nas_runner.errors import UsageError
from nas_runner.worker.pipelines.caching import arrays_behind
from nas_runner.worker.pipelines.sources import Source

_TARGETS_READ, _FEWEST_TARGETS = 2000, 200
_MOST_SECONDS = 3.0


def look_at(source: Source, *, targets: bool) -> Stream:
    """Learn a pipeline's shapes, and its first targets if `targets` is set, since reading may be dear."""
    samples = source.dataset.unbatch() if source.batched else source.dataset
    x_spec = _listed(samples.element_spec[0])
    if any(spec.shape.rank is None for spec in tf.nest.flatten(x_spec)):
        raise UsageError(f"{source.name}() gives inputs of unknown shape. Set it with tf.ensure_shape.")
    shapes = map_leaves(_sample_shape, x_spec)
    if arrays := arrays_behind(source):
        return Stream(source.name, shapes, arrays[0].y)
    return Stream(source.name, shapes, _first_targets(samples, source.name) if targets else [])


def _sample_shape(spec: tf.TensorSpec) -> Shape:
    return tuple(spec.shape.as_list()) or (1,)


def _first_targets(samples: tf.data.Dataset, name: str) -> Nested[Array]:
    found, deadline = [], None
    for y in itertools.islice(samples.map(lambda _, y, *__: y).as_numpy_iterator(), _TARGETS_READ):
        found.append(_listed(y))
        deadline = deadline or time.monotonic() + _MOST_SECONDS
        if len(found) >= _FEWEST_TARGETS and time.monotonic() > deadline:
            break
    if not found:
        raise UsageError(f"{name}() gives no samples.")
    targets: Nested[Array] = tf.nest.map_structure(lambda *rows: _stack(rows), *found)
    return targets


def _listed(part: object) -> Nested[tf.TensorSpec]:
    return list(part) if isinstance(part, tuple) else part


def _stack(rows: tuple[Array, ...]) -> Array:
    return np.stack(rows) if len({np.shape(row) for row in rows}) == 1 else np.concatenate(rows)
