"""Time one epoch, and keep its step times in bounded space."""

import array
import math
import time

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.jobs.protocol import Epoch
from nas_runner.worker.measure.sensors import Sensors

_MOST_BUCKETS = 128
_SHORTEST_BUCKET_SECONDS = 0.05


class EpochClock:
    def __init__(self, sensors: Sensors) -> None:
        self.validation_seconds = 0.0
        self._sensors = sensors
        self._traces, self._trace_seconds = sensors.traces, sensors.trace_seconds
        self._step_seconds = array.array("d")
        self._training_seconds = 0.0
        self._began, self._cpu_began = time.perf_counter(), time.process_time()

    @property
    def steps(self) -> int:
        return len(self._step_seconds)

    def add_steps(self, seconds: Array) -> None:
        self._step_seconds.frombytes(seconds.astype(np.float64).tobytes())
        self._training_seconds = time.perf_counter() - self._began

    def add_equal_steps(self, seconds: float, count: int) -> None:
        self._step_seconds.extend([seconds / max(1, count)] * count)
        self._training_seconds = time.perf_counter() - self._began

    def leave_out(self, seconds: float) -> None:
        """Leave a reading's time out of the epoch. Half of it was this process's CPU time, for the canary."""
        self._began += seconds
        self._cpu_began += seconds / 2

    def finish(self, index: int, metrics: dict[str, float]) -> Epoch:
        traces = self._sensors.traces - self._traces
        return Epoch(
            index,
            seconds=time.perf_counter() - self._began,
            training_seconds=self._training_seconds,
            validation_seconds=self.validation_seconds,
            steps=self.steps,
            ended_at=time.time(),
            metrics=metrics,
            cpu_seconds=max(0.0, time.process_time() - self._cpu_began),
            traces=traces,
            trace_seconds=self._sensors.trace_seconds - self._trace_seconds,
            last_traced=self._sensors.last_traced if traces else None,
            step_seconds=bucket_means(np.array(self._step_seconds)),
        )


def bucket_means(seconds: Array) -> bytes:
    """Give the mean step of each of a few equal runs of steps, as little-endian float32."""
    count = min(len(seconds), _MOST_BUCKETS, math.ceil(seconds.sum() / _SHORTEST_BUCKET_SECONDS))
    if count < 1:
        return b""
    edges = np.arange(count + 1) * len(seconds) // count
    return bytes((np.add.reduceat(seconds, edges[:-1]) / np.diff(edges)).astype("<f4").tobytes())
