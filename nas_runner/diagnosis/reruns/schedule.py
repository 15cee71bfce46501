"""Decide when a search reruns an early trial: on suspicion, now and then in an aged process, and as that ends."""

import logging
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.diagnosis.detectors.reruns import HOST_RATIO
from nas_runner.diagnosis.monitoring.search_monitor import SearchMonitor
from nas_runner.diagnosis.reruns.experiment import EarlyTrial, Experiment
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.plan import Plan, job_in
from nas_runner.jobs.protocol import TrainerKind
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.trial_record import TrialRecord
from nas_runner.jobs.worker_pool import WorkerPool

_EARLY_TRIALS = 4
_ROUTINE_SHARE = 0.005  # of a worker's time
_URGENT_SHARE = 0.15  # of its time since its last rerun
_FEWEST_TRIALS_BETWEEN = 3
_CLEAR_RISE = 4.0  # in standard errors
_AGED_RISE = 1.2
_log = logging.getLogger("nas_runner")


@dataclass
class _Account:
    """The time that one worker may spend on reruns."""

    credit_seconds: float = 0.0
    unchecked_seconds: float = 0.0
    unchecked_trials: int = 0
    checked_after: int = -1
    trials_between: int = _FEWEST_TRIALS_BETWEEN  # which doubles with each suspicion that comes to nothing


class Reruns:
    def __init__(self, plan: Plan, pool: WorkerPool, monitor: SearchMonitor) -> None:
        self._plan, self._pool, self._monitor = plan, pool, monitor
        self._early: list[EarlyTrial] = []
        self._accounts: defaultdict[Slot, _Account] = defaultdict(_Account)
        self._at_work: dict[Slot, tuple[Experiment, float, tempfile.TemporaryDirectory[str]]] = {}
        # A script's objective may do anything, such as save over its best model.
        monitor.can_rerun = plan.space.kind.is_native and not plan.settings.ray

    @property
    def is_busy(self) -> bool:
        return bool(self._at_work)

    def after_trial(self, record: TrialRecord, slot: Slot, *, is_aged: bool, is_last: bool) -> None:
        """Start a rerun in the slot of a trial that has just ended, if one is due."""
        if len(self._early) < _EARLY_TRIALS and (early := _as_early(record)):
            self._early.append(early)
        account, seconds = self._accounts[slot], sum((record.row.phase_seconds or {}).values())
        account.credit_seconds += _ROUTINE_SHARE * seconds
        account.unchecked_seconds += seconds
        account.unchecked_trials += 1
        earlier = [early for early in self._early if early.number < record.number]
        if not (self._monitor.can_rerun and earlier) or account.unchecked_trials < _FEWEST_TRIALS_BETWEEN:
            return
        early = min(earlier, key=lambda early: early.rerun_seconds)
        is_paid_for = early.rerun_seconds <= account.credit_seconds
        # Under a time limit, a fresh process is seldom worth a trial's time.
        is_cheap = early.rerun_seconds <= _URGENT_SHARE * account.unchecked_seconds
        is_affordable = is_paid_for or (is_cheap and (is_aged or not self._plan.deadline))
        may_suspect = account.unchecked_trials >= account.trials_between
        is_suspect = may_suspect and is_aged and self._monitor.is_suspect(record.number)
        if is_suspect or (may_suspect and is_affordable and self._has_risen(account, is_aged=is_aged)):
            account.trials_between *= 2
        elif not (is_aged and (is_paid_for or (is_last and is_cheap and account.unchecked_trials > _EARLY_TRIALS))):
            return
        scratch = tempfile.TemporaryDirectory()
        task = replace(self._plan.rerun(early.number), takes_turns=True, deadline=None)
        job = replace(job_in(Path(scratch.name), task, slot), time_limit=60 + 10 * early.rerun_seconds)
        experiment = Experiment(self._pool, job, early, record.number, is_aged=is_aged, always_compares=is_suspect)
        self._at_work[slot] = (experiment, time.monotonic(), scratch)
        account.unchecked_seconds, account.unchecked_trials, account.checked_after = 0.0, 0, record.number

    def handle(self, running: RunningJob, message: object) -> None:
        slot = running.job.slot
        (experiment, began, scratch), account = self._at_work[slot], self._accounts[slot]
        experiment.handle(running, message)
        if experiment.jobs:
            return
        del self._at_work[slot]
        scratch.cleanup()
        account.credit_seconds -= time.monotonic() - began
        if experiment.result is None:
            self._monitor.can_rerun = False
            _log.info(
                f"{running.label} failed, so the diagnosis goes on without reruns: {getattr(message, 'reason', '')}"
            )
            return
        if experiment.result["conclusion"] == "process":
            account.trials_between = _FEWEST_TRIALS_BETWEEN
        self._monitor.add_rerun(experiment.result)

    def abandon(self) -> None:
        """Forget those at work, whose jobs have been stopped."""
        while self._at_work:
            self._at_work.popitem()[1][2].cleanup()

    def _has_risen(self, account: _Account, *, is_aged: bool) -> bool:
        rise = self._monitor.rise
        if rise is None or rise.first_trial <= account.checked_after or self._monitor.slow_host():
            return False
        return rise.clarity >= _CLEAR_RISE and rise.ratio >= (_AGED_RISE if is_aged else HOST_RATIO)


def _as_early(record: TrialRecord) -> EarlyTrial | None:
    row = record.row
    if (row.process_age or 0) >= _EARLY_TRIALS or row.traceback or not TrainerKind.takes_steps(row.trainer):
        return None
    return EarlyTrial.of(row, record.epochs, record.readings)
