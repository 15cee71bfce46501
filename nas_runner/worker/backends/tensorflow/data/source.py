"""A `tf.data.Dataset` as a split's source."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

from nas_runner.compat.tf_pipelines import STAGES, kinds_in, pipeline_stages
from nas_runner.data.dataset import Shape
from nas_runner.data.nested import Array, Nested, map_leaves
from nas_runner.data.pipeline_cache import Entry
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Advice
from nas_runner.options.backends import require_text
from nas_runner.utils.files import remove
from nas_runner.worker.backends.tensorflow.data import advice, stages
from nas_runner.worker.backends.tensorflow.data.cached import dataset_of, entry_behind, reads_the_cache
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.pipelines import caching
from nas_runner.worker.pipelines.base import Source, listed
from nas_runner.worker.pipelines.iterables import IterableSource, common_shape

_SHUFFLED_ELEMENTS = 1024


@dataclass(frozen=True)
class DatasetSource(Source):
    dataset: tf.data.Dataset
    for_fit: keras.utils.PyDataset | None = None  # which Keras runs with its own workers

    @classmethod
    def of(cls, name: str, dataset: tf.data.Dataset) -> Self:
        spec = dataset.element_spec
        if not isinstance(spec, tuple) or len(spec) not in (2, 3):
            raise UsageError(f"{name}() must give (x, y) or (x, y, weights), but gives {spec}.")
        if any(getattr(own, "dtype", None) == tf.string for own in tf.nest.flatten(spec)):
            require_text(keras.config.backend(), f"{name}() gives")
        return cls(
            name, stages.is_batched(dataset), stages.is_infinite(dataset), "shuffle" in kinds_in(dataset), dataset
        )

    @classmethod
    def reading(cls, source: IterableSource) -> Self:
        """Make a pipeline that starts the user's Python code anew in each epoch."""

        def spec_of(*arrays: Array) -> tf.TensorSpec:
            shape, dtype = common_shape(arrays), arrays[0].dtype
            return tf.TensorSpec(
                [None, *shape[1:]] if source.batched else shape, keras.config.floatx() if dtype.kind == "f" else dtype
            )

        signature = tf.nest.map_structure(spec_of, *source.first)
        start = source.start  # in the closure, where the pipeline's digest finds it

        def elements() -> Iterator[object]:
            return IterableSource(source.name, source.batched, False, True, start).elements()

        dataset = tf.data.Dataset.from_generator(elements, output_signature=signature)
        return cls(source.name, source.batched, source.infinite, source.shuffled, dataset, source.original)

    @classmethod
    def of_entry(cls, name: str, path: Path, entry: Entry) -> Self:
        dataset = dataset_of(path, entry)
        if entry.shuffled and entry.layout is None:
            dataset = dataset.shuffle(min(entry.rows, _SHUFFLED_ELEMENTS))
        return cls(name, entry.batch_size is not None, False, entry.shuffled, dataset)

    def in_batches(self, batch_size: int, class_weight: dict[int, float] | None = None) -> tf.data.Dataset:
        if self.batched:
            return self.dataset if self.for_fit is None else self.for_fit
        specs = tf.nest.flatten(self.dataset.element_spec)
        padded = all(isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None for spec in specs) and not all(
            spec.shape.is_fully_defined() for spec in specs
        )
        return (self.dataset.padded_batch if padded else self.dataset.batch)(batch_size).prefetch(tf.data.AUTOTUNE)

    def input_shapes(self) -> Nested[Shape]:
        specs = listed(self._samples.element_spec[0])
        if any(spec.shape.rank is None for spec in tf.nest.flatten(specs)):
            raise UsageError(f"{self.name}() gives inputs of unknown shape. Set it with tf.ensure_shape.")
        return map_leaves(lambda spec: tuple(spec.shape.as_list()) or (1,), specs)

    def targets(self) -> Iterable[Nested[Array]]:
        targets: Iterable[Nested[Array]] = self._samples.map(lambda _, y, *__: y).as_numpy_iterator()
        return targets

    def review(self, *, try_filters: bool) -> list[Advice]:
        return advice.review(self.dataset, may_prefetch=self.batched and self.for_fit is None, try_filters=try_filters)

    def arrays(self) -> tuple[Split[Array], int | None] | None:
        found = entry_behind(self.dataset)
        return caching.arrays_in(*found) if found else None

    def may_be_cached(self) -> bool:
        """Not if its author has chosen what is cached."""
        return STAGES.is_on() and not any(map(reads_the_cache, pipeline_stages(self.dataset)))

    def random_stages(self) -> list[str]:
        return stages.random_stages(self.dataset)

    def digest(self, trial: Any) -> str:
        return stages.digest_of(self.dataset)

    def write(self, folder: Path, supervisor: SupervisorConnection) -> Entry:
        element = self.dataset.element_spec
        if all(map(_suits_numpy, tf.nest.flatten(element))):
            try:
                return caching.write_arrays(self, self._chunks(), element, folder, supervisor)
            except caching.ShapesDiffer:
                for path in folder.iterdir():
                    remove(path)
        # One shard keeps the order.
        self.dataset.save(str(folder / "saved"), shard_func=lambda *_: tf.constant(0, tf.int64))
        rows = int(tf.data.Dataset.load(str(folder / "saved")).cardinality())
        return Entry(self.name, rows, None, 0 if self.batched else None, self.shuffled)

    @property
    def _samples(self) -> tf.data.Dataset:
        return self.dataset.unbatch() if self.batched else self.dataset

    def _chunks(self) -> Iterator[list[Array]]:
        batches = self.dataset if self.batched else self.dataset.batch(caching.ROWS_A_READ)
        try:
            for batch in batches.prefetch(1):
                yield [tensor.numpy() for tensor in keras.tree.flatten(batch)]
        except tf.errors.InvalidArgumentError as error:
            if "batch" in error.message and "shape" in error.message.lower():
                raise caching.ShapesDiffer from None
            raise


def cached(dataset: tf.data.Dataset, caller: str) -> tf.data.Dataset:
    """Do the work of `nas_runner.cached`."""
    if caching.cache_in_use() is None or not STAGES.is_on():
        return dataset.cache()  # for this process alone
    source = DatasetSource(caller, stages.is_batched(dataset), stages.is_infinite(dataset), False, dataset)
    return dataset_of(*caching.entry_for(stages.digest_of(dataset), lambda: source), dataset.element_spec)


def _suits_numpy(spec: object) -> bool:
    if not isinstance(spec, tf.TensorSpec):
        return False
    return bool((spec.dtype.is_numeric or spec.dtype.is_bool) and spec.dtype != tf.bfloat16)
