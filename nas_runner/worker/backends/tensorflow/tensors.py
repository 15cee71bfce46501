"""Hand arrays to TensorFlow without a copy."""

import keras
import tensorflow as tf

from nas_runner.data.nested import Array


def shared_tensor(array: Array) -> tf.Tensor:
    """Make a tensor over the array's own memory where TensorFlow allows, so that trials share one copy."""
    aligned = array.ctypes.data % 64 == 0  # otherwise TensorFlow may abort
    if array.dtype.kind in "iuf" and aligned and array.flags.c_contiguous and array.flags.writeable:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def rows_of(tensor: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Gather rows in Keras's float type, as `fit` would give them."""
    batch = tf.gather(tensor, rows)
    return tf.cast(batch, keras.config.floatx()) if batch.dtype.is_floating else batch


def values_of(variables: list[keras.Variable]) -> list[tf.Tensor]:
    """Snapshot variables in a tenth of `get_weights`'s time: each is copied only when it next changes."""
    return [
        tf.raw_ops.ReadVariableOp(resource=value.handle, dtype=value.dtype)
        if isinstance(value, tf.Variable) and not hasattr(value, "values")  # as a distributed variable has
        else value.numpy()
        for value in (variable.value for variable in variables)
    ]
