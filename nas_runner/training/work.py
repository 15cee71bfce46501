"""Describe how much work a model is, so that trials of like work can be compared."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import keras

from nas_runner.protocol import Built


def describe_model(model: Any) -> Built:
    layers = list(layers_of(model))
    kinds = sorted({type(part).__name__ for part in (*layers, model.optimizer)})
    traits = (kinds, bool(model.jit_compile), bool(model.run_eagerly), model.dtype_policy.name)
    sizes = [_operations(layer) for layer in layers]
    operations = None if None in sizes or not sizes else float(sum(size or 0 for size in sizes))
    return Built(model.count_params(), len(layers), operations, hashlib.sha256(repr(traits).encode()).hexdigest()[:12])


def layers_of(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from layers_of(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def _operations(layer: Any) -> int | None:
    """Roughly, for one sample: each weight is used at each position, and each output is written."""
    try:
        inputs, outputs = (keras.tree.flatten(tensors) for tensors in (layer.input, layer.output))
        shapes = [[size or 1 for size in tensor.shape[1:]] for tensor in (*inputs, *outputs)]
        weights = int(layer.count_params())
    except (AttributeError, TypeError, ValueError):  # a subclassed model's layers know no shapes
        return None
    return weights * max(math.prod(shape[:-1]) for shape in shapes) + sum(map(math.prod, shapes[len(inputs) :]))
