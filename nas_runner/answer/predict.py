"""Run an exported model on raw rows, with or without their labels."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from nas_runner.answer.source import Source
from nas_runner.api.results import Scores
from nas_runner.data import in_memory
from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, leaves
from nas_runner.data.partitions import thinned
from nas_runner.data.problems.forecast.frame import forecast_frame, last_windows
from nas_runner.data.problems.forecast.scores import score_log
from nas_runner.data.readers.named_arrays import by_name, has_named_parts, part_in, part_like
from nas_runner.data.readers.npz import arrays_in
from nas_runner.data.readers.registry import check_readable, read_cells, read_like
from nas_runner.data.scoring.importance import Shuffles
from nas_runner.data.scoring.metrics import chosen_classes, class_probabilities
from nas_runner.data.scoring.scores import has_one_label, joined, output_names, score
from nas_runner.data.splits import checked_split, target_rows
from nas_runner.data.targets import Target, plain_labels
from nas_runner.errors import UsageError
from nas_runner.jobs.datasets import arrays_of
from nas_runner.jobs.given import scratch_folder
from nas_runner.utils.words import counted, log_notes

_log = logging.getLogger("nas_runner")


def predict(model: Source, data: object, keep: list[str], *, backtest: bool = False) -> pd.DataFrame:
    """Give a row for each of the data's, in its order. One that is empty, or ends no whole window, stays empty."""
    manifest = model.manifest
    if backtest and not (manifest and manifest.forecast):
        raise UsageError(
            f"--backtest is for a model that was searched with --forecast, which {model.name} is not. Leave it out."
        )
    with _as_file(data, manifest, labelled=False) as (path, table):
        frame = _predict_file(model, path, keep, backtest=backtest)
    if table is None or (manifest and manifest.forecast):
        return frame
    frame = frame.reindex(range(len(table))).set_axis(table.index)
    return frame.assign(**{name: table[name] for name in keep if name in table and f"{name}_kept" not in frame})


def evaluate(model: Source, data: object) -> Scores:
    manifest = model.manifest
    if manifest is None:
        raise UsageError(
            f"{model.name} was trained by a script on its own data, so its labels are not known. Use `predict`."
        )
    with _as_file(data, manifest, labelled=True) as (path, _):
        samples = _read(model, path, labelled=True)
        if not isinstance(target := manifest.targets, Target):
            truths = leaves(part_like(arrays_in(path), "y", manifest.targets, path))
            triples = zip(leaves(manifest.targets), truths, model.run(samples.x, None), strict=True)
            return joined(manifest.targets, [score(own, _truth(own, y, found), found) for own, y, found in triples])
    assert samples.y is not None
    y, ends = samples.y, samples.usable
    if ends is not None:
        ends = thinned(ends, target.outputs, "test") if manifest.forecast else ends
        y = y[target_rows(ends, manifest.steps_ahead)]
    shuffles = Shuffles.plan(manifest, len(y))
    x = shuffles.after_columns(samples.x) if shuffles and isinstance(samples.x, dict) else samples.x
    outputs = model.run(x, ends)[0]
    truth = _truth(target, y, outputs)
    if samples.history is not None and ends is not None:
        history = target.numbers_of(samples.history) if target.classes else samples.history
        return score_log(_layout(manifest), target, truth, outputs, history, ends)
    scores = score(target, truth, outputs[: len(y)])
    if shuffles:
        scores["importance"] = shuffles.importance(target, truth, outputs)
    return scores


def _predict_file(model: Source, data: Path, keep: list[str], *, backtest: bool) -> pd.DataFrame:
    manifest, samples = model.manifest, _read(model, data, labelled=False)
    layout = _layout(manifest)
    if layout.forecast:
        samples = samples if backtest else replace(samples, usable=last_windows(samples))
        return forecast_frame(layout, samples, model.run(samples.x, samples.usable)[0], data, keep, backtest=backtest)
    kept = read_cells(data, layout, keep) if keep else {}
    outputs = model.run(samples.x, samples.usable)
    targets = leaves(manifest.targets) if manifest else [None] * len(outputs)
    frames = [_as_frame(target, own) for target, own in zip(targets, outputs, strict=False)]
    frame = frames[0]
    if len(frames) > 1:
        names = output_names(manifest.targets if manifest else outputs)
        frame = pd.concat([own.add_prefix(f"{name}_") for name, own in zip(names, frames, strict=True)], axis=1)
    if samples.order is not None:
        frame.index = pd.Index(samples.order if samples.usable is None else samples.order[samples.usable])
        if frame.prediction.dtype.kind == "i":  # so that an empty row does not turn the labels into floats
            frame = frame.astype({"prediction": "Int64"})
        frame = frame.reindex(range(max(samples.files or samples.order) + 1))
    if samples.files:
        frame["file"] = pd.Series({row: str(file) for row, file in samples.files.items()})
    for place, (name, cells) in enumerate(kept.items()):
        frame.insert(place, f"{name}_kept" if name in frame else name, cells[: len(frame)])
    return frame


@contextmanager
def _as_file(data: object, manifest: Manifest | None, *, labelled: bool) -> Iterator[tuple[Path, pd.DataFrame | None]]:
    """Give the data's file, and the table that it was made of if that was in memory."""
    if isinstance(data, str):
        yield Path(data).expanduser(), None
        return
    layout = _layout(manifest)
    layout = layout.table if layout.table and isinstance(data, pd.DataFrame) else layout
    targets = [layout.target.name] if layout.target else [*by_name(manifest.targets)] if manifest else []
    columns = tuple(name for name in layout.names if name not in targets)
    if isinstance(data, pd.DataFrame) and manifest and isinstance(manifest.input_shape, dict):
        data = dict(data.items())
    with scratch_folder() as folder:
        expected = in_memory.Expected(tuple(targets), layout.kind == "table", columns, labelled)
        path, table = in_memory.write(arrays_of(data, "data"), folder / "data", "data", expected)
        yield path, data if isinstance(data, pd.DataFrame) else table


def _layout(manifest: Manifest | None) -> Layout:
    if manifest is None or not isinstance(manifest.input_shape, tuple):
        return Layout("unknown")
    return manifest.recipe.layout if manifest.recipe else Layout("arrays", cast(tuple[int, ...], manifest.input_shape))


def _read(model: Source, data: Path, *, labelled: bool) -> Samples:
    """Read a file's samples as the exported model takes them."""
    manifest, notes = model.manifest, list[str]()
    if manifest and not (isinstance(manifest.input_shape, tuple) and isinstance(manifest.targets, Target)):
        return _read_several(manifest, data, labelled=labelled)
    if manifest is None and data.suffix.lower() not in (".npy", ".npz"):
        raise UsageError(
            f"{model.name} was trained by a script, so it takes only arrays as that made them: .npy or .npz."
        )
    if manifest is None and data.suffix == ".npz" and has_named_parts([*(arrays := arrays_in(data))]):
        return Samples(part_in(arrays, "x") or {}, None)
    samples = read_like(data, _layout(manifest), notes, labelled=labelled)
    x = manifest.recipe.as_inputs(samples.x, notes) if manifest and manifest.recipe else samples.x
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


def _as_frame(target: Target | None, outputs: Array) -> pd.DataFrame:
    flat = outputs.reshape(len(outputs), -1)
    classes = target.classes if target and has_one_label(target, outputs) else None
    if target is None and flat.shape[1] > 1 and flat.min() >= 0 and np.allclose(flat.sum(axis=1), 1, atol=1e-3):
        classes = tuple(range(flat.shape[1]))
    if classes is None:
        return pd.DataFrame(flat, columns=["prediction", *(f"prediction_{i}" for i in range(1, flat.shape[1]))])
    probabilities = class_probabilities(flat)
    frame = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in classes])
    frame.insert(
        0, "prediction", np.array(classes)[chosen_classes(probabilities, target.threshold if target else None)]
    )
    return frame


def _truth(target: Target, y: Array, outputs: Array) -> Array:
    if not has_one_label(target, outputs):
        return y
    if y.size > len(y):
        return np.asarray(y.argmax(axis=1))
    truth, labels = target.numbers_of(y), plain_labels(y).ravel()
    if (truth < 0).all():
        raise UsageError(
            f"The file's labels, such as '{labels[0]}', are not the model's: {target.classes}. Write them alike."
        )
    if unknown := int((truth < 0).sum()):
        _log.warning(
            f"The model never saw the label of {counted(unknown, 'row')}, such as '{labels[int(truth.argmin())]}'. "
            "Such rows count as wrong."
        )
    return truth
