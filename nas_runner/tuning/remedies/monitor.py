"""Diagnose a search while it runs, say what is found, and keep the record of remedies."""

import logging
import platform
import time
import warnings
from collections import deque
from collections.abc import Sequence

from nas_runner.diagnosis.evidence import Evidence
from nas_runner.diagnosis.finding import HOST_CAUSES, PROCESS_CAUSES, Cause, Finding
from nas_runner.diagnosis.study import find_all
from nas_runner.store.frames import evidence_frames
from nas_runner.store.rows import EpochRow, ReadingRow, RemedyRow, RunRow, TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.trial_record import TrialRecord

# The first and the latest trials are enough to see a change, and keep a check as cheap at trial 1000 as at 100.
_FIRST_TRIALS, _LATEST_TRIALS = 12, 60
_SHARE_OF_TIME = 0.01  # of each worker's, up to a few
_MOST_WORKERS_COUNTED = 4

_log = logging.getLogger("nas_runner")

_Measured = tuple[TrialRow, list[ReadingRow]]


class Monitor:
    def __init__(self, stored: StoredStudy) -> None:
        self.findings: list[Finding] = []
        self._stored = stored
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
            found = find_all(Evidence(*evidence_frames(self._runs, [row for row, _ in known], epochs, readings)))
        except Exception as error:  # a fault in the diagnosis must not end the study
            warnings.warn(f"nas-runner could not diagnose the search: {error!r}", stacklevel=1)
            found = []
        self.findings = [finding for finding in found if finding.trials[-1] >= self._news_from]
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

    def host_baseline(self) -> float | None:
        """Give the probe's time in the first trials."""
        times = sorted(reading.sensors["probe_seconds"] for _, readings in self._first for reading in readings)
        return times[len(times) // 2] if times else None

    def record_remedy(self, action: str, trial: int, finding: Finding) -> None:
        self._stored.write(appended=[RemedyRow(time.time(), trial, action, finding.as_dict())])

    def disregard_until(self, trial: int) -> None:
        self._news_from, self.findings = trial, []

    def _remember(self, measured: _Measured) -> None:
        known = sum(row.host == measured[0].host for row, _ in self._first)  # each host has its own baseline
        (self._first if known < _FIRST_TRIALS else self._latest).append(measured)

    def _announce(self, finding: Finding) -> None:
        last = self._announced.get(finding.cause)
        self._announced[finding.cause] = max(finding.trials[-1], last or 0)
        if last is None or finding.trials[0] > last + _FIRST_TRIALS:
            document = finding.as_dict()
            _log.warning(f"{finding.cause}: {document['evidence']} {document['advice']}")
