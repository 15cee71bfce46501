"""Run a pipeline once, and serve what it gave to every trial: as mapped arrays where shapes are fixed."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from nas_runner.compat.tf_private import pipeline_stages
from nas_runner.data.mapped import map_npy
from nas_runner.data.pipeline_cache import Entry, PipelineCache, entries_in
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.protocol import Note, Progress
from nas_runner.utils.files import remove
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.pipelines.quick_filter import filtered
from nas_runner.worker.pipelines.sources import Source, open_source, takes_trial
from nas_runner.worker.pipelines.stages import digest_of, is_batched, is_infinite, kind_of, random_stages
from nas_runner.worker.tensors import shared_tensor

_ROWS_A_READ = 256
_SHUFFLED_ELEMENTS = 1024
_MANY_ENTRIES = 4
ORIGIN = "nas_runner_entry"

_current: ContextVar[tuple[PipelineCache, SupervisorConnection] | None] = ContextVar("cache", default=None)


@contextmanager
def using(cache: PipelineCache, supervisor: SupervisorConnection) -> Iterator[None]:
    token = _current.set((cache, supervisor))
    try:
        yield
    finally:
        _current.reset(token)


def cached(dataset: Any, caller: str) -> Any:
    if not isinstance(dataset, tf.data.Dataset):
        raise UsageError(f"nas_runner.cached() takes a tf.data.Dataset, but was given a {type(dataset).__name__}.")
    if _current.get() is None:
        return dataset.cache()  # outside a search
    source = Source(caller, dataset, is_batched(dataset), is_infinite(dataset), False)
    return _dataset_of(*_entry(digest_of(dataset), lambda: source), dataset.element_spec)


def open_split(function: Callable[..., Any], name: str, trial: object) -> Source:
    """Under --cache, a function that takes no trial is not even called again."""
    cache, _ = _context()
    if not cache.whole_splits:
        return open_source(function, name, trial)
    key = None if takes_trial(function) else f"split-{name}"
    opened = functools.cache(lambda: open_source(function, name, trial))
    if not (key and cache.has(key)) and any(hasattr(stage, ORIGIN) for stage in pipeline_stages(opened().dataset)):
        return opened()  # its author has chosen what is cached
    path, entry = _entry(key or digest_of(opened().dataset), opened)
    dataset = _dataset_of(path, entry)
    if entry.shuffled and entry.layout is None:
        dataset = dataset.shuffle(min(entry.rows, _SHUFFLED_ELEMENTS))
    return Source(name, dataset, entry.batch_size is not None, False, entry.shuffled)


def arrays_behind(source: Source) -> tuple[Split, int | None] | None:
    """The arrays and their batch size, if the pipeline only shuffles or prefetches what has been cached."""
    stages = itertools.dropwhile(
        lambda stage: kind_of(stage) in ("shuffle", "prefetch"), pipeline_stages(source.dataset)
    )
    path, entry = getattr(next(stages), ORIGIN, (None, None))
    if path is None or entry is None or entry.layout is None:
        return None
    if any(isinstance(leaf, dict | list) for part in entry.layout for leaf in _inside(part)):
        return None
    return Split(*entry.layout).map(lambda name: map_npy(path / name)), entry.batch_size


def _inside(part: Any) -> Any:
    return part.values() if isinstance(part, dict) else part if isinstance(part, list) else []


def _context() -> tuple[PipelineCache, SupervisorConnection]:
    context = _current.get()
    assert context is not None
    return context


def _entry(key: str, open_it: Callable[[], Source]) -> tuple[Path, Entry]:
    cache, supervisor = _context()

    def fill(draft: Path) -> Entry:
        source = open_it()
        if source.infinite:
            raise UsageError(
                f"{source.name}() repeats for ever, so it cannot be cached. "
                "Take the repetition out, or repeat after nas_runner.cached(…)."
            )
        _warn(source, cache, supervisor)
        with supervisor.marked("cache"):
            return _write(source, draft, supervisor)

    return cache.get(key, fill)


def _warn(source: Source, cache: PipelineCache, supervisor: SupervisorConnection) -> None:
    if kinds := random_stages(source.dataset):
        supervisor.send(
            Note(
                f"{source.name}() has a random {kinds[0]}, which caching freezes: every epoch and trial gets the same "
                "draw. To keep it live, wrap only the stages before it in nas_runner.cached(…), without --cache."
            )
        )
    if sum(entry.label == source.name for _, entry in entries_in(cache.folder)) == _MANY_ENTRIES:
        supervisor.send(
            Note(f"What {source.name}() caches differs from trial to trial, so each value is read and stored anew.")
        )


def _write(source: Source, folder: Path, supervisor: SupervisorConnection) -> Entry:
    specs = tf.nest.flatten(source.dataset.element_spec)
    if all(
        isinstance(spec, tf.TensorSpec) and (spec.dtype.is_numeric or spec.dtype.is_bool) and spec.dtype != tf.bfloat16
        for spec in specs
    ):
        try:
            return _write_arrays(source, folder, supervisor)
        except _ShapesDiffer:
            for path in folder.iterdir():
                remove(path)
    source.dataset.save(
        str(folder / "saved"), shard_func=lambda *_: tf.constant(0, tf.int64)
    )  # one shard keeps the order
    rows = int(tf.data.Dataset.load(str(folder / "saved")).cardinality())
    return Entry(source.name, rows, None, 0 if source.batched else None, source.shuffled)


class _ShapesDiffer(Exception):
    pass


def _write_arrays(source: Source, folder: Path, supervisor: SupervisorConnection) -> Entry:
    chunks = _chunks(source)
    first = next(chunks, None)
    if first is None:
        raise UsageError(f"{source.name}() gives no samples.")
    names, rows, shown_at = [f"{index}.npy" for index in range(len(first))], 0, time.monotonic()

    def write_headers() -> None:  # NumPy leaves room in them for any number of rows
        for file, array in zip(files, first, strict=True):
            file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": array.dtype.str, "fortran_order": False, "shape": (rows, *array.shape[1:])}
            )

    with ExitStack() as stack:
        files = [stack.enter_context((folder / name).open("wb")) for name in names]
        write_headers()
        for chunk in itertools.chain([first], chunks):
            if [array.shape[1:] for array in chunk] != [array.shape[1:] for array in first]:
                raise _ShapesDiffer
            for file, array in zip(files, chunk, strict=True):
                file.write(array.tobytes())
            rows += len(chunk[0])
            if time.monotonic() - shown_at > 1:
                shown_at = time.monotonic()
                supervisor.send(Progress())
        write_headers()
    layout = tf.nest.pack_sequence_as(source.dataset.element_spec, names)
    return Entry(source.name, rows, layout, len(first[0]) if source.batched else None, source.shuffled)


def _chunks(source: Source) -> Iterator[list[Any]]:
    batches = source.dataset if source.batched else source.dataset.batch(_ROWS_A_READ)
    try:
        for batch in batches.prefetch(1):
            yield [tensor.numpy() for tensor in tf.nest.flatten(batch)]
    except tf.errors.InvalidArgumentError as error:
        if "batch" in error.message and "shape" in error.message.lower():
            raise _ShapesDiffer from None
        raise


def _dataset_of(path: Path, entry: Entry, structure: Any = None) -> Any:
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
            dataset.filter = functools.partial(_filter, dataset, rows)
    setattr(dataset, ORIGIN, (path, entry))
    return dataset


def _filter(dataset: Any, rows: Any, predicate: Callable[..., Any], name: str | None = None) -> Any:
    plain = tf.data.Dataset.filter(dataset, predicate, name)  # which checks the predicate
    quick = filtered(rows, predicate)
    if quick is None:
        return plain
    setattr(quick, ORIGIN, (None, None))  # cached, but no longer all the rows
    return quick


def _tuples(layout: Any) -> Any:
    """JSON has made lists of them."""
    if isinstance(layout, dict):
        return {key: _tuples(part) for key, part in layout.items()}
    return tuple(map(_tuples, layout)) if isinstance(layout, list) else layout
