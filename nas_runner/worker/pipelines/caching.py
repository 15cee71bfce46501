"""Run a pipeline once, and serve what it gave to every trial: as mapped arrays where shapes are fixed."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

import keras

from nas_runner.data.mapped import map_npy, write_npy_header
from nas_runner.data.nested import Array
from nas_runner.data.pipeline_cache import Entry, PipelineCache, entries_in
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import Note
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.pipelines.base import Source

ROWS_A_READ = 256
_MANY_ENTRIES = 4

_current: ContextVar[tuple[PipelineCache, SupervisorConnection] | None] = ContextVar("cache", default=None)


class ShapesDiffer(Exception):
    pass


@contextmanager
def using(cache: PipelineCache, supervisor: SupervisorConnection) -> Iterator[None]:
    token = _current.set((cache, supervisor))
    try:
        yield
    finally:
        _current.reset(token)


def cache_in_use() -> PipelineCache | None:
    context = _current.get()
    return context[0] if context else None


def arrays_in(path: Path, entry: Entry) -> tuple[Split[Array], int | None] | None:
    """Give an entry's arrays and their batch size, if they are laid out as a split is."""
    if not isinstance(entry.layout, list):
        return None
    files: Split[str] = Split(*entry.layout)
    if not all(isinstance(name, str) for name in files.leaves):  # nested more deeply than a split can be
        return None
    return files.map(lambda name: map_npy(path / name)), entry.batch_size


def entry_for(key: str, open_it: Callable[[], Source]) -> tuple[Path, Entry]:
    context = _current.get()
    assert context is not None
    cache, supervisor = context

    def fill(draft: Path) -> Entry:
        source = open_it()
        if source.infinite:
            raise UsageError(
                f"{source.name}() repeats for ever, so it cannot be cached. "
                "Take the repetition out, or repeat after nas_runner.cached(…)."
            )
        _warn(source, cache, supervisor)
        with supervisor.marked("cache"):
            return source.write(draft, supervisor)

    return cache.get(key, fill)


def _warn(source: Source, cache: PipelineCache, supervisor: SupervisorConnection) -> None:
    if kinds := source.random_stages():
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


def write_arrays(
    source: Source, chunks: Iterator[list[Array]], element: object, folder: Path, supervisor: SupervisorConnection
) -> Entry:
    """Write rows that come in chunks, each with the arrays of an `element` in Keras's flat order."""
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
                raise ShapesDiffer
            for file, array, like in zip(files, chunk, first, strict=True):
                file.write(array.astype(like.dtype, casting="same_kind", copy=False).tobytes())
            rows += len(chunk[0])
            supervisor.show_progress()
        write_headers()
    layout = keras.tree.pack_sequence_as(element, names)
    return Entry(source.name, rows, layout, len(first[0]) if source.batched else None, source.shuffled)
