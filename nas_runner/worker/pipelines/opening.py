"""Call a split's function, and turn what it returns into a source, through the cache if that is wanted."""

import ast
import functools
import inspect
import itertools
import random
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from nas_runner.data.pipeline_cache import Entry
from nas_runner.errors import UsageError
from nas_runner.worker.backends import backend
from nas_runner.worker.pipelines import caching
from nas_runner.worker.pipelines.base import Source
from nas_runner.worker.pipelines.iterables import ArraySource, IterableSource, is_loader
from nas_runner.worker.user_functions import accepts

if TYPE_CHECKING:
    from nas_runner.worker.backends.tensorflow.data.source import DatasetSource


def open_split(function: Callable[..., object], name: str, trial: object) -> Source:
    """Open a split's function, through the cache under --cache. One that takes no trial is then called only once."""
    cache, opened = caching.cache_in_use(), functools.cache(lambda: open_source(function, name, trial))
    if cache is None or not cache.whole_splits:
        return opened()
    key = None if accepts(function, 1) else f"split-{name}"
    if not (key and cache.has(key)) and not opened().may_be_cached():
        return opened()
    return _of_entry(name, *caching.entry_for(key or opened().digest(trial), opened))


def open_source(function: Callable[..., object], name: str, trial: object) -> Source:
    def call() -> Any:
        return function(trial) if accepts(function, 1) else function()

    with _same_draws_in_every_trial(), _new_draws_in_every_epoch():
        result = call()
        if is_dataset(result):
            return _dataset_source().of(name, result)
        if is_loader(result):
            return IterableSource.of_loader(name, result)
        if isinstance(result, keras.utils.PyDataset):
            return backend().adopt(IterableSource.of_py_dataset(name, result))
        if isinstance(result, Iterator):
            return backend().adopt(IterableSource.of_generator(name, call, infinite=_loops_for_ever(result, function)))
    raise UsageError(
        f"{name}() must return a tf.data.Dataset, a PyTorch DataLoader, a keras.utils.PyDataset or a generator, "
        f"but returned a {type(result).__name__}."
    )


def source_given_to_fit(x: object) -> Source | None:
    """Describe what a script trains on, if that is a pipeline whose wait can be advised on."""
    if is_dataset(x):
        return _dataset_source()("fit", True, False, True, x)
    return IterableSource("fit", True, False, True, lambda: x, x) if is_loader(x) else None  # type: ignore[arg-type,return-value]


def is_dataset(value: object) -> bool:
    return "tensorflow" in sys.modules and isinstance(value, sys.modules["tensorflow"].data.Dataset)


def _dataset_source() -> "type[DatasetSource]":
    from nas_runner.worker.backends.tensorflow.data.source import DatasetSource

    return DatasetSource


def _of_entry(name: str, path: Path, entry: Entry) -> Source:
    arrays = caching.arrays_in(path, entry)
    if arrays is None:  # only tf.data stores what is not a split's plain arrays
        return _dataset_source().of_entry(name, path, entry)
    return ArraySource.of(name, *arrays, shuffled=entry.shuffled)


def _new_draws_in_every_epoch() -> AbstractContextManager[object]:
    """Under a global seed, a random op in a tf.data pipeline would draw the same numbers in every epoch."""
    if "tensorflow" not in sys.modules:
        return nullcontext()
    from nas_runner.compat.tf_functions import traces_without_seed

    return traces_without_seed()


@contextmanager
def _same_draws_in_every_trial() -> Iterator[None]:
    """Seed Python, NumPy and PyTorch, so that every trial shuffles or splits a list of files alike."""
    python, numpy, torch = random.getstate(), np.random.get_state(), sys.modules.get("torch")
    with torch.random.fork_rng(devices=[]) if torch else nullcontext():
        random.seed(0)
        np.random.seed(0)
        if torch:
            torch.default_generator.manual_seed(0)  # from which `random_split` draws
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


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
