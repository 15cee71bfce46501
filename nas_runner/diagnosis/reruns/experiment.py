"""One rerun of an early trial: in the suspect process, and then by turns with a fresh one if it looks slow."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nas_runner.api.results import Params, Rerun
from nas_runner.diagnosis.detectors.reruns import conclude, is_settled
from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.protocol import CrowdedOut, Ending, Epoch, Finished, Reply, Turn
from nas_runner.jobs.runner import PendingJob
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.worker_pool import WorkerPool
from nas_runner.store.rows import ReadingRow, TrialRow

_FEWEST_TURNS, _FEWEST_PAIRS, _MOST_PAIRS = 4, 12, 50
_FIRST_LOOK_SECONDS = 0.3
_LOOKS_SLOW = 1.12  # against the record. Above this, it is worth starting a fresh process


@dataclass(frozen=True)
class EarlyTrial:
    number: int
    params: Params
    steps: int
    epoch_seconds: float  # without validation
    probe_seconds: float
    rerun_seconds: float  # a guess at the cost of a first look

    @classmethod
    def of(cls, row: TrialRow, epochs: Sequence[Epoch], readings: Sequence[ReadingRow]) -> Self | None:
        """Give None for a trial that was not timed well enough to be compared."""
        steady = epochs[1:] or epochs
        if not (steady and readings and row.phase_seconds) or row.params is None:
            return None
        seconds = statistics.median(epoch.seconds - epoch.validation_seconds for epoch in steady)
        probe = statistics.median(reading.sensors["probe_seconds"] for reading in readings)
        to_start = sum(row.phase_seconds[phase] for phase in ("build", "data", "trace"))
        return cls(row.trial, row.params, steady[0].steps, seconds, probe, to_start + _FIRST_LOOK_SECONDS)


class Experiment:
    def __init__(
        self,
        pool: WorkerPool,
        job: Job,
        early: EarlyTrial,
        after: int,
        *,
        is_aged: bool,
        always_compares: bool = False,
        least_seconds: float = 0.15,
    ) -> None:
        """Start it in the slot of the trial `after`. Unless that trial's process `is_aged`, only a fresh one runs."""
        self.jobs: dict[RunningJob, PendingJob] = {}  # that are at work
        self.result: Rerun | None = None
        self._pool, self._job, self._early, self._after = pool, job, early, after
        self._always_compares, self._least_seconds = always_compares, least_seconds
        self._turns: dict[RunningJob | None, list[Turn]] = {None: []}
        self._against_record = 1.0
        self._suspect = self._start(job) if is_aged else None
        self._fresh = None if is_aged else self._start_fresh()

    def handle(self, running: RunningJob, message: object) -> None:
        for job in self.jobs:
            job.note(None)  # one that waits for its turn is not stuck
        if reply := self.jobs[running].answer(message):
            running.worker.channel.send(reply)
        elif isinstance(message, Turn):
            self._after_turn(running, message)
        elif isinstance(message, Finished) and self.result and message.ending is Ending.COMPLETED:
            # The search goes on in the process that is known to be sound.
            sound = self._fresh if self.result["conclusion"] == "process" else self._suspect
            self._pool.stop(running, reusable=running is sound)
            del self.jobs[running]
        elif isinstance(message, Finished | CrowdedOut):
            for job in self.jobs:
                self._pool.stop(job)
            self.jobs.clear()

    @property
    def fresh_epoch_seconds(self) -> float:
        """How long an epoch's training has taken in the fresh process."""
        turns = self._turns[self._fresh]
        return statistics.median(turn.working_seconds(self._early.steps) + turn.opening_seconds for turn in turns)

    def _start(self, job: Job) -> RunningJob:
        pending = PendingJob(f"The rerun of trial {self._early.number}", job, self._early.params)
        running = self._pool.start(pending.label, job)
        self.jobs[running] = pending
        return running

    def _start_fresh(self) -> RunningJob:
        return self._start(replace(self._job, needs_fresh_process=True, stack=self._job.stack.with_suffix(".fresh")))

    def _after_turn(self, running: RunningJob, turn: Turn) -> None:
        if running in self._turns:
            self._turns[running].append(turn)
        else:
            self._turns[running] = []  # its first turn only warms up
        if self._suspect and self._fresh:
            if running is self._suspect or not self._is_compared():
                (self._fresh if running is self._suspect else self._suspect).worker.channel.send(Reply(True))
                return
        elif len(self._turns[running]) < _FEWEST_TURNS or sum(self._seconds(running)) < self._least_seconds:
            running.worker.channel.send(Reply(True))
            return
        else:
            self._against_record, most = sorted(self._slowdowns(running))
            if self._suspect and (self._always_compares or most >= _LOOKS_SLOW):
                self._turns[running].clear()
                self._fresh = self._start_fresh()
                return
        self.result = self._concluded()
        for job in self.jobs:
            job.worker.channel.send(Reply(False))

    def _seconds(self, side: RunningJob | None) -> list[float]:
        return [turn.working_seconds(self._early.steps) for turn in self._turns[side]]

    def _is_compared(self) -> bool:
        suspect, fresh = self._seconds(self._suspect), self._seconds(self._fresh)
        return len(fresh) >= _MOST_PAIRS or (len(fresh) >= _FEWEST_PAIRS and is_settled(suspect, fresh))

    def _slowdowns(self, side: RunningJob) -> tuple[float, float]:
        """Give the slowdown since the trial first ran: of the fastest turn, and corrected for the machine's speed.

        This is of use only while one process runs, since a pipeline that has waited for its turn is slow to close.
        """
        early, turns = self._early, self._turns[side]
        ratios = [(turn.working_seconds(early.steps) + turn.opening_seconds) / early.epoch_seconds for turn in turns]
        speeds = [early.probe_seconds / turn.probe_seconds for turn in turns]
        return min(ratios), statistics.median(ratio * speed for ratio, speed in zip(ratios, speeds, strict=True))

    def _concluded(self) -> Rerun:
        early, suspect, fresh = self._early, self._seconds(self._suspect), self._seconds(self._fresh)
        conclusion, slowdown = conclude(suspect, fresh, self._against_record)
        return {
            "trial": self._after,
            "early_trial": early.number,
            "recorded_seconds": early.epoch_seconds,
            "suspect_seconds": statistics.median(suspect) if suspect else None,
            "fresh_seconds": statistics.median(fresh) if fresh else None,
            "conclusion": conclusion,
            "slowdown": round(slowdown, 2),
        }
