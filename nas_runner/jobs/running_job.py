"""Watch one job's process from outside: its death, its time, its memory and its silence."""

import logging
import time

from nas_runner.diagnosis.telemetry import process
from nas_runner.jobs.isolation.base import Job, Worker
from nas_runner.jobs.isolation.processes import describe_exit
from nas_runner.jobs.isolation.stacks import GENTLE_STACK_SIGNAL, STACK_SIGNAL, at_place, request_stack
from nas_runner.jobs.protocol import Ending, Finished, Note, Phase, Started
from nas_runner.store.logs import cap_log

QUIET_SECONDS = 30.0
STARTING_SECONDS = 5.0
_STARTING = {"build": "building its model", "data": "waiting for its data", "trace": "tracing and compiling"}
_SLOW_CHECK_SECONDS = 1.0

_log = logging.getLogger("nas_runner")


class RunningJob:
    def __init__(self, label: str, job: Job, worker: Worker) -> None:
        self.label, self.job, self.worker = label, job, worker
        self.memory = self.peak_memory = 0.0
        self.phase = "start"
        self.is_stopped = False
        self.checked_at = 0.0
        self._heard_at = self._descendants_read_at = time.monotonic()
        self._started_at: float | None = None
        self._quiet_allowed = QUIET_SECONDS
        self._descendants_memory = 0.0
        self._unsaid = dict(_STARTING)

    def note(self, message: object) -> None:
        self._heard_at = time.monotonic()
        if isinstance(message, Started):
            self._started_at = self._heard_at
        elif isinstance(message, Phase):
            self.phase = message.name
        elif isinstance(message, Note):
            _log.warning(message.text, extra={"once": True})

    def excuse(self, seconds: float) -> None:
        """Do not count this time against the job, which may have been waiting for the supervisor."""
        self._heard_at += seconds
        if self._started_at is not None:
            self._started_at += seconds

    def death(self) -> Finished | None:
        status = self.worker.poll()
        return None if status is None else Finished(Ending.CRASHED, describe_exit(status))

    def broken_limit(self) -> Finished | None:
        if self.job.slot.node:
            return None  # a cluster's node watches its own trials, and says how they end
        now = time.monotonic()
        if now - self._descendants_read_at > _SLOW_CHECK_SECONDS:
            self._descendants_read_at = now
            self._descendants_memory = process.descendants_bytes(self.worker.pid)
        cap_log(self.job.log)
        self.memory = (process.anonymous_bytes(self.worker.pid) or 0) + self._descendants_memory
        self.peak_memory = max(self.peak_memory, self.memory)
        memory_limit, time_limit = self.job.memory_limit, self.job.time_limit
        if memory_limit and self.memory > memory_limit:
            used, limit = self.memory / 1e6, memory_limit / 1e6
            return Finished(Ending.OUT_OF_MEMORY, f"it used {used:,.0f} MB, past the --memory-limit of {limit:,.0f} MB")
        if time_limit and self._started_at and now - self._started_at > time_limit:
            stack = self.stack(STACK_SIGNAL)  # it is about to be killed anyway
            reason = f"it ran past the --trial-timeout of {time_limit:g} s{at_place(stack)}"
            return Finished(Ending.TIMED_OUT, reason, stack)
        self._remark_on_silence(now - self._heard_at)
        return None

    def _remark_on_silence(self, seconds: float) -> None:
        if seconds > self._quiet_allowed:
            self._quiet_allowed *= 3
            place = at_place(self.stack())
            _log.warning(f"{self.label} has shown no progress for {seconds:.0f} s, in its {self.phase} phase{place}.")
        elif seconds > STARTING_SECONDS and self.phase in self._unsaid:
            doing = self._unsaid.pop(self.phase)
            _log.info(f"{self.label} has been {doing} for {seconds:.0f} s{at_place(self.stack())}.")

    def stack(self, request: int = GENTLE_STACK_SIGNAL) -> str | None:
        if self.phase == "start" and self._started_at is None:
            return None  # the handler is not set yet, so the signal would kill
        return request_stack(self.worker.pid, self.job.stack, request)
