"""Measure what only a trial's own process can: the canary, the collector, traces, stops and its stacks."""

import gc
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol, Self, cast

import numpy as np

from nas_runner.diagnosis.telemetry.probe import time_rounds
from nas_runner.diagnosis.telemetry.sensors import SensorValues
from nas_runner.jobs.protocol import Reading
from nas_runner.worker.backends import backend
from nas_runner.worker.measure.stack_sampler import StackSampler

_READING_SECONDS = 2.0
# The canary and the probe each take this share of the time since the last reading, within bounds.
_SHARE, _SHORTEST, _LONGEST = 0.004, 0.002, 0.1
_BLOCK = np.linspace(-1, 1, 1024, dtype=np.float32).reshape(32, 32)


class Recipient(Protocol):
    """Completes each reading and keeps it: the supervisor, or a `Monitor`."""

    def aside(self, phase: str) -> AbstractContextManager[None]: ...

    def ask(self, request: Reading) -> object: ...


class Sensors:
    def __init__(self, recipient: Recipient, share: float = _SHARE) -> None:
        self._share = share
        self.traces, self.trace_seconds = 0, 0.0
        self.last_traced: str | None = None
        self.input_seconds = self.between_steps_seconds = 0.0  # since the last reading, as `fit`'s steps are timed
        self._recipient, self._sampler = recipient, StackSampler()
        self._since_reading: defaultdict[str, float] = defaultdict(float)
        self._read_at = self._collecting_since = time.perf_counter()
        self._system_seconds = os.times().system
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        gc.callbacks.append(self._on_collection)
        self._undo.callback(gc.callbacks.remove, self._on_collection)
        self._undo.enter_context(backend().watch_traces(self._on_trace))
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            earlier = signal.signal(signal.SIGCONT, lambda *_: self._add(stops=1))
            signal.siginterrupt(signal.SIGCONT, False)
            self._undo.callback(signal.signal, signal.SIGCONT, earlier or signal.SIG_DFL)
        self._sampler.start()
        self._undo.callback(self._sampler.stopped.set)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @contextmanager
    def span(self) -> Iterator[None]:
        """Measure how much time is withheld from this process, around work on one thread that never waits.

        A canary of milliseconds fits inside one time slice, and so would miss that.
        """
        wall, process, thread = time.perf_counter(), time.process_time(), time.thread_time()
        yield
        wall = time.perf_counter() - wall
        self._add(
            span_seconds=wall,
            span_process_seconds=min(wall, time.process_time() - process),
            span_thread_seconds=time.thread_time() - thread,
        )

    def read_if_due(self, epoch: int) -> float:
        """Take a reading if it is time for one, and return the seconds that it took."""
        began = time.perf_counter()
        if began - self._read_at < _READING_SECONDS:
            return 0.0
        self.read(epoch)
        return time.perf_counter() - began

    def read(self, epoch: int | None) -> None:
        """Take a reading. `epoch` is the one under way or just ended; None before the build."""
        seconds = min(_LONGEST, max(_SHORTEST, self._share * (time.perf_counter() - self._read_at)))
        with self._recipient.aside("telemetry"):
            with backend().canary(_BLOCK) as one_round, self.span():
                canary = time_rounds(one_round, seconds, time.process_time)
            # The process's clock also counts threads on other cores, which cost the canary nothing.
            round_seconds = min(canary.round_seconds, canary.seconds / canary.rounds)
            values = {"collector_seconds": 0.0, "traces": 0.0, "stops": 0.0, "canary_seconds": round_seconds}
            values |= self._since_reading
            self._since_reading.clear()
            self._recipient.ask(Reading(epoch, seconds, cast(SensorValues, values) | self._activities()))
        self._read_at = time.perf_counter()

    def _activities(self) -> SensorValues:
        sampled, places = self._sampler.take()
        earlier, self._system_seconds = self._system_seconds, os.times().system
        values: SensorValues = {
            # Samples miss a short callback that never lets go of the interpreter's lock.
            "callback_seconds": max(sampled.get("callback", 0.0), self.between_steps_seconds),
            "input_seconds": self.input_seconds,
            "python_seconds": sampled.get("python", 0.0),
            "other_threads_seconds": sampled.get("other_threads", 0.0),
            "disk_seconds": sampled.get("disk", 0.0),
            "system_seconds": self._system_seconds - earlier,
            "places": places,
        }
        self.input_seconds = self.between_steps_seconds = 0.0
        return values

    def _add(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._since_reading[name] += amount

    def _on_collection(self, stage: str, _: object) -> None:
        if stage == "start":
            self._collecting_since = time.perf_counter()
        else:
            self._add(collector_seconds=time.perf_counter() - self._collecting_since)

    def _on_trace(self, name: str, seconds: float) -> None:
        self.traces += 1
        self.trace_seconds += seconds
        self.last_traced = name
        self._add(traces=1)
