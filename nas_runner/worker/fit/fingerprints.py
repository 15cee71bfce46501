"""Describe layers by what they compute, so that two can be compared across processes."""

import hashlib
from functools import cache
from types import FunctionType, ModuleType

import keras
import numpy as np

from nas_runner.data.nested import Array
from nas_runner.worker.arrays import as_array

WRAPPERS = (keras.layers.TorchModuleWrapper, keras.layers.JaxLayer)  # of a module that Keras cannot see into
_DEEPEST = 8
_BYTES_A_CHUNK = 2**24
_BOOKKEEPING = ("_self_", "_torch_params")  # of TensorFlow, and of PyTorch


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
    if isinstance(operation, WRAPPERS):
        raise CannotCompare
    own = {name: value for name, value in vars(operation).items() if name not in _attributes_of_every_layer()}
    own = {name: value for name, value in own.items() if not name.startswith(_BOOKKEEPING)}
    if isinstance(operation, keras.Layer):
        own |= {"policy": operation.dtype_policy.name, "trainable": operation.trainable}
        own["activity_regularizer"] = operation.activity_regularizer
    return type(operation).__qualname__, content_of(own)


def content_of(value: object, depth: int = 0) -> object:
    if depth > _DEEPEST:
        raise CannotCompare
    if value is None or value is ... or isinstance(value, int | float | str | bytes | slice | range):
        return value
    if type(value).__name__ in ("DType", "dtype", "TensorShape"):  # the backends' own, whose text says all
        return repr(value)
    if isinstance(value, keras.Variable | keras.Operation | keras.random.SeedGenerator | keras.InputSpec):
        return type(value).__name__  # the caller compares these separately
    if isinstance(value, keras.KerasTensor):
        return value.shape, value.dtype
    if isinstance(value, np.ndarray | np.generic):
        return array_digest(np.asarray(value))
    if keras.ops.is_tensor(value):
        try:
            return array_digest(as_array(value))
        except (NotImplementedError, RuntimeError, TypeError):  # it is left over from a trace
            raise CannotCompare from None
    if isinstance(value, dict):
        return [(key, content_of(entry, depth + 1)) for key, entry in value.items()]
    if isinstance(value, list | tuple):
        return [content_of(entry, depth + 1) for entry in value]
    if isinstance(value, type | ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        enclosed = [] if is_stock(value) else [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__code__  # whose place tells two functions apart, even on one line
        place = code.co_firstlineno, list(code.co_positions())[-2:]
        return value.__qualname__, place, content_of([enclosed, value.__defaults__], depth + 1)
    if isinstance(value, keras.Initializer):
        return "initializer"  # only the weights that it made matter
    if not getattr(value, "__dict__", None) and not is_stock(value):
        raise CannotCompare
    return type(value).__qualname__, content_of(vars(value), depth + 1)


@cache
def _attributes_of_every_layer() -> frozenset[str]:
    layer = keras.layers.Identity(name="any")
    layer(keras.KerasTensor((None, 1)))
    return frozenset(vars(layer))
