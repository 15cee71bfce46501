"""A job's connection to the supervisor, and its clock of phases."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from nas_runner.diagnosis.telemetry.process import anonymous_bytes
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.protocol import Counted, Note, Phase, Progress, Reply, Stage

PROGRESS_SECONDS = 1.0

T = TypeVar("T")


class SupervisorConnection:
    def __init__(self, channel: Channel, seconds: dict[str, float], *, is_profiled: bool = False) -> None:
        self.phase, self._stage, self.is_profiled = "start", "process start", is_profiled
        self._channel = channel
        self._seconds = seconds
        self._since = self._progress_at = time.perf_counter()
        self._lock = threading.Lock()  # users' callbacks may call the trial from other threads

    def send(self, event: object) -> None:
        with self._lock:
            self._channel.send(event)

    def ask(self, request: object) -> Any:  # whatever Optuna returns
        with self._lock:
            self._channel.send(request)
            reply: Reply = self._channel.receive()
        if reply.error is not None:
            raise reply.error
        return reply.value

    def show_progress(self) -> None:
        """Say that the job is not stuck, unless that has just been said."""
        if (now := time.perf_counter()) - self._progress_at > PROGRESS_SECONDS:
            self._progress_at = now
            self.send(Progress())

    def counting(self, items: Sequence[T], unit: str) -> Iterator[T]:
        """Yield the items, and tell the supervisor how far that has come."""
        for done, item in enumerate(items):
            self.send(Counted(unit, done, len(items)))
            yield item

    def enter(self, phase: str, stage: str | None = None, *, announce: bool = True) -> None:
        """Begin a phase. `stage` is its name in a profile, where that differs."""
        self.mark(stage or phase)
        seconds = self.seconds()
        self.phase = phase
        if announce:
            self.send(Phase(phase, seconds))

    def mark(self, stage: str, ago: float = 0.0) -> None:
        """Begin a stage of a profile."""
        self._stage = stage
        if self.is_profiled:
            memory_mb = (anonymous_bytes(os.getpid()) or 0) / 1e6
            self.send(Stage(stage, time.time() - ago, time.process_time() - ago, memory_mb))

    @contextmanager
    def marked(self, stage: str) -> Iterator[None]:
        earlier = self._stage
        self.mark(stage)
        try:
            yield
        finally:
            self.mark(earlier)

    @contextmanager
    def aside(self, phase: str) -> Iterator[None]:
        """Book this time to another phase, without telling the supervisor."""
        began = time.perf_counter()
        try:
            with self.marked("measuring") if phase == "telemetry" else nullcontext():
                yield
        finally:
            seconds = time.perf_counter() - began
            self._seconds[phase] = self._seconds.get(phase, 0.0) + seconds
            self._since += seconds

    @contextmanager
    def passing_on_warnings(self) -> Iterator[None]:
        """Have the supervisor show the user what is logged here."""
        logger, handler = logging.getLogger("nas_runner"), _NoteSender(self)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)

    def seconds(self) -> dict[str, float]:
        now = time.perf_counter()
        self._seconds[self.phase] = self._seconds.get(self.phase, 0.0) + now - self._since
        self._since = now
        return dict(self._seconds)


class _NoteSender(logging.Handler):
    def __init__(self, supervisor: SupervisorConnection) -> None:
        super().__init__(logging.WARNING)
        self._supervisor = supervisor

    def emit(self, record: logging.LogRecord) -> None:
        self._supervisor.send(Note(record.getMessage()))
