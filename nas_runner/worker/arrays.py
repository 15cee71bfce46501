"""Move numbers between NumPy and a backend's device."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from nas_runner.data.nested import Array, Nested
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.worker.backends import backend

_FITS_ANY_CARD = 50e6  # bytes
_SHARE_OF_FREE_MEMORY = 0.25


def as_array(value: object) -> Array:
    """Read a tensor, wherever it lies, or any other numbers."""
    return np.asarray(keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value)


def as_tensors(x: Nested[Array]) -> Any:
    return keras.tree.map_structure(backend().tensor, x)


def in_float_type(array: Array) -> Array:
    """Give floats in Keras's own type, as `fit` does."""
    return np.asarray(array, keras.config.floatx() if array.dtype.kind == "f" else None)


def fit_on_gpu(arrays: Iterable[Array]) -> bool:
    """Say whether data may stay on this process's GPU, and still leave room for the model and for other trials."""
    size = sum(array.nbytes for array in arrays)
    if size <= _FITS_ANY_CARD:
        return True
    with Gpus() as gpus:
        load = next(map(gpus.load, gpus.visible()), None)
    return load is not None and size <= _SHARE_OF_FREE_MEMORY * load.free_bytes
