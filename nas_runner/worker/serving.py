"""Put a study's preprocessing in front of its models, in stock Keras layers; and run a saved model."""

import inspect
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from nas_runner.data.manifest import Manifest
from nas_runner.data.splits import map_leaves, window_rows
from nas_runner.data.transforms.recipe import Feature, Recipe, input_names
from nas_runner.errors import UsageError
from nas_runner.protocol import ExportTask, PredictTask, Progress, SpaceSource
from nas_runner.worker.adapters.importing import import_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import one_line

_BATCH = 256
_UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"


def export(task: ExportTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("saving")
    manifest = Manifest.from_dict(task.data) if task.data else None
    members = [_load(path, task.space) for path in task.models]
    known = getattr(members[0], "inputs", None) or []
    if manifest is None:
        x = inputs = [keras.Input(tensor.shape[1:], dtype=tensor.dtype) for tensor in known]
        x = inputs = inputs if inputs[1:] else inputs[0]
    elif manifest.recipe and manifest.recipe.changes_inputs:
        inputs, x = _preprocessing(manifest.recipe)
    else:
        dtype = known[0].dtype if len(known) == 1 else None
        x = inputs = map_leaves(lambda shape: keras.Input(shape, dtype=dtype), manifest.input_shape)
    for number, member in enumerate(members):
        member.name = f"model_{number}"
    outputs = [member(x) for member in members]
    output = keras.tree.map_structure(lambda *each: layers.Average()(each), *outputs) if outputs[1:] else outputs[0]
    if manifest and (scale := getattr(manifest.targets, "scale", None)):
        output = layers.Rescaling(scale, manifest.targets.usual)(output)
    keras.Model(inputs, output).save(task.output)


def predict(task: PredictTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("validation")
    models = [_load(path, task.space) for path in task.models]
    x = map_leaves(lambda path: np.load(path, mmap_mode="r"), task.x)
    rows = np.load(task.rows) if task.rows else np.arange(len(keras.tree.flatten(x)[0]))
    outputs = []
    for start in range(0, len(rows), _BATCH):
        chosen = window_rows(rows[start : start + _BATCH], task.window)
        batch = map_leaves(lambda array, chosen=chosen: tf.constant(array[chosen]), x)
        outputs.append(np.mean([model.predict_on_batch(batch) for model in models], axis=0))
        supervisor.send(Progress())
    np.save(task.output, np.concatenate(outputs))


def _load(path: Path, space: SpaceSource | None) -> Any:
    def load(custom: dict[str, Any]) -> Any:
        return keras.saving.load_model(path, custom, compile=False, safe_mode=space is None)

    try:
        return load({})
    except Exception as error:
        if space is None:
            raise UsageError(
                f"{path} cannot be loaded safely by stock Keras ({one_line(error)}). A model with Lambda or custom "
                "layers must be loaded from Python, with its code."
            ) from None
    names = vars(import_space(space).module)
    return load({name: value for name, value in names.items() if inspect.isclass(value) or inspect.isfunction(value)})


def _preprocessing(recipe: Recipe) -> tuple[Any, Any]:
    """The inputs for raw data, and what `Recipe.encode` would make of it."""
    if recipe.mean is not None and recipe.scale is not None:
        raw = keras.Input(recipe.layout.shape)
        factors = 1 / np.array(recipe.scale)
        scaled = layers.Rescaling(factors.tolist())(layers.Rescaling(1.0, (-np.array(recipe.mean)).tolist())(raw))
        return raw, ops.nan_to_num(scaled)
    shape, inputs, parts = (recipe.layout.window,) if recipe.layout.window else (), {}, []
    for feature, name in zip(recipe.features, input_names(recipe.layout).values(), strict=True):
        inputs[name] = keras.Input(shape, name=name, dtype="float32" if feature.vocabulary is None else "string")
        parts += _encoded(feature, inputs[name])
    return inputs, ops.concatenate(parts, axis=-1)


def _encoded(feature: Feature, values: Any) -> list[Any]:
    if feature.vocabulary is not None:
        index = layers.StringLookup(vocabulary=feature.vocabulary, oov_token=_UNSEEN)(values)
        return [ops.one_hot(index, len(feature.vocabulary) + 1)[..., 1:]]
    values = ops.expand_dims(values, -1)
    filled = ops.nan_to_num(values, nan=feature.fill)
    parts = [(filled - feature.mean) * (1 / feature.scale)] if feature.scale else []
    for period in feature.periods:
        angle = ops.mod(filled, period) * (2 * math.pi / period)
        parts += [ops.sin(angle), ops.cos(angle)]
    return parts + [ops.cast(ops.isnan(values), "float32")] * feature.marks_missing
