"""Assemble a predictor into one model of stock Keras layers."""

from collections.abc import Sequence
from typing import Any, cast

import keras
import numpy as np

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Nested, map_leaves
from nas_runner.data.problems.forecast.intervals import Intervals
from nas_runner.data.problems.forecast.problem import Forecasting
from nas_runner.data.problems.rows import Rows
from nas_runner.data.readers.named_arrays import by_name
from nas_runner.data.scoring.intervals import Input, RowIntervals, named_inputs
from nas_runner.data.scoring.metrics import LEAST_PROBABILITY
from nas_runner.data.targets import Target
from nas_runner.jobs.protocol import Predictor
from nas_runner.worker.sharing import shared_outputs


def assemble(
    predictor: Predictor,
    models: list[keras.Model],
    *,
    takes_raw: bool = True,
    resizes: bool = True,
    shares: bool = True,
) -> keras.Model:
    """Put the preprocessing in front of the members, and the target's own units behind their mean."""
    data = predictor.data
    inputs: Nested[keras.KerasTensor]
    if takes_raw and not predictor.takes_encoded and data and data.recipe and data.recipe.changes_inputs:
        inputs, x = data.recipe.layers(resizes=resizes)
    else:
        x = inputs = _inputs_for(models[0], data)
    problem = data.problem if data else Rows()
    x, units = problem.units_of(x)
    for number, model in enumerate(models):
        model.name = f"model_{number}"
    # Left unsaid, `training` would be true for Keras's augmenting layers when a user calls the export as a function.
    xs = [in_order(x, model) for model in models]
    shared = shared_outputs(models, xs, [member.weight for member in predictor.members]) if shares else {}
    each = [
        as_targets(shared[place] if place in shared else model(xs[place], training=False), model, data)
        for place, model in enumerate(models)
    ]
    output = _combined(predictor, each)
    if shape := problem.output_shape:
        output = keras.layers.Reshape(shape)(output)
    intervals = predictor.intervals
    if isinstance(intervals, Intervals):
        output = _around(output, x, intervals, cast(Forecasting, problem))
    if units is not None:
        output = output * (keras.ops.expand_dims(units, 1) if intervals else units)
    target = data.targets if data and isinstance(data.targets, Target) else None
    if target and target.scale:
        output = keras.layers.Rescaling(target.scale, target.usual)(output)
    if data and isinstance(intervals, RowIntervals):
        output = _with_quantiles(output, x, intervals, data)
    if target and target.is_never_negative:
        output = keras.layers.ReLU()(output)
    return keras.Model(inputs, keras.ops.moveaxis(output, 1, -1) if intervals else output)


def in_order(x: Nested[Any], model: keras.Model) -> Nested[Any]:
    """Keras trains a model that has a list of inputs on a dict of their names, but does not call it on one."""
    own = getattr(model, "input", None)
    if isinstance(x, dict) and own is not None and not isinstance(own, dict):
        names = [tensor.name for tensor in model.inputs]
        return keras.tree.pack_sequence_as(own, [x[name] for name in (names if x.keys() >= {*names} else sorted(x))])
    return x


def as_targets(outputs: Any, model: keras.Model | None, data: Manifest | None) -> Nested[Any]:
    """Lay a model's outputs out as the data's y is, and as Keras pairs them in training."""
    flat = keras.tree.flatten(outputs)
    if data is None or not isinstance(data.targets, dict):
        return flat if len(flat) > 1 else flat[0]
    names = getattr(model, "output_names", [])
    if not isinstance(outputs, dict):
        outputs = dict(zip(names if {*names} >= data.targets.keys() else sorted(data.targets), flat, strict=False))
    return {name: outputs[name] for name in data.targets}


def _inputs_for(model: keras.Model, data: Manifest | None) -> Nested[keras.KerasTensor]:
    """Make inputs that are laid out as the data's x is, each of the type that the model takes."""
    known = getattr(model, "inputs", None) or []
    if data is None:
        own: Any = getattr(model, "input", None)  # which a loaded Sequential lacks
        own = own if isinstance(own, dict) else known if len(known) > 1 else known[0]
        return map_leaves(lambda tensor: keras.Input(tensor.shape[1:], dtype=tensor.dtype), own)
    shapes = by_name(data.input_shape)
    names = in_order({name: name for name in shapes}, model) if isinstance(data.input_shape, dict) else [*shapes]
    types = dict(zip(keras.tree.flatten(names), (tensor.dtype for tensor in known), strict=False))
    is_named = isinstance(data.input_shape, dict)
    inputs = (
        keras.Input(shape, dtype=types.get(name), name=name if is_named else None) for name, shape in shapes.items()
    )
    return map_leaves(lambda _: next(inputs), data.input_shape)


def _around(
    forecast: keras.KerasTensor, x: keras.KerasTensor, intervals: Intervals, problem: Forecasting
) -> keras.KerasTensor:
    """Add each quantile's offset, in spreads of the window. The targets stay last, since they are rescaled there."""
    spreads = problem.spreads_of(x[:, :, : len(intervals.floor)])
    spreads = keras.layers.Rescaling(1.0, intervals.floor)(spreads)
    offsets = np.transpose(intervals.offsets, (2, 0, 1))
    # In one axis, since LiteRT has no einsum that broadcasts.
    spreads = keras.layers.Flatten()(keras.layers.RepeatVector(offsets[..., 0].size)(spreads))
    widths = keras.layers.Rescaling(offsets.ravel().tolist(), name="intervals")(spreads)
    return keras.ops.expand_dims(forecast, 1) + keras.layers.Reshape(offsets.shape)(widths)


def _with_quantiles(
    predicted: keras.KerasTensor, x: Nested[keras.KerasTensor], intervals: RowIntervals, data: Manifest
) -> keras.KerasTensor:
    """Give the prediction and then each quantile, along the second axis."""
    layers, ops = keras.layers, keras.ops
    predicted = layers.Flatten()(predicted)
    known: dict[str | int, Input] = {number: Input(number) for number in range(predicted.shape[1])}
    values = predicted
    if inputs := named_inputs(data.recipe, data.input_shape):
        known |= {name: own._replace(place=predicted.shape[1] + own.place) for name, own in inputs.items()}
        values = ops.concatenate([predicted, ops.cast(x, "float32")], axis=1)
    # Later data may lack a category, whose ramp then stays at 0.
    sources = [known.get(ramp.of, Input(0, 0.0)) for ramp in intervals.ramps]
    pairs = [*zip(sources, intervals.ramps, strict=True)]
    ramps = layers.Rescaling(
        [own.scale / (ramp.high - ramp.low) for own, ramp in pairs],
        [(own.mean - ramp.low) / (ramp.high - ramp.low) for own, ramp in pairs],
    )(ops.take(values, [own.place for own in sources], axis=1))
    spread = layers.Dense(predicted.shape[1], "exponential", use_bias=False, trainable=False, name="spread")
    spreads = spread(ops.clip(ramps, 0, 1))
    spread.set_weights([np.array(intervals.weights)])
    bounds = [predicted + layers.Rescaling(own)(spreads) for own in np.transpose(intervals.offsets).tolist()]
    return ops.stack([predicted, *bounds], axis=1)


def _combined(predictor: Predictor, outputs: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    """Average the members' outputs, and calibrate that."""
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
