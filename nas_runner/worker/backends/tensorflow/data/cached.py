"""Read the cache's entries as `tf.data` pipelines."""

import functools
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

import tensorflow as tf

from nas_runner.compat.tf_pipelines import kind_of, pipeline_stages, replace_filter
from nas_runner.data.mapped import map_npy
from nas_runner.data.pipeline_cache import Entry
from nas_runner.worker.backends.tensorflow.data.quick_filter import filtered
from nas_runner.worker.backends.tensorflow.tensors import shared_tensor

# The datasets that read from the cache, each with its entry unless it gives only some of the rows.
_entries: WeakKeyDictionary[tf.data.Dataset, tuple[Path, Entry] | None] = WeakKeyDictionary()


def reads_the_cache(stage: tf.data.Dataset) -> bool:
    return stage in _entries


def entry_behind(dataset: tf.data.Dataset) -> tuple[Path, Entry] | None:
    """Give the entry, if the pipeline only shuffles or prefetches what has been cached."""
    stages = (stage for stage in pipeline_stages(dataset) if kind_of(stage) not in ("shuffle", "prefetch"))
    return _entries.get(next(stages, dataset))


def dataset_of(path: Path, entry: Entry, structure: object = None) -> tf.data.Dataset:
    if entry.layout is None:
        dataset = tf.data.Dataset.load(str(path / "saved"))
    else:
        with tf.device("CPU:0"):
            tensors = [shared_tensor(map_npy(path / name)) for name in tf.nest.flatten(entry.layout)]
        rows = tf.nest.pack_sequence_as(structure or _tuples(entry.layout), tensors)
        dataset = tf.data.Dataset.from_tensor_slices(rows)
        if entry.batch_size:
            dataset = dataset.batch(entry.batch_size)
        else:
            replace_filter(dataset, functools.partial(_filter, dataset, rows))
    _entries[dataset] = (path, entry)
    return dataset


def _filter(
    dataset: tf.data.Dataset, rows: object, predicate: Callable[..., object], name: str | None = None
) -> tf.data.Dataset:
    plain = tf.data.Dataset.filter(dataset, predicate, name)  # which checks the predicate
    quick = filtered(rows, predicate)
    if quick is None:
        return plain
    _entries[quick] = None
    return quick


def _tuples(layout: object) -> object:
    """Make tuples again of what JSON has made lists of."""
    if isinstance(layout, dict):
        return {key: _tuples(part) for key, part in layout.items()}
    return tuple(map(_tuples, layout)) if isinstance(layout, list) else layout
