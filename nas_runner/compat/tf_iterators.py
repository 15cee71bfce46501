"""Close a pipeline's iterator without TensorFlow's pause, which can last as long as the epoch did.

TensorFlow wakes its tuning thread before it marks it as cancelled. If that thread takes the core at once, it sleeps
on until its next round, and the rounds double up to a minute. A thread under SCHED_BATCH takes no core on waking.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tensorflow as tf

from nas_runner.compat.patch import Patch

PROMPT_CLOSING = Patch(
    "iterator-closing",
    lambda: getattr(tf.data.Iterator, "__del__", _close) is _close,
    "TensorFlow may pause between two epochs of a pipeline.",
)


def close_iterators_promptly() -> None:
    if hasattr(os, "SCHED_BATCH") and PROMPT_CLOSING.is_on():
        tf.data.Iterator.__del__ = _close


def _close(iterator: tf.data.Iterator) -> None:
    with _threads_that_wait_their_turn():
        vars(iterator).clear()


@contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
    changed = []
    for thread in (int(path.name) for path in Path("/proc/self/task").glob("*")):
        with suppress(OSError):  # it may have ended
            if os.sched_getscheduler(thread) == os.SCHED_OTHER:
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
                changed.append(thread)
    try:
        yield
    finally:
        for thread in changed:
            with suppress(OSError):
                os.sched_setscheduler(thread, os.SCHED_OTHER, os.sched_param(0))
