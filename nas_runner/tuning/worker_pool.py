"""The trials at work: each one's record, slot and process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait

from nas_runner.isolation.base import Isolation, Slot
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.watch import TICK_SECONDS, RemoteJob, RunningJob
from nas_runner.telemetry.meter import ReadingMeter
from nas_runner.tuning.trial_record import TrialRecord

_MOST_CHECKS_A_TICK = 16
_HELD_UP_SECONDS = 0.3


@dataclass(eq=False)
class Running:
    record: TrialRecord
    slot: Slot
    watch: RunningJob
    checked_at: float = 0.0


class WorkerPool:
    def __init__(self, plan: Plan, isolation: Isolation, meter: ReadingMeter) -> None:
        self.running: list[Running] = []
        self.concurrency_caps: dict[int, int] = {}  # the most workers allowed until this trial is over
        self.newest = 0
        self._plan, self._isolation, self._meter = plan, isolation, meter
        self._last_jobs: dict[Slot, tuple[int, int]] = {}  # each slot's process, and the trials that it has run

    @property
    def records(self) -> list[TrialRecord]:
        return [running.record for running in self.running]

    def free_slot(self) -> Slot | None:
        slots = self._plan.slots if (cluster := self._isolation.slots()) is None else cluster
        if len(self.running) >= min([len(slots), *self.concurrency_caps.values()]):
            return None
        taken = {running.slot for running in self.running}
        return next((slot for slot in slots if slot not in taken), None)

    def start(self, record: TrialRecord, slot: Slot) -> None:
        settings, job = (
            self._plan.settings,
            self._plan.job(record.number, slot, flush_each_epoch=bool(record.row["runner_deaths"])),
        )
        with self.timeouts_paused():  # a new template takes seconds
            worker = self._isolation.start(job)
        kind = RemoteJob if slot.node else RunningJob
        watch = kind(f"Trial {record.number}", job, worker, settings.trial_timeout, settings.memory_limit)
        self.running.append(Running(record, slot, watch))
        if not slot.node:
            self._meter.begin(worker.pid, slot.gpu)
        pid, jobs = self._last_jobs.get(slot, (0, 0))
        record.row |= {"slot": slot.index, "host": slot.node, "process_age": jobs * (pid == worker.pid)}
        self._last_jobs[slot] = (worker.pid, record.row["process_age"] + 1)
        self.newest = max(self.newest, record.number)

    def stop(self, running: Running, *, reusable: bool = False) -> None:
        """It stays among the running until its ending is stored, so that an interrupt meanwhile puts it back."""
        self._meter.end(running.watch.worker.pid)
        (self._isolation.release if reusable else self._isolation.end)(running.watch.worker)

    def with_news(self) -> list[Running]:
        """Waits up to a tick for any. A closed channel is always ready, so that is left to the checks."""
        channels = {r.watch.worker.channel.socket: r for r in self.running if not r.watch.worker.channel.ended}
        ready = set(wait(list(channels), TICK_SECONDS if len(channels) == len(self.running) else 0.01))
        return [running for channel, running in channels.items() if channel in ready]

    def due_for_a_check(self) -> list[Running]:
        due = sorted(self.running, key=lambda r: (not r.watch.worker.channel.ended, r.checked_at))[:_MOST_CHECKS_A_TICK]
        for running in due:
            running.checked_at = time.monotonic()
        return due

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        """If the supervisor is held up in here, trials that wait for it are not charged the time."""
        began = time.monotonic()
        yield
        if (seconds := time.monotonic() - began) > _HELD_UP_SECONDS:
            for running in self.running:
                running.watch.excuse(seconds)
