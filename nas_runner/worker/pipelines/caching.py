"""Run a pipeline once, and serve what it gave to every trial: as mapped arrays where shapes are fixed."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from weakref import WeakKeyDictionary

import tensorflow as tf

from nas_runner.compat.tf_pipelines import STAGES, kind_of, pipeline_stages, replace_filter
from nas_runner.data.mapped import map_npy, write_npy_header
from nas_runner.data.nested import Array
from nas_runner.data.pipeline_cache import Entry, PipelineCache, entries_in
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.protocol import Note
from nas_runner.utils.files import remove
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.pipelines.quick_filter import filtered
from nas_runner.worker.pipelines.sources import Source, open_source, takes_trial
from nas_runner.worker.pipelines.stages import digest_of, is_batched, is_infinite, random_stages
from nas_runner.worker.tensors import shared_tensor

_ROWS_A_READ = 256
_SHUFFLED_ELEMENTS = 1024
_MANY_ENTRIES = 4
# The datasets that read from the cache, each with its entry unless it gives only some of the rows.
_entries: WeakKeyDictionary[tf.data.Dataset, tuple[Path, Entry] | None] = WeakKeyDictionary()

_current: ContextVar[tuple[PipelineCache, SupervisorConnection] | None] = ContextVar("cache", default=None)


@contextmanager
def using(cache: PipelineCache, supervisor: SupervisorConnection) -> Iterator[None]:
    token = _current.set((cache, supervisor))
    try:
        yield
    finally:
        _current.reset(token)


def cached(dataset: tf.data.Dataset, caller: str) -> tf.data.Dataset:
    if not isinstance(dataset, tf.data.Dataset):
        raise UsageError(f"nas_runner.cached() takes a tf.data.Dataset as `dataset`, not a {type(dataset).__name__}.")
    if _current.get() is None or not STAGES.is_on():
        return dataset.cache()  # for this process alone
    source = Source(caller, dataset, is_batched(dataset), is_infinite(dataset), False)
    return _dataset_of(*_entry(digest_of(dataset), lambda: source), dataset.element_spec)


def open_split(function: Callable[..., object], name: str, trial: object) -> Source:
    """Open a split's function, through the cache under --cache. One that takes no trial is then called only once."""
    cache, _ = _context()
    if not cache.whole_splits or not STAGES.is_on():
        return open_source(function, name, trial)
    key = None if takes_trial(function) else f"split-{name}"
    opened = functools.cache(lambda: open_source(function, name, trial))
    if not (key and cache.has(key)) and any(reads_the_cache(stage) for stage in pipeline_stages(opened().dataset)):
        return opened()  # its author has chosen what is cached
    path, entry = _entry(key or digest_of(opened().dataset), opened)
    dataset = _dataset_of(path, entry)
    if entry.shuffled and entry.layout is None:
        dataset = dataset.shuffle(min(entry.rows, _SHUFFLED_ELEMENTS))
    return Source(name, dataset, entry.batch_size is not None, False, entry.shuffled)


def reads_the_cache(stage: tf.data.Dataset) -> bool:
    return stage in _entries


def arrays_behind(source: Source) -> tuple[Split[Array], int | None] | None:
    """Give the arrays and their batch size, if the pipeline only shuffles or prefetches what has been cached."""
    stages = (stage for stage in pipeline_stages(source.dataset) if kind_of(stage) not in ("shuffle", "prefetch"))
    found = _entries.get(next(stages, source.dataset))
    if found is None:
        return None
    path, entry = found
    if not isinstance(entry.layout, list):
        return None
    files: Split[str] = Split(*entry.layout)
    if not all(isinstance(name, str) for name in files.leaves):  # nested more deeply than a split can be
        return None
    return files.map(lambda name: map_npy(path / name)), entry.batch_size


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
    # One shard keeps the order.
    source.dataset.save(str(folder / "saved"), shard_func=lambda *_: tf.constant(0, tf.int64))
    rows = int(tf.data.Dataset.load(str(folder / "saved")).cardinality())
    return Entry(source.name, rows, None, 0 if source.batched else None, source.shuffled)


class _ShapesDiffer(Exception):
    pass


def _write_arrays(source: Source, folder: Path, supervisor: SupervisorConnection) -> Entry:
    chunks = _chunks(source)
    first = next(chunks, None)
    if first is None:
        raise UsageError(f"{source.name}() gives no samples.")
    names, rows = [f"{index}.npy" for index in range(len(first))], 0

    def write_headers() -> None:  # NumPy leaves room in them for any number of rows
        for file, array in zip(files, first, strict=True):
            file.seek(0)
            write_npy_header(file, array.dtype, (rows, *array.shape[1:]))

    with ExitStack() as stack:
        files = [stack.enter_context((folder / name).open("wb")) for name in names]
        write_headers()
        for chunk in itertools.chain([first], chunks):
            if [array.shape[1:] for array in chunk] != [array.shape[1:] for array in first]:
                raise _ShapesDiffer
            for file, array in zip(files, chunk, strict=True):
                file.write(array.tobytes())
            rows += len(chunk[0])
            supervisor.show_progress()
        write_headers()
    layout = tf.nest.pack_sequence_as(source.dataset.element_spec, names)
    return Entry(source.name, rows, layout, len(first[0]) if source.batched else None, source.shuffled)


def _chunks(source: Source) -> Iterator[list[Array]]:
    batches = source.dataset if source.batched else source.dataset.batch(_ROWS_A_READ)
    try:
        for batch in batches.prefetch(1):
            yield [tensor.numpy() for tensor in tf.nest.flatten(batch)]
    except tf.errors.InvalidArgumentError as error:
        if "batch" in error.message and "shape" in error.message.lower():
            raise _ShapesDiffer from None
        raise


def _dataset_of(path: Path, entry: Entry, structure: object = None) -> tf.data.Dataset:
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
