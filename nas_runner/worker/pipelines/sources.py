"""Call a split's function, and turn what it returns into something that can be trained on."""

import ast
import inspect
import itertools
import random
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from nas_runner.compat.tf_functions import traces_without_seed
from nas_runner.compat.tf_pipelines import kinds_in
from nas_runner.data.nested import Array
from nas_runner.errors import UsageError
from nas_runner.worker.pipelines.stages import is_batched, is_infinite
from nas_runner.worker.user_functions import accepts

_ELEMENTS_SEEN = 3


@dataclass(frozen=True)
class Source:
    name: str
    dataset: tf.data.Dataset
    batched: bool
    infinite: bool
    shuffled: bool
    for_fit: keras.utils.PyDataset | None = None  # which Keras runs with its own workers

    def in_batches(self, batch_size: int) -> tf.data.Dataset:
        if self.batched:
            return self.dataset if self.for_fit is None else self.for_fit
        specs = tf.nest.flatten(self.dataset.element_spec)
        padded = all(isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None for spec in specs) and not all(
            spec.shape.is_fully_defined() for spec in specs
        )
        return (self.dataset.padded_batch if padded else self.dataset.batch)(batch_size).prefetch(tf.data.AUTOTUNE)


def takes_trial(function: Callable[..., object]) -> bool:
    return accepts(function, 1)


def open_source(function: Callable[..., object], name: str, trial: object) -> Source:
    def call() -> tf.data.Dataset:
        return function(trial) if takes_trial(function) else function()

    # Under a global seed, a random op in a pipeline would draw the same numbers in every epoch.
    with _same_draws_in_every_trial(), traces_without_seed():
        result = call()
        if isinstance(result, keras.utils.PyDataset):
            infinite = result.num_batches is None
            source = Source(name, _generated(lambda: _batches_of(result), name), True, infinite, True, result)
        elif isinstance(result, Iterator):
            dataset = _generated(call, name)
            source = Source(name, dataset, is_batched(dataset), _loops_for_ever(result, function), True)
        elif isinstance(result, tf.data.Dataset):
            source = Source(name, result, is_batched(result), is_infinite(result), "shuffle" in kinds_in(result))
        else:
            raise UsageError(
                f"{name}() must return a tf.data.Dataset, a keras.utils.PyDataset or a generator, "
                f"but returned a {type(result).__name__}."
            )
    spec = source.dataset.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise UsageError(f"{name}() must give (x, y) or (x, y, weights), but gives {spec}.")
    return source


@contextmanager
def _same_draws_in_every_trial() -> Iterator[None]:
    """Seed Python and NumPy, so that every trial shuffles or splits a list of files alike."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _batches_of(batches: keras.utils.PyDataset) -> Iterator[object]:
    return (batches[index] for index in itertools.islice(itertools.count(), batches.num_batches))


def _generated(start: Callable[[], Iterator[object]], name: str) -> tf.data.Dataset:
    """Make a pipeline that starts the generator anew in each epoch."""

    def elements() -> Iterator[object]:
        for element in start():
            parts = element if isinstance(element, tuple | list) else [element]
            yield tuple(tuple(part) if _lists_arrays(part) else part for part in map(_as_arrays, parts))

    first = list(itertools.islice(elements(), _ELEMENTS_SEEN))
    if not first:
        raise UsageError(f"{name}() gives no samples.")
    shapes = [[np.shape(array) for array in tf.nest.flatten(element)] for element in first]
    batched = all(all(element) and len({shape[0] for shape in element}) == 1 for element in shapes)

    def spec_of(*arrays: Array) -> tf.TensorSpec:
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*map(np.shape, arrays), strict=True)]
        dtype = np.asarray(arrays[0]).dtype
        return tf.TensorSpec(
            [None, *shape[1:]] if batched else shape, keras.config.floatx() if dtype.kind == "f" else dtype
        )

    return tf.data.Dataset.from_generator(elements, output_signature=tf.nest.map_structure(spec_of, *first))


def _lists_arrays(part: object) -> bool:
    return isinstance(part, list | tuple) and all(np.ndim(entry) > 0 and hasattr(entry, "shape") for entry in part)


def _as_arrays(part: object) -> tf.Tensor:
    return part if isinstance(part, dict) or _lists_arrays(part) else np.asarray(part)


def _loops_for_ever(iterator: object, function: Callable[..., object]) -> bool:
    """Say whether a generator has a `while True` that yields and is never left. Other endless ones cannot be told."""
    if isinstance(iterator, itertools.cycle):
        return True
    with suppress(OSError, TypeError, SyntaxError):
        tree = ast.parse(textwrap.dedent(inspect.getsource(getattr(iterator, "gi_code", function))))
        loops = (n for n in ast.walk(tree) if isinstance(n, ast.While) and getattr(n.test, "value", None) in (True, 1))
        inside = ({type(node) for node in ast.walk(loop)} for loop in loops)
        return any(
            kinds & {ast.Yield, ast.YieldFrom} and not kinds & {ast.Break, ast.Return, ast.Raise} for kinds in inside
        )
    return False
