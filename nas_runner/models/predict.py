"""Run an exported model on raw rows, with or without their labels."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array
from nas_runner.data.partitions import thinned
from nas_runner.data.readers.images import image_files
from nas_runner.data.readers.registry import read_cells, read_like
from nas_runner.data.splits import target_rows
from nas_runner.data.targets import Target, plain_labels
from nas_runner.documents import Scores
from nas_runner.errors import UsageError
from nas_runner.isolation.base import Slot
from nas_runner.models.card import read_card
from nas_runner.models.forecasts import forecast_frame, last_windows
from nas_runner.models.importance import Shuffles
from nas_runner.models.jobs import outputs_of
from nas_runner.models.log_scores import score_log
from nas_runner.models.scores import has_one_label, score
from nas_runner.protocol import Member, Predictor
from nas_runner.scoring.metrics import chosen_classes, class_probabilities
from nas_runner.utils.words import log_notes

_SEVERAL = "A file cannot feed a model with several inputs or outputs. Load the model with Keras."
_log = logging.getLogger("nas_runner")


def predict(model: Path, data: Path, keep: list[str], *, backtest: bool = False) -> pd.DataFrame:
    """Give a row for each of the file's, in its order. One that is empty, or ends no whole window, stays empty."""
    manifest = read_card(model)
    if backtest and not (manifest and manifest.forecast):
        raise UsageError(
            f"--backtest is for a model that was searched with --forecast, which {model} is not. Leave it out."
        )
    samples = _read(model, manifest, data, labelled=False)
    if manifest and manifest.forecast:
        samples = samples if backtest else replace(samples, usable=last_windows(samples))
        return forecast_frame(_layout(manifest), samples, _run(model, manifest, samples), data, keep, backtest=backtest)
    kept = read_cells(data, _layout(manifest) if manifest else Layout("unknown"), keep) if keep else {}
    frame = _as_frame(_target(manifest) if manifest else None, _run(model, manifest, samples))
    if samples.order is not None:
        frame.index = pd.Index(samples.order if samples.usable is None else samples.order[samples.usable])
        if frame.prediction.dtype.kind == "i":  # so that an empty row does not turn the labels into floats
            frame = frame.astype({"prediction": "Int64"})
        frame = frame.reindex(range(samples.order.max() + 1))
    files = image_files(data) if manifest and _layout(manifest).kind == "images" else []
    if files:
        frame["file"] = [str(file) for file in files]
    for place, (name, cells) in enumerate(kept.items()):
        frame.insert(place, f"{name}_kept" if name in frame else name, cells[: len(frame)])
    return frame


def evaluate(model: Path, data: Path) -> Scores:
    manifest = read_card(model)
    if manifest is None:
        raise UsageError(
            f"{model} was trained by a script on its own data, so its labels are not known. Use `predict`."
        )
    samples, target = _read(model, manifest, data, labelled=True), _target(manifest)
    assert samples.y is not None
    y, ends = samples.y, samples.usable
    if ends is not None:
        ends = thinned(ends, target.outputs, "test") if manifest.forecast else ends
        y, samples = y[target_rows(ends, manifest.steps_ahead)], replace(samples, usable=ends)
    shuffles = Shuffles.plan(manifest, len(y))
    if shuffles and isinstance(samples.x, dict):
        samples = replace(samples, x=shuffles.after_columns(samples.x))
    outputs = _run(model, manifest, samples)
    truth = _truth(target, y, outputs)
    if samples.history is not None and ends is not None:
        history = target.numbers_of(samples.history) if target.classes else samples.history
        return score_log(_layout(manifest), target, truth, outputs, history, ends)
    scores = score(target, truth, outputs[: len(y)])
    if shuffles:
        scores["importance"] = shuffles.importance(target, truth, outputs)
    return scores


def _target(manifest: Manifest) -> Target:
    if not isinstance(manifest.targets, Target):
        raise UsageError(_SEVERAL)
    return manifest.targets


def _layout(manifest: Manifest) -> Layout:
    if not isinstance(manifest.targets, Target) or not isinstance(manifest.input_shape, tuple):
        raise UsageError(_SEVERAL)
    return manifest.recipe.layout if manifest.recipe else Layout("arrays", cast(tuple[int, ...], manifest.input_shape))


def _read(model: Path, manifest: Manifest | None, data: Path, *, labelled: bool) -> Samples:
    """Read a file's samples as the exported model takes them."""
    notes: list[str] = []
    if manifest is None and data.suffix.lower() not in (".npy", ".npz"):
        raise UsageError(f"{model} was trained by a script, so it takes only arrays as that made them: .npy or .npz.")
    samples = read_like(data, _layout(manifest) if manifest else Layout("unknown"), notes, labelled=labelled)
    x = manifest.recipe.as_inputs(samples.x, notes) if manifest and manifest.recipe else samples.x
    log_notes(notes)
    return replace(samples, x=x)


def _run(model: Path, manifest: Manifest | None, samples: Samples) -> Array:
    predictor = Predictor([Member(model.absolute())])
    return outputs_of(predictor, samples.x, samples.usable, manifest.window if manifest else None, Slot())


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
            f"{unknown} rows have a label that the model never saw, such as '{labels[int(truth.argmin())]}': they "
            "count as wrong."
        )
    return truth
