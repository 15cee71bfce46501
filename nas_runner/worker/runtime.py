"""Put Keras and its backend into the state that a job starts from."""

import ctypes
from contextlib import suppress

import keras
from threadpoolctl import threadpool_limits

from nas_runner.compat.keras_hooks import leave_tensorflow_unimported
from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.protocol import Ending
from nas_runner.worker.backends import backend
from nas_runner.worker.exceptions import TrialEnded

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def begin(job: Job, threads: int | None) -> None:
    """Call this before the space is imported, since a runtime fixes its threads and its device as it starts."""
    leave_tensorflow_unimported()  # again, for its warning, which the template cannot send
    if threads:
        # NumPy's threads would otherwise fight over the cores that the job is pinned to, and take ten times as long.
        threadpool_limits(threads, "blas")
    backend().begin_job(job, threads)


def keep_freed_memory() -> None:
    with suppress(AttributeError, OSError):
        # Or glibc gives a step's buffers back to the kernel, and the next step pays to fault them in again.
        # The pad serves buffers over the threshold, which a reused process has room for, but a fresh one has not.
        for option, size in ((_TRIM_THRESHOLD, 2**27), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


def start(seed: int) -> None:
    keep_freed_memory()
    keras.utils.set_random_seed(seed)
    backend().start()


def clear_session(dtype_policy: object) -> None:
    keras.backend.clear_session()
    keras.config.set_dtype_policy(dtype_policy)  # which clearing resets, though the space set it at import
    with suppress(AttributeError, OSError):  # glibc keeps freed memory, which would look like a leak
        ctypes.CDLL(None).malloc_trim(0)


def require_gpu() -> None:
    if problem := backend().gpu_problem():
        raise TrialEnded(Ending.ERROR, problem)
