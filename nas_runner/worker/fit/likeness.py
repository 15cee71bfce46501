"""Describe layers and traced graphs by what they compute, so that two can be compared across processes."""

import hashlib
import re
from functools import cache
from types import FunctionType, ModuleType

import keras
import numpy as np
import tensorflow as tf

from nas_runner.data.nested import Array

_DEEPEST = 8
_BYTES_A_CHUNK = 2**24


class CannotCompare(Exception):
    """An object holds something whose content cannot be seen."""


def digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


def array_digest(array: Array) -> str:
    if array.dtype.kind == "O":
        return digest(array.tolist())
    found, rows = hashlib.sha256(repr((array.shape, array.dtype)).encode()), np.atleast_1d(array)
    step = max(1, _BYTES_A_CHUNK // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        found.update(np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data)
    return found.hexdigest()


def is_stock(value: object) -> bool:
    """Say whether an object, class or function is Keras's own."""
    return str(getattr(value, "__module__", "")).startswith("keras.")


def settings_of(operation: keras.Operation) -> object:
    """Describe a layer or an operation, but for its name, its variables and the layers within it."""
    own = {name: value for name, value in vars(operation).items() if name not in _attributes_of_every_layer()}
    own = {name: value for name, value in own.items() if not name.startswith("_self_")}  # TensorFlow's bookkeeping
    if isinstance(operation, keras.Layer):
        own |= {"policy": operation.dtype_policy.name, "trainable": operation.trainable}
        own["activity_regularizer"] = operation.activity_regularizer
    return type(operation).__qualname__, content_of(own)


def content_of(value: object, depth: int = 0) -> object:
    if depth > _DEEPEST:
        raise CannotCompare
    if value is None or value is ... or isinstance(value, int | float | str | bytes | slice | range | tf.DType):
        return value
    if isinstance(value, keras.Variable | tf.Variable | keras.Operation | keras.random.SeedGenerator | keras.InputSpec):
        return type(value).__name__  # whoever asks lists these by themselves
    if isinstance(value, keras.KerasTensor):
        return value.shape, value.dtype
    if isinstance(value, np.ndarray | np.generic) or (isinstance(value, tf.Tensor) and hasattr(value, "numpy")):
        return array_digest(np.asarray(value))
    if isinstance(value, dict):
        return [(key, content_of(entry, depth + 1)) for key, entry in value.items()]
    if isinstance(value, list | tuple | tf.TensorShape):
        return [content_of(entry, depth + 1) for entry in value]
    if isinstance(value, type | ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        enclosed = [] if is_stock(value) else [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__code__  # whose place tells two functions apart, even on one line
        place = code.co_firstlineno, list(code.co_positions())[-2:]
        return value.__qualname__, place, content_of([enclosed, value.__defaults__], depth + 1)
    if isinstance(value, keras.Initializer):
        return "initializer"  # its work is done, and shows in the weights
    if not getattr(value, "__dict__", None) and not is_stock(value):
        raise CannotCompare
    return type(value).__qualname__, content_of(vars(value), depth + 1)


def nodes_in(function: tf.types.experimental.ConcreteFunction) -> list[tf.compat.v1.NodeDef]:
    """List a graph's operations, those in its loops and branches too."""
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def stateful_operations(function: tf.types.experimental.ConcreteFunction) -> set[str]:
    """Name the kinds of operation in a graph that draw, write or leave TensorFlow."""
    return {kind for kind in {node.op for node in nodes_in(function)} if _STATEFUL.search(kind)}


_STATEFUL = re.compile(
    r"^(Random|TruncatedNormal|ParameterizedTruncatedNormal|Multinomial|Stateful(?!PartitionedCall)|Rng|Timestamp"
    r"|Assign|ResourceScatter|ResourceStridedSliceAssign|ResourceApply|LookupTable|Read(?!VariableOp))|PyFunc|Sampler$"
)


def graph_digest(function: tf.types.experimental.ConcreteFunction) -> str:
    """Hash what a graph computes and the values that it captures, whatever its operations are named."""
    graph = function.graph.as_graph_def()
    if graph.library.function:
        raise CannotCompare
    places = {node.name: place for place, node in enumerate(graph.node)}
    nodes = [
        (
            node.op,
            [(places[name.lstrip("^").partition(":")[0]], name.partition(":")[2]) for name in node.input],
            [(name, value.SerializeToString()) for name, value in sorted(node.attr.items()) if name[0] != "_"],
        )
        for node in graph.node
    ]
    captured = [tensor for tensor in function.captured_inputs if tensor.dtype != tf.resource]
    return digest((nodes, [array_digest(value.numpy()) for value in (*captured, *function.variables)]))


@cache
def _attributes_of_every_layer() -> frozenset[str]:
    layer = keras.layers.Identity(name="any")
    layer(keras.KerasTensor((None, 1)))
    return frozenset(vars(layer))
