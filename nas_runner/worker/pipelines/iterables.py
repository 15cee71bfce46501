"""Pipelines that are plain Python: a generator, a `PyDataset` or a PyTorch `DataLoader`."""

import hashlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from nas_runner.compat.keras_batches import Restarting
from nas_runner.data.dataset import Shape
from nas_runner.data.nested import Array, Nested, map_leaves
from nas_runner.data.pipeline_cache import Entry
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Advice
from nas_runner.options.backends import require_text
from nas_runner.worker.arrays import as_array
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.fit.weights import weighted
from nas_runner.worker.pipelines.base import Source, listed
from nas_runner.worker.pipelines.caching import ROWS_A_READ, ShapesDiffer, write_arrays

_ELEMENTS_SEEN = 3
Element = tuple[Any, ...]  # x, y and perhaps weights


@dataclass(frozen=True)
class IterableSource(Source):
    start: Callable[[], Iterable[object]]
    original: Any = None  # the `PyDataset` or the `DataLoader`

    @classmethod
    def of_generator(cls, name: str, start: Callable[[], Iterable[object]], *, infinite: bool) -> Self:
        first = cls(name, False, infinite, True, start).first
        shapes = [[np.shape(array) for array in keras.tree.flatten(element)] for element in first]
        batched = all(all(element) and len({shape[0] for shape in element}) == 1 for element in shapes)
        source = cls(name, batched, infinite, True, start)
        vars(source)["first"] = first
        return source

    @classmethod
    def of_py_dataset(cls, name: str, batches: keras.utils.PyDataset) -> Self:
        def start() -> Iterator[object]:
            return (batches[index] for index in itertools.islice(itertools.count(), batches.num_batches))

        return cls(name, True, batches.num_batches is None, True, start, batches)

    @classmethod
    def of_loader(cls, name: str, loader: Any) -> Self:
        is_in_order = type(loader.sampler).__name__ == "SequentialSampler"
        if loader.batch_sampler is None:  # its data set gives samples, or batches of its own
            return cls.of_generator(name, lambda: loader, infinite=False)
        return cls(name, True, False, not is_in_order, lambda: loader, loader)

    def elements(self, convert: Callable[[object], object] = as_array) -> Iterator[Element]:
        for element in self.start():
            parts = element if isinstance(element, tuple | list) else [element]
            yield tuple(_as_part(part, convert) for part in parts)

    @cached_property
    def first(self) -> list[Element]:
        """The first few elements, from which shapes are learnt."""
        first = list(itertools.islice(self.elements(), _ELEMENTS_SEEN))
        if not first:
            raise UsageError(f"{self.name}() gives no samples.")
        if len(first[0]) not in (2, 3):
            shapes = keras.tree.map_structure(lambda array: str(array.shape), first[0])
            raise UsageError(f"{self.name}() must give (x, y) or (x, y, weights), but gives {shapes}.")
        if any(array.dtype.kind in "US" for array in keras.tree.flatten(first[0])):
            require_text(keras.config.backend(), f"{self.name}() gives")
        return first

    def in_batches(self, batch_size: int, class_weight: dict[int, float] | None = None) -> Any:
        if isinstance(self.original, keras.utils.PyDataset):
            return self.original  # which Keras runs with its own workers

        def batches() -> Iterator[Element]:
            if self.batched and not class_weight:
                return self.elements(lambda own: own if keras.ops.is_tensor(own) else as_array(own))
            return (_weighed(batch, class_weight) for batch in self._batches(batch_size, _padded))

        # Only a data set with an index has a length that can be relied on.
        is_sized = is_loader(self.original) and not hasattr(self.original.dataset, "__iter__")
        return Restarting(batches, len(self.original) if is_sized else None)

    def input_shapes(self) -> Nested[Shape]:
        def shape_of(*arrays: Array) -> keras.KerasTensor:
            return keras.KerasTensor(common_shape(arrays)[self.batched :] or (1,))

        inputs = keras.tree.map_structure(shape_of, *(listed(element[0]) for element in self.first))
        return map_leaves(lambda tensor: tensor.shape, inputs)

    def targets(self) -> Iterator[Nested[Array]]:
        for _, y, *_ in self.elements():
            if self.batched:
                yield from (keras.tree.pack_sequence_as(y, row) for row in zip(*keras.tree.flatten(y), strict=True))
            else:
                yield y

    def review(self, *, try_filters: bool) -> list[Advice]:
        advice = [Advice("cache", "Pass --cache, so that it runs once a study.")]
        if is_loader(self.original) and not self.original.num_workers:
            advice.insert(
                0, Advice("no-workers", "Give the DataLoader num_workers, so that it works while the model does.")
            )
        elif is_loader(self.original) and not self.original.persistent_workers:
            text = "Give the DataLoader persistent_workers=True, so that no epoch starts its workers again."
            advice.append(Advice("workers-restart", text, slows_the_start=True))
        return advice

    def digest(self, trial: Any) -> str:
        return hashlib.sha256(repr((self.name, sorted(trial.params.items()))).encode()).hexdigest()[:16]

    def write(self, folder: Path, supervisor: SupervisorConnection) -> Entry:
        chunks = (keras.tree.flatten(batch) for batch in self._batches(ROWS_A_READ, _stacked))
        try:
            return write_arrays(self, chunks, self.first[0], folder, supervisor)
        except ShapesDiffer:
            raise UsageError(
                f"{self.name}() gives samples of different shapes, which cannot be cached. "
                "Pad them, or leave out --cache."
            ) from None

    def _batches(self, size: int, join: Callable[..., Array]) -> Iterator[Element]:
        elements = self.elements()
        if self.batched:
            yield from elements
        while samples := list(itertools.islice(elements, size)):
            yield keras.tree.map_structure(join, *samples)


@dataclass(frozen=True)
class ArraySource(IterableSource):
    """What a pipeline once gave, as the cache holds it."""

    stored: tuple[Split[Array], int | None] | None = None

    @classmethod
    def of(cls, name: str, split: Split[Array], batch_size: int | None, *, shuffled: bool) -> Self:
        def start() -> Iterator[object]:
            size = batch_size or ROWS_A_READ
            for first in range(0, split.rows, size):
                yield split.map(itemgetter(slice(first, first + size))).for_keras()

        return cls(name, True, False, shuffled, start, stored=(split, batch_size))

    def arrays(self) -> tuple[Split[Array], int | None] | None:
        return self.stored


def is_loader(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].utils.data.DataLoader)


def common_shape(arrays: Iterable[Array]) -> tuple[int | None, ...]:
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*map(np.shape, arrays), strict=True))


def _as_part(part: object, convert: Callable[[object], object]) -> object:
    """Tell several arrays from one that is written as a list."""
    if isinstance(part, dict):
        return {name: _as_part(own, convert) for name, own in part.items()}
    if isinstance(part, list | tuple) and all(len(getattr(entry, "shape", ())) > 0 for entry in part):
        return tuple(map(convert, part))
    return convert(part)


def _weighed(batch: Element, class_weight: dict[int, float] | None) -> Element:
    return weighted(Split(*map(listed, batch)), class_weight).for_keras() if class_weight else batch


def _stacked(*samples: Array) -> Array:
    if None in common_shape(samples):
        raise ShapesDiffer
    return np.stack(samples)


def _padded(*samples: Array) -> Array:
    largest = np.max([sample.shape for sample in samples], axis=0).astype(int)
    return np.stack(
        [np.pad(own, [(0, lacking) for lacking in largest - own.shape]) if own.ndim else own for own in samples]
    )
