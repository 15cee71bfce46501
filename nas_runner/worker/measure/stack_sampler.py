"""Look at the process's stacks many times a second, so that a stall can be given a cause afterwards."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType

from nas_runner.diagnosis.telemetry import process
from nas_runner.jobs.isolation.stacks import is_library
from nas_runner.utils.collector import no_collections

_PERIOD_SECONDS = 0.05
_CALLERS_OF_PYTHON = ("script_ops.py", "jax/_src/callback.py")
_READERS_OF_PYTHON = ("pipelines/iterables.py", "py_dataset_adapter.py", "data/dataloader.py")
_PACKAGE = str(Path(__file__).parents[2])


class StackSampler(threading.Thread):
    """Watches the thread that makes it."""

    def __init__(self) -> None:
        super().__init__(name="nas-runner-stacks", daemon=True)
        self.stopped = threading.Event()
        self._watched, self._watched_id = threading.get_ident(), threading.get_native_id()
        self._seconds: defaultdict[tuple[str, str], float] = defaultdict(float)  # by activity and place
        self._cpu_seen: dict[int | None, float] = {}

    def run(self) -> None:
        sampled_at = time.perf_counter()
        while not self.stopped.wait(_PERIOD_SECONDS):
            now = time.perf_counter()  # later than planned, if native code has kept the interpreter's lock
            self._sample(now - sampled_at)
            sampled_at = now

    def take(self) -> tuple[dict[str, float], dict[str, str]]:
        """Give each activity's seconds since the last call, and the place where most of them went."""
        seen, self._seconds = self._seconds, defaultdict(float)
        seconds, places = defaultdict[str, float](float), dict[str, str]()
        for (activity, place), amount in sorted(seen.copy().items(), key=lambda item: item[1]):
            seconds[activity] += amount
            places |= {activity: place} if place else {}
        return seconds, places

    def _sample(self, seconds: float) -> None:
        # In Python 3.11, reading a frame can start a collection, during which other threads run and free their frames.
        # That crashes the process.
        with no_collections():
            stacks = {ident: list(_outwards(frame)) for ident, frame in sys._current_frames().items()}  # noqa: SLF001
        own = stacks.pop(self._watched, [])
        del stacks[threading.get_ident()]
        if process.waits_for_disk(self._watched_id):
            self._seconds["disk", ""] += seconds
        # A compiled step or a tf.data pipeline may call Python on a thread of its own.
        called = next((stack for stack in (own, *stacks.values()) if _depth_of(stack, _CALLERS_OF_PYTHON)), [])
        if (depth := _depth_of(own, "callback_list.py")) and _is_a_users_callback(own[depth - 1]):
            self._seconds["callback", _place(own[:depth])] += seconds
        elif called:
            self._seconds["input" if _depth_of(own, "iterator_ops.py") else "python", _place(called)] += seconds
        elif depth := _depth_of(own, _READERS_OF_PYTHON):
            self._seconds["input", _place(own[:depth])] += seconds
        elif (depth := _depth_of(own, "torch/layer.py")) and _is_users(own[0].f_code.co_filename):
            self._seconds["python", _place(own[:depth])] += seconds  # in a layer, but in none of its operations
        for thread in threading.enumerate():
            stack = stacks.get(thread.ident or 0, [])
            if stack is not called and any(_is_users(frame.f_code.co_filename) for frame in stack):
                self._seconds["other_threads", _place(stack)] += self._cpu_since_seen(thread, seconds)

    def _cpu_since_seen(self, thread: threading.Thread, most: float) -> float:
        earlier, now = self._cpu_seen.get(thread.native_id, 0.0), process.thread_cpu_seconds(thread.native_id)
        self._cpu_seen[thread.native_id] = now
        return min(most, max(0.0, now - earlier))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _depth_of(stack: list[FrameType], file: str | tuple[str, ...]) -> int | None:
    """Count the frames inside the innermost one of this file, or of these."""
    return next((depth for depth, frame in enumerate(stack) if frame.f_code.co_filename.endswith(file)), None)


def _is_a_users_callback(frame: FrameType) -> bool:
    """Say so of a frame that Keras's list of callbacks has called. That also fetches the logs, and calls ours."""
    code = frame.f_code
    return _is_users(code.co_filename) or (code.co_name.startswith("on_") and not code.co_filename.startswith(_PACKAGE))


def _place(stack: list[FrameType]) -> str:
    """Name the innermost line of the user's, or else the outermost call."""
    frame = next((frame for frame in stack if _is_users(frame.f_code.co_filename)), stack[-1])
    return f"{frame.f_code.co_qualname}, at {Path(frame.f_code.co_filename).name} line {frame.f_lineno}"


@cache
def _is_users(file: str) -> bool:
    return not file.startswith("<frozen") and not is_library(Path(file))
