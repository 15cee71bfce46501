"""Filter cached rows a block at a time. `Dataset.filter` copies each row and calls a function, at 20 µs a row."""

from collections.abc import Callable

import tensorflow as tf

_BLOCK_BYTES, _MOST_ROWS = 2**24, 4096


def filtered(tensors: object, predicate: Callable[..., object]) -> tf.data.Dataset | None:
    """Give the rows that pass, in their order; None if the predicate cannot be vectorised."""
    flat = tf.nest.flatten(tensors)
    row_bytes = sum(tensor.shape[1:].num_elements() * tensor.dtype.size for tensor in flat)
    size = max(1, min(_MOST_ROWS, _BLOCK_BYTES // max(1, row_bytes)))

    def passes(row: object) -> tf.Tensor:
        return tf.convert_to_tensor(predicate(*row) if type(row) is tuple else predicate(row))

    def kept_from(start: tf.Tensor) -> object:
        block = tf.nest.map_structure(lambda tensor: tensor[start : start + size], tensors)
        verdicts = tf.vectorized_map(passes, block, fallback_to_while_loop=False, warn=False)
        places = tf.where(verdicts)[:, 0]
        return tf.nest.map_structure(lambda tensor: tf.gather(tensor, start + places), tensors)

    try:
        return tf.data.Dataset.range(0, flat[0].shape[0], size).map(kept_from, num_parallel_calls=1).unbatch()
    except Exception:  # whatever stands in the way, the plain filter serves
        return None
