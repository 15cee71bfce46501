"""The fits of this process, and their diagnosis."""

import atexit
import os
import time
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from nas_runner.api.results import Diagnosis, FindingReport
from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.study import diagnose_study
from nas_runner.diagnosis.monitoring.watched_fit import FitRecord
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.diagnosis.telemetry.machine import describe_machine
from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.store.frames import evidence_frames
from nas_runner.store.rows import EpochRow, RunRow

BRIEF_SECONDS = 0.5
_FIRST_FITS, _LATEST_FITS = 12, 60
_SHARE_OF_TIME = 0.005
_FIRST_CHECK_SECONDS = 10.0
_HASTE = 3  # how much sooner a fit that looks slow is checked
_LONG_FIT_SECONDS, _LOOKS_LOST_SECONDS = 30.0, 2.0
_LOOKS_SLOW, _LOOKS_STARVED, _LOOKS_GROWN_MB = 2.2, 0.3, 200  # a smaller slowdown waits for the next routine check


class History:
    def __init__(self) -> None:
        self.fits: list[FitRecord] = []
        gpus = Gpus().__enter__()
        atexit.register(gpus.__exit__)
        self._meter = ReadingMeter(gpus)
        self._run = RunRow(0, time.time(), {"workers": 1}, describe_machine(), {}, {"data": 0.0})
        self._checked_at, self._check_seconds = time.monotonic(), _FIRST_CHECK_SECONDS * _SHARE_OF_TIME

    def new_fit(self) -> FitRecord:
        self._meter.begin(os.getpid())
        self.fits.append(FitRecord(self.fits[-1].row.trial + 1 if self.fits else 0, self._meter))
        del self.fits[_FIRST_FITS:-_LATEST_FITS]
        return self.fits[-1]

    def is_reading_due(self) -> bool:
        """Say whether to take readings of the next fit. Of many brief ones, only some are worth that time."""
        unread = 0.0
        for fit in self.fits[::-1]:
            unread += sum(epoch.seconds for epoch in fit.epochs)
            if fit.readings:
                return unread >= BRIEF_SECONDS
        return True

    def is_check_due(self, epochs: Sequence[EpochRow], *, is_last_chance: bool) -> bool:
        """Keep the diagnosis to a small share of the time, unless the latest fit's `epochs` look slow."""
        waited, pause = time.monotonic() - self._checked_at, self._check_seconds / _SHARE_OF_TIME
        seconds = sum(epoch.seconds for epoch in epochs)
        if waited >= pause or (is_last_chance and seconds >= _LONG_FIT_SECONDS):
            return True
        may_hurry = waited * _HASTE >= pause or (is_last_chance and seconds >= _LOOKS_LOST_SECONDS)
        return may_hurry and self._looks_slow(epochs)

    def diagnose(self, numbers: Collection[int], warned: list[FindingReport], running: Sequence[EpochRow]) -> Diagnosis:
        """Diagnose these fits. The others serve for comparison. `running` has the epoch under way, if there is one."""
        began = time.thread_time()
        epochs = [epoch for fit in self.fits if fit.row.trial in numbers for epoch in fit.epochs]
        readings = [reading for fit in self.fits for reading in fit.readings]
        tables = evidence_frames([self._run], [fit.row for fit in self.fits], [*epochs, *running], readings)
        diagnosis = diagnose_study(Evidence(*tables, noun="fit", asked_about=numbers), [], warned)
        self._checked_at, self._check_seconds = time.monotonic(), time.thread_time() - began
        return diagnosis

    def _looks_slow(self, epochs: Sequence[EpochRow]) -> bool:
        """Take a quick and rough look, which errs on the side of yes."""
        steps = np.frombuffer(b"".join(epoch.step_seconds or b"" for epoch in epochs), "<f4")[1:]
        latest, later = self.fits[-1], epochs[1:]
        like = [fit.row.epoch_seconds for fit in self.fits[:_FIRST_FITS] if fit.row.params == latest.row.params]
        seconds = np.array([*filter(None, like), *(epoch.seconds for epoch in later)])
        sizes = [fit.readings[0].sensors.get("memory_mb", 0) for fit in self.fits if fit.readings]
        total = sum(epoch.seconds for epoch in epochs)
        return (
            _slow_share(steps) * total >= _LOOKS_LOST_SECONDS
            or _slow_share(seconds) * seconds.sum() >= _LOOKS_LOST_SECONDS
            or sum(epoch.fetch_seconds or 0 for epoch in epochs) > _LOOKS_STARVED * total
            or any(epoch.traces for epoch in later)
            or max(sizes, default=0) - min(sizes, default=0) > _LOOKS_GROWN_MB
        )


def _slow_share(times: Array) -> float:
    """Give the share of these times that lies well above the fastest of them."""
    if not times.any():
        return 0.0
    return float(np.maximum(0, times - _LOOKS_SLOW * np.quantile(times, 0.1)).sum() / times.sum())


@cache
def history_of(pid: int) -> History:
    """A forked child starts a history of its own."""
    return History()
