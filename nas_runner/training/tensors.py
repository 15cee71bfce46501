"""Hand arrays to TensorFlow without a copy."""

from typing import Any

import keras
import tensorflow as tf

from nas_runner.data.splits import Array


def shared_tensor(array: Array) -> Any:
    """A tensor over the array's own memory where TensorFlow allows, so that trials share one copy."""
    aligned = array.ctypes.data % 64 == 0  # otherwise TensorFlow may abort
    if array.dtype.kind in "iuf" and aligned and array.flags.c_contiguous and array.flags.writeable:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def rows_of(tensor: Any, rows: Any) -> Any:
    """In Keras's float type, as `fit` would give them."""
    batch = tf.gather(tensor, rows)
    return tf.cast(batch, keras.config.floatx()) if batch.dtype.is_floating else batch
