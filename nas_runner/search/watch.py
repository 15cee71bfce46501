"""Watch one job's process from outside: its death, its time, its memory and its silence."""

import logging
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from nas_runner.isolation.base import Job, Worker
from nas_runner.isolation.processes import STACK_SIGNAL, describe_exit
from nas_runner.protocol import Ending, Finished, Phase, Started
from nas_runner.store.folder import cap_log, read_end
from nas_runner.telemetry import process

TICK_SECONDS = 0.1
QUIET_SECONDS = 30.0
_SLOW_CHECK_SECONDS = 1.0
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')

_log = logging.getLogger("nas_runner")


class Watch:
    def __init__(
        self, label: str, job: Job, worker: Worker, time_limit: float | None, memory_limit: int | None
    ) -> None:
        self.worker = worker
        self.memory = 0.0
        self.phase = "start"
        self._label, self._job, self._time_limit, self._memory_limit = label, job, time_limit, memory_limit
        self._heard_at = self._checked_at = time.monotonic()
        self._started_at: float | None = None
        self._quiet_allowed = QUIET_SECONDS
        self._descendants_memory = 0.0

    def note(self, message: object) -> None:
        self._heard_at = time.monotonic()
        if isinstance(message, Started):
            self._started_at = self._heard_at
        elif isinstance(message, Phase):
            self.phase = message.name

    def excuse(self, seconds: float) -> None:
        """The supervisor was held up this long, and the job may have been waiting for it."""
        self._heard_at += seconds
        if self._started_at is not None:
            self._started_at += seconds

    def death(self) -> Finished | None:
        status = self.worker.poll()
        return None if status is None else Finished(Ending.CRASHED, describe_exit(status))

    def broken_limit(self) -> Finished | None:
        now = time.monotonic()
        if now - self._checked_at > _SLOW_CHECK_SECONDS:
            self._checked_at = now
            self._descendants_memory = process.descendants_bytes(self.worker.pid)
        cap_log(self._job.log)
        self.memory = (process.anonymous_bytes(self.worker.pid) or 0) + self._descendants_memory
        if self._memory_limit and self.memory > self._memory_limit:
            used, limit = self.memory / 1e6, self._memory_limit / 1e6
            return Finished(Ending.OUT_OF_MEMORY, f"it used {used:,.0f} MB, past the --memory-limit of {limit:,.0f} MB")
        if self._time_limit and self._started_at and now - self._started_at > self._time_limit:
            stack = self._stack()
            return Finished(
                Ending.TIMED_OUT,
                f"it ran past the --trial-timeout of {self._time_limit:g} s{_place(stack)}",
                stack,
            )
        if (quiet := now - self._heard_at) > self._quiet_allowed:
            self._quiet_allowed *= 3
            place = _place(self._stack())
            _log.warning(f"{self._label} has shown no progress for {quiet:.0f} s, in its {self.phase} phase{place}.")
        return None

    def _stack(self) -> str | None:
        if self.phase == "start" and self._started_at is None:
            return None  # the handler is not set yet, so the signal would kill
        with suppress(OSError):
            os.truncate(self._job.stack, 0)
            os.kill(self.worker.pid, STACK_SIGNAL)
        text, deadline = "", time.monotonic() + 1
        while time.monotonic() < deadline:
            time.sleep(0.02)
            earlier, text = text, read_end(self._job.stack, 64 * 1024)
            if text and text == earlier:
                break
        return text.strip() or None


def _place(stack: str | None) -> str:
    """', at FILE line N in FUNCTION': the innermost line of the user's, and the library call under it."""
    frames = _FRAME.findall((stack or "").split("\n\n")[-1])  # the main thread comes last
    frames = [frame for frame in frames if not frame[0].startswith("<")]
    if not frames:
        return ""
    own = next((frame for frame in frames if not is_library(Path(frame[0]))), frames[0])
    inside = "" if own == frames[0] else f", inside {frames[0][2]} of {Path(frames[0][0]).name}"
    return f", at {own[0]} line {own[1]} in {own[2]}{inside}"


def is_library(file: Path) -> bool:
    if file.parent.name == "search_spaces":
        return False
    return "site-packages" in file.parts or any(
        file.is_relative_to(root) for root in (Path(os.__file__).parent, Path(__file__).parents[1])
    )
