"""Describe a model: its layers, its size, and how much work it is."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress

import keras
import numpy as np

from nas_runner.jobs.protocol import Built


def describe_model(model: keras.Model) -> Built:
    layers = list(layers_of(model))
    kinds = sorted({type(part).__name__ for part in (*layers, getattr(model, "optimizer", None))})
    traits = (
        kinds,
        bool(model.compiled and model.jit_compile),
        bool(model.compiled and model.run_eagerly),
        model.dtype_policy.name,
    )
    sizes = [_operations(layer) for layer in layers]
    operations = None if None in sizes or not sizes else float(sum(size or 0 for size in sizes))
    return Built(model.count_params(), len(layers), operations, hashlib.sha256(repr(traits).encode()).hexdigest()[:12])


def size_of(model: keras.Model) -> dict[str, float]:
    size = sum(math.prod(weight.shape) * np.dtype(weight.dtype).itemsize for weight in model.weights)
    sizes = {"parameters": model.count_params(), "size_mb": size / 1e6}
    with suppress(AttributeError, TypeError, ValueError):  # a subclassed model's layers know no shapes
        sizes["flops"] = sum(map(_flops, layers_of(model)))
    return sizes


def architecture_of(model: keras.Model) -> str:
    """List the layers as `Model.summary` does, which takes twenty times as long."""
    rows = [("layer", "type", "output", "parameters")]
    for layer in model.layers:
        shapes = [tuple(output.shape[1:]) for output in keras.tree.flatten(getattr(layer, "output", []))]
        weights = sum(math.prod(weight.shape) for weight in layer.weights)
        rows.append((layer.name, type(layer).__name__, " ".join(map(str, shapes)), f"{weights:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"{a:{widths[0]}}  {b:{widths[1]}}  {c:{widths[2]}}  {d:>{widths[3]}}" for a, b, c, d in rows)


def _flops(layer: keras.Layer) -> int:
    """Count one sample's operations: two for each use of a kernel's weight, or else one for each output."""
    first, output = ([size or 1 for size in keras.tree.flatten(t)[0].shape[1:]] for t in (layer.input, layer.output))
    kernels = sum(math.prod(weight.shape) for weight in layer.weights if "kernel" in weight.name)
    by_input = isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional) or "Transpose" in type(layer).__name__
    flops = 2 * kernels * math.prod((first if by_input else output)[:-1]) or math.prod(output)
    if isinstance(layer, keras.layers.MultiHeadAttention):
        flops += 4 * math.prod(first[:-1]) ** 2 * layer.num_heads * layer.key_dim
    return int(flops)


def layers_of(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from layers_of(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def rough_work(
    layer: keras.Operation, inputs: list[keras.KerasTensor], outputs: list[keras.KerasTensor], open_axis: int = 1
) -> int:
    """Count roughly, for one sample: each weight is used at each position, and each output is written."""
    shapes = [[size or open_axis for size in tensor.shape[1:]] for tensor in (*inputs, *outputs)]
    written = sum(map(math.prod, shapes[len(inputs) :]))
    if not isinstance(layer, keras.Layer) or isinstance(layer, keras.layers.Embedding):  # which only looks rows up
        return written
    positions = max(math.prod(shape[:-1]) for shape in shapes)
    return written + positions * sum(math.prod(weight.shape) for weight in layer.weights)


def _operations(layer: keras.Layer) -> int | None:
    try:
        return rough_work(layer, keras.tree.flatten(layer.input), keras.tree.flatten(layer.output))
    except (AttributeError, TypeError, ValueError):  # a subclassed model's layers know no shapes
        return None
