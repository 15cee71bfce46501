"""The one scheduler: it starts jobs, passes on what they say, and holds them to their limits.

A search, a retraining, a profile and a cluster's node all run their jobs through it.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import wait

from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.jobs.isolation.base import Isolation, Job, Slot
from nas_runner.jobs.memory_guard import choose_victim
from nas_runner.jobs.protocol import CrowdedOut, Ending, Finished, Reading, Reply, Sensed
from nas_runner.jobs.running_job import RunningJob

TICK_SECONDS = 0.1
_MOST_CHECKS_A_TICK = 16
_HELD_UP_SECONDS = 0.3
News = Iterator[tuple[RunningJob, object]]


class WorkerPool:
    def __init__(self, isolation: Isolation, meter: ReadingMeter | None = None) -> None:
        self.running: list[RunningJob] = []
        self._isolation, self._meter = isolation, meter
        self._checked_at = time.monotonic()

    def free_slot(self, slots: Sequence[Slot], most_at_work: int | None = None) -> Slot | None:
        taken = self._taken_slots()
        if len(taken) >= min(len(slots), most_at_work or len(slots)):
            return None
        return next((slot for slot in slots if slot not in taken), None)

    def start(self, label: str, job: Job) -> RunningJob:
        with self.timeouts_paused():  # a new template takes seconds
            running = RunningJob(label, job, self._isolation.start(job))
        self.running.append(running)
        if self._meter and not job.slot.node:
            self._meter.begin(running.worker.pid, job.slot.gpu)
        return running

    def follow(self, ended: RunningJob, label: str, job: Job) -> RunningJob:
        """Start a job in the process of one that has just ended well."""
        ended.is_stopped = True
        running = RunningJob(label, job, self._isolation.start(job, ended.worker))
        self.running[self.running.index(ended)] = running
        return running

    def stop(self, running: RunningJob, *, reusable: bool = False) -> None:
        """End a job. Its process may serve again only if it is `reusable`."""
        if self._meter:
            self._meter.end(running.worker.pid)
        (self._isolation.release if reusable else self._isolation.end)(running.worker)
        if not running.is_stopped:
            running.is_stopped = True
            self.running.remove(running)

    def stop_all(self) -> None:
        for running in list(self.running):
            self.stop(running)

    def news(self, wait_seconds: float = TICK_SECONDS) -> News:
        """Wait briefly, and yield each message with the job that sent it.

        A death or a broken limit comes as `Finished`. The caller must stop a job at that, or at `CrowdedOut`.
        """
        with self.timeouts_paused():
            for running in self._with_messages(wait_seconds):
                if not running.is_stopped:  # the failure of a rerun stops both of its jobs
                    yield from self._receive(running)
        if time.monotonic() - self._checked_at < TICK_SECONDS:
            return
        self._checked_at = time.monotonic()
        with self.timeouts_paused():
            by_urgency = sorted(self.running, key=lambda r: (not r.worker.channel.ended, r.checked_at))
            for running in by_urgency[:_MOST_CHECKS_A_TICK]:
                if not running.is_stopped:
                    yield from self._check(running)
            yield from self._relieve_memory()

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        """Do not charge jobs for the time if this process is held up in here, since they may be waiting for it."""
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
        if seconds > _HELD_UP_SECONDS:
            for running in self.running:
                running.excuse(seconds)

    def _taken_slots(self) -> set[Slot]:
        """The two jobs of a rerun take turns in one slot."""
        return {running.job.slot for running in self.running}

    def _with_messages(self, wait_seconds: float) -> list[RunningJob]:
        # A closed channel is always ready, so that is left to the checks.
        listening = {r.worker.channel.socket: r for r in self.running if not r.worker.channel.ended}
        ready = set(wait(list(listening), wait_seconds if len(listening) == len(self.running) else 0.01))
        return [running for socket, running in listening.items() if socket in ready]

    def _receive(self, running: RunningJob) -> News:
        for message in running.worker.channel.receive_ready():
            running.note(message)
            if isinstance(message, Reading):
                yield from self._take_reading(running, message)
            else:
                yield running, message
            if running.is_stopped:
                return

    def _take_reading(self, running: RunningJob, asked: Reading) -> News:
        meter, pid = self._meter, running.worker.pid
        sensors = meter.read(pid, asked.seconds) if meter and (asked.epoch is None or meter.is_due(pid)) else None
        running.worker.channel.send(Reply())
        if sensors:
            yield running, Sensed(asked.epoch, len(self._taken_slots()), asked.values | sensors, running.peak_memory)

    def _check(self, running: RunningJob) -> News:
        running.checked_at = time.monotonic()
        death = running.death()
        while death and not running.is_stopped and wait([running.worker.channel.socket], 0):
            yield from self._receive(running)  # its unread messages may hold its result
            if running.worker.channel.ended:
                break
        result = None if running.is_stopped else death or running.broken_limit()
        if result:
            yield running, result

    def _relieve_memory(self) -> News:
        victim = choose_victim([running.memory for running in self.running], self._isolation)
        if victim:
            ending = (
                CrowdedOut(victim.reason) if victim.would_fit_alone else Finished(Ending.OUT_OF_MEMORY, victim.reason)
            )
            yield self.running[victim.index], ending
