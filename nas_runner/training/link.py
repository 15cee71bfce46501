"""A trial's line to the supervisor, and its clock of phases."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nas_runner.isolation.channel import Channel
from nas_runner.protocol import Phase, Reply


class Link:
    def __init__(self, channel: Channel, seconds: dict[str, float]) -> None:
        self.phase = "start"
        self._channel = channel
        self._seconds = seconds
        self._since = time.perf_counter()
        self._lock = threading.Lock()  # users' callbacks may call the trial from other threads

    def send(self, event: object) -> None:
        with self._lock:
            self._channel.send(event)

    def ask(self, request: object) -> Any:
        with self._lock:
            self._channel.send(request)
            reply: Reply = self._channel.receive()
        if reply.error is not None:
            raise reply.error
        return reply.value

    def enter(self, phase: str) -> None:
        seconds = self.seconds()
        self.phase = phase
        self.send(Phase(phase, seconds))

    @contextmanager
    def aside(self, phase: str) -> Iterator[None]:
        """Book this time to another phase, without telling the supervisor."""
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            self._seconds[phase] = self._seconds.get(phase, 0.0) + seconds
            self._since += seconds

    def seconds(self) -> dict[str, float]:
        now = time.perf_counter()
        self._seconds[self.phase] = self._seconds.get(self.phase, 0.0) + now - self._since
        self._since = now
        return dict(self._seconds)
