"""Run a predictor, or assemble it into one model of stock Keras layers."""

import builtins
import inspect
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from nas_runner.data.nested import Nested, map_leaves
from nas_runner.data.splits import window_rows
from nas_runner.data.targets import Target
from nas_runner.errors import UsageError
from nas_runner.protocol import Predictor, PredictTask, Progress, SpaceSource
from nas_runner.scoring.intervals import Intervals
from nas_runner.scoring.metrics import LEAST_PROBABILITY
from nas_runner.worker.adapters.registry import load_space
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import one_line

# A model may widen each input value a thousandfold, so long samples come in smaller batches.
_BATCH, _SMALLEST_BATCH, _VALUES_A_BATCH = 256, 32, 50_000


def predict(task: PredictTask, supervisor: SupervisorConnection) -> None:
    supervisor.enter("validation")
    models = _load_members(task.predictor)
    x = keras.tree.map_structure(lambda part: np.load(part, mmap_mode="r") if isinstance(part, Path) else part, task.x)
    rows = np.load(task.rows) if task.rows else np.arange(len(keras.tree.flatten(x)[0]))
    values = (task.window or 1) * sum(array[:1].size for array in keras.tree.flatten(x))
    outputs, size = [], min(_BATCH, max(_SMALLEST_BATCH, _VALUES_A_BATCH // values))
    for start in range(0, len(rows), size):
        chosen = window_rows(rows[start : start + size], task.window)
        batch = keras.tree.map_structure(lambda array, chosen=chosen: tf.constant(array[chosen]), x)
        outputs.append(_combined(task.predictor, [model.predict_on_batch(batch) for model in models]))
        supervisor.send(Progress())
    np.save(task.output, np.concatenate(outputs))


def assemble(predictor: Predictor) -> keras.Model:
    """Put the preprocessing in front of the members, and the target's own units behind their mean."""
    models, data = _load_members(predictor), predictor.data
    known = getattr(models[0], "inputs", None) or []
    inputs: Nested[keras.KerasTensor]
    if data is None:
        copies = [keras.Input(tensor.shape[1:], dtype=tensor.dtype) for tensor in known]
        x = inputs = copies if len(copies) > 1 else copies[0]
    elif data.recipe and data.recipe.changes_inputs:
        inputs, x = data.recipe.layers()
    else:
        dtype = known[0].dtype if len(known) == 1 else None
        x = inputs = map_leaves(lambda shape: keras.Input(shape, dtype=dtype), data.input_shape)
    for number, model in enumerate(models):
        model.name = f"model_{number}"
    output = _combined(predictor, [model(x) for model in models])
    if data and data.forecast:
        output = keras.layers.Reshape((data.forecast.steps, len(data.forecast.targets)))(output)
    if predictor.intervals:
        output = _around(output, x, predictor.intervals)
    if data and isinstance(data.targets, Target) and data.targets.scale:
        output = keras.layers.Rescaling(data.targets.scale, data.targets.usual)(output)
    return keras.Model(inputs, keras.ops.moveaxis(output, 1, -1) if predictor.intervals else output)


def _around(forecast: keras.KerasTensor, x: keras.KerasTensor, intervals: Intervals) -> keras.KerasTensor:
    """Do what `Intervals.around` does, but leave the targets in the last axis, along which they are rescaled."""
    spreads = keras.ops.std(x[:, :, : len(intervals.floor)], axis=1)
    spreads = keras.layers.Rescaling(1.0, intervals.floor.tolist())(spreads)
    offsets = intervals.offsets.transpose(2, 0, 1)
    widths = keras.layers.EinsumDense("bt,qst->bqst", offsets.shape, trainable=False, name="intervals")
    output = keras.ops.expand_dims(forecast, 1) + widths(spreads)
    widths.set_weights([offsets])
    return output


def _combined(predictor: Predictor, outputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    """Average the members' outputs, and calibrate that. Arrays serve as well as tensors."""
    mean = _weighted_mean(predictor, outputs)
    if predictor.temperature == 1:
        return mean

    def tempered(probabilities: keras.KerasTensor) -> keras.KerasTensor:
        return keras.ops.log(keras.ops.clip(probabilities, LEAST_PROBABILITY, 1)) / predictor.temperature

    if mean.shape[-1] == 1:
        return keras.ops.sigmoid(tempered(mean) - tempered(1 - mean))
    return keras.ops.softmax(tempered(mean))


def _weighted_mean(predictor: Predictor, outputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    total = sum(member.weight for member in predictor.members)

    def mean(*each: keras.KerasTensor) -> keras.KerasTensor:
        first, *others = (own * (member.weight / total) for own, member in zip(each, predictor.members, strict=True))
        return sum(others, first)

    return keras.tree.map_structure(mean, *outputs) if len(outputs) > 1 else outputs[0]


def _load_members(predictor: Predictor) -> list[keras.Model]:
    return [load_member(member.model, predictor.space) for member in predictor.members]


def load_member(path: Path, space: SpaceSource | None) -> keras.Model:
    def load(custom: dict[str, object]) -> keras.Model:
        return keras.saving.load_model(path, custom, compile=False, safe_mode=space is None)

    try:
        return load({})
    except Exception as error:
        if space is None:
            raise UsageError(
                f"{path} cannot be loaded safely by stock Keras ({one_line(error)}). A model with Lambda or custom "
                "layers must be loaded from Python, with its code."
            ) from None
    return load(own_definitions(space))


def own_definitions(space: SpaceSource) -> dict[str, object]:
    names = {name: value for module in load_space(space).modules for name, value in vars(module).items()}
    # Keras loads a lambda without its module's names, so this job lends them to it as builtins.
    vars(builtins).update(names | vars(builtins))
    return {name: value for name, value in names.items() if inspect.isclass(value) or inspect.isfunction(value)}
