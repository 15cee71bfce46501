"""Run an exported model on raw rows, with or without their labels."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.manifest import Manifest
from nas_runner.data.readers.npz import read_unlabelled
from nas_runner.data.readers.registry import check_readable, read_like
from nas_runner.data.splits import Array, map_leaves
from nas_runner.data.targets import Target, plain_labels
from nas_runner.data.text import spelled_as
from nas_runner.data.transforms.recipe import Feature, input_names
from nas_runner.errors import UsageError
from nas_runner.models.card import read_card
from nas_runner.models.jobs import outputs_of
from nas_runner.models.scores import class_probabilities, has_one_label, score

_log = logging.getLogger("nas_runner")


def predict(model: Path, data: Path) -> pd.DataFrame:
    """A row for each of the file's, in its order. One that ends no whole window stays empty."""
    manifest = read_card(model)
    samples, outputs = _run(model, manifest, data, labelled=False)
    frame = _as_frame(manifest.targets if manifest else None, outputs)
    if samples.order is not None:
        frame.index = pd.Index(samples.order if samples.usable is None else samples.order[samples.usable])
        frame = frame.convert_dtypes(convert_floating=False) if frame.prediction.dtype.kind == "i" else frame
        frame = frame.reindex(range(len(samples.order)))
    if manifest and _layout(manifest).kind == "images" and (files := _image_files(data)):
        frame["file"] = files
    return frame


def evaluate(model: Path, data: Path) -> dict[str, Any]:
    manifest = read_card(model)
    if manifest is None:
        raise UsageError(
            f"{model} was trained by a script on its own data, so its labels are not known. Use `predict`."
        )
    samples, outputs = _run(model, manifest, data, labelled=True)
    assert samples.y is not None
    y = samples.y if samples.usable is None else samples.y[samples.usable]
    return score(manifest.targets, _truth(manifest.targets, y, outputs), outputs)


def _layout(manifest: Manifest) -> Layout:
    if not isinstance(manifest.targets, Target) or not isinstance(manifest.input_shape, tuple):
        raise UsageError("A file cannot feed a model with several inputs or outputs. Load the model with Keras.")
    return manifest.recipe.layout if manifest.recipe else Layout("arrays", manifest.input_shape)


def _run(model: Path, manifest: Manifest | None, data: Path, *, labelled: bool) -> tuple[Samples, Array]:
    if not data.is_file() or manifest is None or _layout(manifest).kind != "images":
        check_readable(data)
    notes: list[str] = []
    if manifest is None and data.suffix.lower() not in (".npy", ".npz"):
        raise UsageError(f"{model} was trained by a script, so it takes only arrays as that made them: .npy or .npz.")
    samples = read_like(data, _layout(manifest), notes, labelled=labelled) if manifest else read_unlabelled(data)
    x = samples.x
    if manifest and manifest.recipe and (features := manifest.recipe.features):
        names = input_names(manifest.recipe.layout)
        x = {names[feature.column]: _as_input(feature, x[feature.column], notes) for feature in features}
    for note in notes:
        _log.info(note)
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.npy") for number in range(2**31))

        def saved(array: Array) -> Path:
            np.save(path := next(paths), array)
            return path

        rows = None if samples.usable is None else saved(samples.usable)
        return samples, outputs_of(
            [model], None, map_leaves(saved, x), rows, manifest.window if manifest else None, Path(folder)
        )


def _as_input(feature: Feature, values: Array, notes: list[str]) -> Array:
    if feature.vocabulary is None:
        return values.astype(np.float32)
    words = spelled_as(values, feature.vocabulary)
    if unseen := sorted({*words.tolist()} - {"", *feature.vocabulary}):
        notes.append(
            f"'{feature.column}' has {len(unseen)} categories that the model never saw, such as '{unseen[0]}'."
        )
    return words


def _as_frame(target: Target | None, outputs: Array) -> pd.DataFrame:
    flat = outputs.reshape(len(outputs), -1)
    classes = target.classes if target and has_one_label(target, outputs) else None
    if target is None and flat.shape[1] > 1 and flat.min() >= 0 and np.allclose(flat.sum(axis=1), 1, atol=1e-3):
        classes = tuple(range(flat.shape[1]))
    if classes is None:
        return pd.DataFrame(flat, columns=["prediction", *(f"prediction_{i}" for i in range(1, flat.shape[1]))])
    probabilities = class_probabilities(flat)
    frame = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in classes])
    frame.insert(0, "prediction", np.array(classes)[probabilities.argmax(axis=1)])
    return frame


def _truth(target: Target, y: Array, outputs: Array) -> Array:
    if not has_one_label(target, outputs):
        return y
    if y.size > len(y):
        return np.asarray(y.argmax(axis=1))
    numbers = {str(label): number for number, label in enumerate(target.classes or ())}
    labels = spelled_as(plain_labels(y).ravel().astype(str), numbers).tolist()
    truth = np.array([numbers.get(label, -1) for label in labels])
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


def _image_files(data: Path) -> list[str]:
    from nas_runner.data.readers.images import image_files

    return [str(file) for file in image_files(data)]
