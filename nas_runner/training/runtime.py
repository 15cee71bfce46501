"""Put TensorFlow into the state that a job starts from."""

import ctypes
from contextlib import suppress

import keras
import tensorflow as tf

from nas_runner.training.private import runtime_is_started


def limit_threads(threads: int) -> None:
    """Call before the space is imported, since the runtime fixes its threads when it starts."""
    if not runtime_is_started():
        with suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(min(threads, 2))


def start(seed: int) -> None:
    keras.utils.set_random_seed(seed)
    tf.zeros([])  # the first op starts the runtime, which is no part of the user's build


def clear_session(dtype_policy: object) -> None:
    keras.backend.clear_session()
    keras.config.set_dtype_policy(dtype_policy)  # which clearing resets, though the space set it at import
    with suppress(AttributeError, OSError):  # glibc keeps freed memory, which would look like a leak
        ctypes.CDLL(None).malloc_trim(0)
