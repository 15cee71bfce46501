"""Run an exported model on raw rows, with or without their labels."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from nas_runner.answer.model_runner import ModelRunner
from nas_runner.api.results import Scores
from nas_runner.data import in_memory
from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.history import History
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.problems import problem_of
from nas_runner.data.problems.row_frame import with_all_rows
from nas_runner.data.readers.named_arrays import by_name, has_named_parts, part_in, part_like
from nas_runner.data.readers.npz import arrays_in
from nas_runner.data.readers.registry import check_readable, read_cells, read_like
from nas_runner.data.readers.tables.parquet import GivenTable
from nas_runner.data.scoring.labelled import LabelledRows, score_rows
from nas_runner.data.splits import checked_split
from nas_runner.data.targets import Target, plain_labels
from nas_runner.errors import UsageError
from nas_runner.jobs.datasets import arrays_of
from nas_runner.utils.files import scratch_folder
from nas_runner.utils.words import counted, log_notes

_log = logging.getLogger("nas_runner")


class UnknownLabels(UsageError):
    """No row has one of the model's classes."""


class _Source(NamedTuple):
    path: Path
    reader: GivenTable | None = None  # of a table in memory, whose path is only a name
    frame: pd.DataFrame | None = None  # that table


def predict(model: ModelRunner, data: object, keep: list[str], *, backtest: bool = False) -> pd.DataFrame:
    """Give a row for each of the data's, in its order. One that is empty, or ends no whole window, stays empty."""
    manifest, layout = model.manifest, _layout(model.manifest)
    problem = problem_of(layout)
    if backtest and problem.answers_each_row:
        raise UsageError(
            f"--backtest is for a model that was searched with --forecast, which {model.name} is not. Leave it out."
        )
    with _as_source(data, manifest, labelled=False) as source:
        samples = problem.to_predict(_read(model, source, labelled=False), backtest=backtest)
        read = partial(read_cells, source.path, layout, reader=source.reader)
        kept = read(keep)
        outputs = model.run(samples.x, samples.usable)
        frame = problem.lay_out(manifest.targets if manifest else None, samples, outputs, kept, read)
    if (table := source.frame) is None or not problem.answers_each_row:
        return frame
    frame = with_all_rows(frame, len(table))
    frame.index = table.index
    as_given = {name: table[name] for name in keep if name in table and f"{name}_kept" not in frame}
    return frame.assign(**as_given) if as_given else frame


def evaluate(model: ModelRunner, data: object) -> Scores:
    manifest = model.manifest
    if manifest is None:
        raise UsageError(
            f"{model.name} was trained by a script on its own data, so its labels are not known. Use `predict`."
        )
    with _as_source(data, manifest, labelled=True) as source:
        samples, target, path = _read(model, source, labelled=True), manifest.targets, source.path
        labels = samples.y if isinstance(target, Target) else part_like(arrays_in(path), "y", manifest.targets, path)
    assert labels is not None
    return score_samples(model, samples, labels)


def score_samples(model: ModelRunner, samples: Samples, labels: Nested[Array]) -> Scores:
    manifest = model.manifest
    assert manifest is not None
    target, ys, ends, history = manifest.targets, leaves(labels), samples.usable, samples.history
    if ends is not None:
        ends = manifest.problem.thinned(ends, "test")
        ys = [y[manifest.problem.target_rows(ends)] for y in ys]
    if history is not None and isinstance(target, Target) and target.classes:
        history = History(target.numbers_of(history.values))
    truths = [_numbered(own, y) for own, y in zip(leaves(target), ys, strict=True)]
    return score_rows(manifest, model.run, LabelledRows(samples.x, truths, ends, history))


@contextmanager
def _as_source(data: object, manifest: Manifest | None, *, labelled: bool) -> Iterator[_Source]:
    if isinstance(data, str):
        yield _Source(Path(data).expanduser())
        return
    layout = _layout(manifest)
    layout = layout.table if layout.table and isinstance(data, pd.DataFrame) else layout
    targets = [layout.target.name] if layout.target else [*by_name(manifest.targets)] if manifest else []
    columns = tuple(name for name in layout.names if name not in targets)
    if isinstance(data, pd.DataFrame) and manifest and isinstance(manifest.input_shape, dict):
        data = dict(data.items())
    expected = in_memory.Expected(tuple(targets), layout.kind == "table", columns, labelled)
    given = in_memory.as_table(arrays_of(data, "data"), "data", expected)
    if isinstance(given, pd.DataFrame):
        yield _Source(Path("DataFrame"), GivenTable(in_memory.as_arrow(given, "data", ())), given)
        return
    with scratch_folder() as folder:
        path, _ = in_memory.write(given, folder / "data", "data", expected)
        yield _Source(path, frame=data if isinstance(data, pd.DataFrame) else None)


def _layout(manifest: Manifest | None) -> Layout:
    if manifest is None or not isinstance(manifest.input_shape, tuple):
        return Layout("unknown")
    return manifest.recipe.layout if manifest.recipe else Layout("arrays", cast(tuple[int, ...], manifest.input_shape))


def _read(model: ModelRunner, source: _Source, *, labelled: bool) -> Samples:
    """Read a file's samples as the exported model takes them."""
    manifest, notes, data = model.manifest, list[str](), source.path
    if manifest and not (isinstance(manifest.input_shape, tuple) and isinstance(manifest.targets, Target)):
        return _read_several(manifest, data, labelled=labelled)
    if manifest is None and data.suffix.lower() not in (".npy", ".npz"):
        raise UsageError(
            f"{model.name} was trained by a script, so it takes only arrays as that made them: .npy or .npz."
        )
    if manifest is None and data.suffix == ".npz" and has_named_parts([*(arrays := arrays_in(data))]):
        return Samples(part_in(arrays, "x") or {}, None)
    samples = read_like(data, _layout(manifest), notes, labelled=labelled, reader=source.reader)
    x, recipe = samples.x, manifest and manifest.recipe
    if recipe and recipe.takes_text and recipe.layout.forecast and samples.order is not None:
        recipe.as_inputs(samples.take(samples.order >= 0).x, notes)  # so that no warning counts rows that were added
        x = recipe.as_inputs(x, [])
    elif recipe:
        x = recipe.as_inputs(x, notes)
    log_notes(notes)
    return replace(samples, x=x)


def _read_several(manifest: Manifest, data: Path, *, labelled: bool) -> Samples:
    """Read the inputs of a model with several inputs or outputs, and its `y` if that is one array."""
    check_readable(data)
    if data.suffix.lower() != ".npz":
        raise UsageError(
            f"The model has several inputs or outputs, which {data.name} cannot hold. "
            "Give an .npz file with an array for each, or from Python a dict of arrays."
        )
    arrays = arrays_in(data)
    x = part_like(arrays, "x", manifest.input_shape, data)
    for (name, shape), rows in zip(by_name(manifest.input_shape).items(), leaves(x), strict=True):
        found = rows.shape[1:] or (1,)
        if len(found) != len(shape) or any(size not in (None, own) for size, own in zip(shape, found, strict=True)):
            raise UsageError(
                f"The input '{name}' has samples shaped {found}, but the model's are {shape}. Make them alike."
            )
    y = part_like(arrays, "y", manifest.targets, data) if labelled else leaves(x)[0]
    checked_split((x, y), data.name)
    return Samples(x, y if labelled and isinstance(y, np.ndarray) else None)


def _numbered(target: Target, y: Array) -> Array:
    """Give each row's label its class's number, or -1 if it is none of them."""
    if not target.classes or y.size > len(y):
        return y
    truth, labels = target.numbers_of(y), plain_labels(y).ravel()
    if (truth < 0).all():
        raise UnknownLabels(
            f"The file's labels, such as '{labels[0]}', are not the model's: {target.classes}. Write them alike."
        )
    if unknown := int((truth < 0).sum()):
        _log.warning(
            f"The model never saw the label of {counted(unknown, 'row')}, such as '{labels[int(truth.argmin())]}'. "
            "Such rows count as wrong."
        )
    return truth
