"""Put TensorFlow into the state that a job starts from."""

import ctypes
from contextlib import suppress

import keras
import tensorflow as tf
from threadpoolctl import threadpool_limits

from nas_runner.protocol import Ending
from nas_runner.worker.exceptions import TrialEnded

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def limit_threads(threads: int) -> None:
    """Set TensorFlow's threads. Call this before the space is imported, since the runtime fixes them as it starts."""
    # NumPy's threads would otherwise fight over the cores that the job is pinned to, and take ten times as long.
    threadpool_limits(threads, "blas")
    with suppress(RuntimeError):  # it has started
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(min(threads, 2))


def start(seed: int) -> None:
    with suppress(AttributeError, OSError):
        # Or glibc gives a step's buffers back to the kernel, and the next step pays to fault them in again.
        for option, size in ((_TRIM_THRESHOLD, 2**27), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)
    keras.utils.set_random_seed(seed)
    tf.zeros([])  # the first op starts the runtime, which is no part of the user's build


def clear_session(dtype_policy: object) -> None:
    keras.backend.clear_session()
    keras.config.set_dtype_policy(dtype_policy)  # which clearing resets, though the space set it at import
    with suppress(AttributeError, OSError):  # glibc keeps freed memory, which would look like a leak
        ctypes.CDLL(None).malloc_trim(0)


def require_gpu() -> None:
    if not tf.config.list_physical_devices("GPU"):
        built = tf.test.is_built_with_cuda()
        raise TrialEnded(Ending.ERROR, "it finds no CUDA libraries that fit" if built else "it is a build without CUDA")
