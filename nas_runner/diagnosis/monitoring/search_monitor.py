"""Diagnose a search while it runs, say what is found, and keep the record of warnings, reruns and remedies."""

import logging
import platform
import time
import warnings
from collections import deque
from collections.abc import Sequence

from nas_runner.api.results import FindingReport, Rerun
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import HOST_CAUSES, PROCESS_CAUSES, Cause, Finding, as_warning
from nas_runner.diagnosis.detectors.reruns import shows_slowdown
from nas_runner.diagnosis.detectors.study import find_all
from nas_runner.diagnosis.detectors.trend import Rise, best_rise
from nas_runner.diagnosis.detectors.weighing import matters
from nas_runner.diagnosis.health import store_live_record
from nas_runner.jobs.trial_record import TrialRecord
from nas_runner.store.frames import evidence_frames
from nas_runner.store.rows import EpochRow, ReadingRow, RemedyRow, RunRow, TrialRow
from nas_runner.store.study import StoredStudy

# The first and the latest trials are enough to see a change, and keep a check as cheap at trial 1000 as at 100.
_FIRST_TRIALS, _LATEST_TRIALS = 12, 60
_SHARE_OF_TIME = 0.01  # of each worker's time, for at most _MOST_WORKERS_COUNTED of them
_MOST_WORKERS_COUNTED = 4

_log = logging.getLogger("nas_runner")

_Measured = tuple[TrialRow, list[ReadingRow]]


class SearchMonitor:
    def __init__(self, stored: StoredStudy, run: int) -> None:
        self.findings: list[Finding] = []
        self.rise: Rise | None = None  # in the epochs' times, for the models' sizes
        self.can_rerun = False  # then a suspicion waits for a rerun, and is no finding yet
        self._stored, self._run = stored, run
        self._suspicions: list[Finding] = []
        self._warned: list[FindingReport] = []
        self._reruns: list[Rerun] = []
        self._first: list[_Measured] = []
        self._latest: deque[_Measured] = deque(maxlen=_LATEST_TRIALS)
        self._unchecked_epochs: list[EpochRow] = []
        self._announced: dict[Cause, int] = {}  # the last trial that each cause is known to have struck
        self._due_at = time.monotonic() + 1
        ended = [row for row in stored.rows(TrialRow) if row.ending and row.run is not None]
        self._runs = stored.rows(RunRow)  # only now, since another runner may have joined meanwhile
        own = [row for row in ended if self._runs[row.run or 0].machine["host"] == platform.node()]
        for row in own[:_FIRST_TRIALS] + own[_FIRST_TRIALS:][-_LATEST_TRIALS:]:
            self._remember((row, stored.rows(ReadingRow, trial=row.trial)))
        # What earlier runs saw may be over, so it leads to no remedy until it is seen again.
        self._news_from = max((row.trial for row in ended), default=-1) + 1

    def add(self, record: TrialRecord) -> None:
        """Take in a trial that has ended."""
        self._remember((record.row, record.readings))
        self._unchecked_epochs += record.epochs

    def add_rerun(self, rerun: Rerun) -> None:
        self._reruns.append(rerun)
        store_live_record(self._stored, self._run, self._warned, self._reruns)
        if shows_slowdown(rerun):
            self.check([])
        if rerun["conclusion"] == "process" and (finding := self.degraded_process(rerun["trial"])):
            self.record_replacement(rerun["trial"], finding)

    def check_if_due(self, running: Sequence[TrialRecord]) -> None:
        if time.monotonic() >= self._due_at:
            self.check(running)

    def check(self, running: Sequence[TrialRecord]) -> None:
        began = time.thread_time()
        known = [*self._first, *self._latest, *((record.row, record.readings) for record in running)]
        if not known:
            return
        epochs = self._unchecked_epochs + [row for record in running for row in record.epochs]
        readings = [reading for _, of_trial in known for reading in of_trial]
        self._unchecked_epochs = []
        try:
            frames = evidence_frames(self._runs, [row for row, _ in known], epochs, readings)
            evidence = Evidence(*frames, self._reruns)
            found = [finding for finding in find_all(evidence) if matters(finding, evidence.seconds)]
            self.rise = best_rise(evidence.measured) if self.can_rerun and readings else None
        except Exception as error:  # a fault in the diagnosis must not end the study
            warnings.warn(f"nas-runner could not diagnose the search: {error!r}", stacklevel=1)
            found = []
        found = [finding for finding in found if finding.trials[-1] >= self._news_from]
        self._suspicions = [finding for finding in found if finding.is_suspicion and self.can_rerun]
        self.findings = [finding for finding in found if finding not in self._suspicions]
        for finding in self.findings:
            self._announce(finding)
        share = _SHARE_OF_TIME * min(self._runs[-1].workers, _MOST_WORKERS_COUNTED)
        self._due_at = time.monotonic() + (time.thread_time() - began) / share

    def slow_host(self, node: str | None = None) -> Finding | None:
        """Give the finding that the host is slow now; with a `node`, only if that is the slow one."""
        there = {row.trial for row, _ in (*self._first, *self._latest) if node in (None, row.host)}
        found = (finding for finding in self.findings if finding.ongoing and finding.cause in HOST_CAUSES)
        return next((finding for finding in found if node is None or there.intersection(finding.trials)), None)

    def degraded_process(self, trial: int) -> Finding | None:
        """Give the finding that calls for a new process after this trial."""
        return next((f for f in self.findings if f.cause in PROCESS_CAUSES and trial in f.trials), None)

    def is_suspect(self, trial: int) -> bool:
        """Say whether a rerun should settle if this trial's process has slowed."""
        return any(trial in finding.trials for finding in self._suspicions)

    def host_baseline(self) -> float | None:
        """Give the probe's time in the first trials."""
        times = sorted(reading.sensors["probe_seconds"] for _, readings in self._first for reading in readings)
        return times[len(times) // 2] if times else None

    def record_remedy(self, action: str, trial: int, finding: Finding) -> None:
        self._stored.write(appended=[RemedyRow(time.time(), trial, action, finding.as_dict())])

    def record_replacement(self, trial: int, finding: Finding) -> None:
        self.record_remedy("replaced-worker", trial, finding)
        _log.info(f"The worker of trial {trial} is replaced by a fresh one ({finding.cause}).")

    def disregard_until(self, trial: int) -> None:
        self._news_from, self.findings = trial, []

    def _remember(self, measured: _Measured) -> None:
        known = sum(row.host == measured[0].host for row, _ in self._first)  # each host has its own baseline
        (self._first if known < _FIRST_TRIALS else self._latest).append(measured)

    def _announce(self, finding: Finding) -> None:
        last = self._announced.get(finding.cause)
        self._announced[finding.cause] = max(finding.trials[-1], last or 0)
        if last is None or finding.trials[0] > last + _FIRST_TRIALS:
            self._warned.append(finding.as_dict())
            store_live_record(self._stored, self._run, self._warned, self._reruns)
            _log.warning(as_warning(self._warned[-1]))
