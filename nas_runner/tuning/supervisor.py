"""The loop of a search: start trials, serve their requests, and store how they end."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet

from nas_runner.diagnosis.monitoring.search_monitor import SearchMonitor
from nas_runner.diagnosis.monitoring.slow_host import SlowHost
from nas_runner.diagnosis.reruns.schedule import Reruns
from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.isolation.base import Isolation, Slot
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import (
    Call,
    Claim,
    CrowdedOut,
    Ending,
    Finished,
    Flush,
    IsLeading,
    Reply,
    Training,
    WorthKeeping,
)
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.trial_record import TrialRecord
from nas_runner.jobs.worker_pool import WorkerPool
from nas_runner.store.database import STORAGE_ERRORS
from nas_runner.store.postgres import LeaseLost
from nas_runner.tuning.failures import FailureStreak
from nas_runner.tuning.gpu_sharing import Slots
from nas_runner.tuning.listeners import Listener, Pace, Status, Working
from nas_runner.tuning.study_writer import StudyWriter, TrialGone
from nas_runner.utils.words import counted

_FLUSH_SECONDS = 1.0
_GRACE_SECONDS = 15.0  # after --timeout, for epochs to end
_ENDED_ELSEWHERE = Finished(Ending.ENDED_ELSEWHERE, "it was finished or deleted outside this search")
_log = logging.getLogger("nas_runner")


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        writer: StudyWriter,
        isolation: Isolation,
        slots: Slots,
        meter: ReadingMeter,
        listeners: Sequence[Listener],
        interrupts: Interrupts,
    ) -> None:
        self._plan, self._settings, self._writer = plan, plan.settings, writer
        self._isolation, self._listeners, self._interrupts = isolation, listeners, interrupts
        self._slots = slots
        self._pool, self._monitor = WorkerPool(isolation, meter), SearchMonitor(writer.stored, writer.run)
        self._reruns = Reruns(plan, self._pool, self._monitor)
        self._slow_host = SlowHost(self._settings.on_slow_host, self._monitor, plan.slots)
        self._streak, self._pace = FailureStreak(), Pace()
        # A trial stays here until its ending is stored, so that an interrupt meanwhile puts it back.
        self._trials: dict[RunningJob, TrialRecord] = {}
        self._concurrency_caps: dict[int, int] = {}  # the most workers allowed until this trial is over
        self._shared_a_gpu = WeakSet[RunningJob]()
        self._last_jobs: dict[Slot, tuple[int, int]] = {}  # each slot's process, and the trials that it has run
        self._finished, self._newest = writer.stored.optuna.finished_count(), 0
        self._may_ask = True
        self._flushed_at = time.monotonic()

    def run(self, blameless: int | None = None) -> None:
        """Search until the study has its trials or its time is up. `blameless` is a run that lost its database."""
        if self._has_its_total():
            _log.info(f"The study has its {counted(self._finished, 'trial')} already. For more, raise --trials.")
        self._recover(blameless)
        try:
            with self._interrupts.deferred():
                self._start_trials()
                self._pace = Pace()  # counted from here, since Keras is imported only once
                while self._trials or self._reruns.is_busy or self._has_reason_to_wait():
                    self._take_a_turn()
            self._monitor.check([])
        finally:
            self._put_back_unfinished()
        if self._streak.has_failed(has_earlier_results=bool(self._writer.leaders.top)):
            raise SearchError(self._streak.describe())
        if self._writer.is_exhausted():
            _log.info("Every combination in the space has been tried.")
            self._writer.stored.set_result("used_up", {"trials": self._writer.stored.optuna.finished_count()})

    def _take_a_turn(self) -> None:
        for running, message in self._pool.news():
            try:
                (self._handle if running in self._trials else self._reruns.handle)(running, message)
            except TrialGone:
                self._end(running, _ENDED_ELSEWHERE)
        with self._pool.timeouts_paused():
            self._check()
        self._start_trials()

    @property
    def _records(self) -> list[TrialRecord]:
        return list(self._trials.values())

    def _recover(self, blameless: int | None = None) -> None:
        # Run alone what may have killed the runner, so that the blame falls on the right trial.
        suspects = {number: 1 for number, deaths in self._writer.recover(blameless).items() if deaths >= 2}
        own = {record.number for record in self._records}
        kept = {number: most for number, most in self._concurrency_caps.items() if number in own or most > 1}
        self._concurrency_caps = kept | suspects

    def _has_reason_to_wait(self) -> bool:
        """Say whether to wait: for the host, for a cluster's nodes, or for trials that may need taking over."""
        if self._is_over() or self._has_its_total():
            return False
        stored = self._writer.stored
        if self._slow_host.is_waiting or self._isolation.slots() == []:
            return True
        if stored.location.is_shared and not self._writer.running_numbers():
            self._may_ask = True  # one may have been put back this moment
            self._start_trials()
        return stored.location.is_shared and bool(self._writer.running_numbers())

    def _start_trials(self) -> None:
        while self._may_ask and not self._is_over():
            self._interrupts.raise_if_received()
            slot = self._free_slot()
            if slot is None:
                return
            with self._pool.timeouts_paused():
                record = self._writer.ask()
            if record is None:
                self._may_ask = False
            elif record.kills_the_runner():
                deaths = len(record.runner_deaths)
                self._finish(record, Finished(Ending.KILLED_RUNNER, f"the runner died {deaths} times while it ran"))
            else:
                self._start(record, slot)

    def _free_slot(self) -> Slot | None:
        if self._slow_host.is_waiting:
            return None
        if self._writer.sampler_kind.one_at_a_time and any(record.row.parameters is None for record in self._records):
            return None  # what is left to try is not known until that trial has chosen
        cluster = self._isolation.slots()
        most_at_work = min(self._concurrency_caps.values(), default=None)
        slots = self._slots.open(self._pool.running) if cluster is None else cluster
        return self._pool.free_slot(slots, most_at_work)

    def _start(self, record: TrialRecord, slot: Slot) -> None:
        row = record.row
        task = replace(self._plan.task(record.number, record.ancestor), flush_each_epoch=bool(row.runner_deaths))
        running = self._pool.start(f"Trial {record.number}", self._plan.job(task, slot))
        self._trials[running] = record
        on_its_gpu = [
            job for job in self._trials if slot.gpu and (job.job.slot.gpu, job.job.slot.node) == (slot.gpu, slot.node)
        ]
        self._shared_a_gpu.update(on_its_gpu if len(on_its_gpu) > 1 else ())
        last_pid, trials_run = self._last_jobs.get(slot, (0, 0))
        row.slot, row.host, row.process_age = slot.index, slot.node, trials_run if last_pid == running.worker.pid else 0
        self._last_jobs[slot] = (running.worker.pid, row.process_age + 1)
        self._newest = max(self._newest, record.number)

    def _handle(self, running: RunningJob, message: object) -> None:
        record, writer, channel = self._trials[running], self._writer, running.worker.channel
        record.note_memory(running.peak_memory)
        match message:
            case Call():
                channel.send(writer.call(record, message))
            case Claim(architecture):
                channel.send(Reply(writer.twin_of(record, architecture)))
            case Flush():
                writer.flush([record])
                channel.send(Reply())
            case WorthKeeping(best):
                channel.send(Reply(writer.retention.is_worth_keeping(best)))
            case IsLeading(epoch, value):
                channel.send(Reply(writer.is_leading(epoch, value)))
            case Training(first_epoch=first_epoch, resumed=True) if record.max_epochs is None:
                _log.info(f"Trial {record.number} goes on from its checkpoint, after {counted(first_epoch, 'epoch')}.")
                record.note(message)
            case CrowdedOut(reason):
                fewer = self._concurrency_caps[record.number] = max(1, len(self._trials) - 1)
                _log.warning(f"Trial {record.number} is paused: {reason}. It goes on with {counted(fewer, 'worker')}.")
                self._put_back(running)
            case Finished(Ending.UNFINISHED):
                _log.info(f"Trial {record.number} will go on at the next resume, since {message.reason}.")
                self._put_back(running)
            case Finished(Ending.NODE_LOST):
                _log.warning(f"Trial {record.number} will go on elsewhere, since {message.reason}.")
                self._put_back(running)
            case Finished(Ending.OUT_OF_MEMORY, traceback=str()) if running in self._shared_a_gpu:
                self._concurrency_caps[record.number] = 1
                _log.warning(f"Trial {record.number} ran out of memory on a GPU that it shared. It goes on alone.")
                self._put_back(running)
            case Finished():
                self._slots.note(message)
                self._end(running, message)
            case _:
                record.note(message)

    def _check(self) -> None:
        self._interrupts.raise_if_received()
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self._flushed_at = time.monotonic()
            self._keep_in_step()
        if self._finished + len(self._trials) != self._writer.total:  # or there is nothing to hold back
            self._slow_host.react(self._newest, idle=not self._trials)
        if self._writer.budget and self._writer.budget.seconds_left < -_GRACE_SECONDS:
            self._put_back_unfinished()

    def _keep_in_step(self) -> None:
        """Catch up with the database, other runners, the diagnosis and the views."""
        writer = self._writer
        writer.flush(self._records)
        still_running = writer.stored.optuna.running_numbers()
        for running, record in list(self._trials.items()):
            if record.number not in still_running:
                self._end(running, _ENDED_ELSEWHERE)
        if writer.stored.location.is_shared:
            for record in self._records:
                writer.retention.share_checkpoints(record.number)
            self._recover()
            writer.leaders.refresh()
            self._finished, self._may_ask = writer.stored.optuna.finished_count(), True
        self._monitor.check_if_due(self._records)
        status = self._status()
        for listener in self._listeners:
            listener.on_status(status)

    def _end(self, running: RunningJob, result: Finished) -> None:
        record = self._trials[running]
        if result.ending is Ending.BAD_INPUT:
            raise UsageError(result.reason)
        if result.ending is Ending.DISK_FULL:
            raise SearchError(
                f"Trial {record.number} found the disk full ({result.reason}). Free some space, then resume."
            )
        # Only a process that has reported by itself, with its seconds, is in a state to serve again.
        # After an error on a GPU, CUDA may refuse all further work.
        is_spoilt = result.ending is Ending.OUT_OF_MEMORY or (result.ending is Ending.ERROR and running.job.slot.gpu)
        self._pool.stop(running, reusable=bool(result.seconds) and not is_spoilt)
        record.slow_host = self._monitor.slow_host(running.job.slot.node) is not None
        self._finish(record, result)
        del self._trials[running]
        self._monitor.add(record)
        if self._streak.is_hopeless():
            raise SearchError(self._streak.describe())
        self._look_after_worker(running, record)

    def _look_after_worker(self, ended: RunningJob, record: TrialRecord) -> None:
        """Replace a worker that has degraded, or else put it to the test if that is due."""
        is_aged = self._isolation.will_reuse(ended.worker)
        if is_aged:
            self._monitor.check(self._records)
        if is_aged and (finding := self._monitor.degraded_process(record.number)):
            self._isolation.end(ended.worker)
            self._monitor.record_replacement(record.number, finding)
        else:
            is_last = self._is_over() or self._finished + len(self._trials) == self._writer.total
            self._reruns.after_trial(record, ended.job.slot, is_aged=is_aged, is_last=is_last)

    def _finish(self, record: TrialRecord, result: Finished) -> None:
        try:
            result = self._writer.finish(record, result)
        except TrialGone:
            result = self._writer.finish(record, _ENDED_ELSEWHERE)
        self._concurrency_caps.pop(record.number, None)
        self._may_ask = True
        self._finished = self._writer.stored.optuna.finished_count()
        self._pace.note_finish()
        if result.ending not in (Ending.ENDED_ELSEWHERE, Ending.KILLED_RUNNER):
            self._streak.add(record.number, result, had_parameters=bool(record.trial.params))
        status = self._status()
        for listener in self._listeners:
            listener.on_trial_end(record.number, result, status)

    def _put_back(self, running: RunningJob) -> None:
        self._pool.stop(running)
        self._may_ask = True
        self._writer.requeue(self._trials.pop(running))

    def _put_back_unfinished(self) -> None:
        self._pool.stop_all()  # all at once, since the database may keep us waiting
        self._reruns.abandon()
        for running in list(self._trials):
            with suppress(SearchError, LeaseLost, *STORAGE_ERRORS):  # then the next run finds it, as after a kill
                self._put_back(running)
        with suppress(SearchError, LeaseLost, *STORAGE_ERRORS):
            self._writer.requeue_strays()

    def _has_its_total(self) -> bool:
        return self._writer.total is not None and self._finished >= self._writer.total

    def _is_over(self) -> bool:
        if self._writer.budget and not self._writer.budget.has_time_for_a_trial():
            return True
        return self._writer.stopped or any(listener.wants_to_stop for listener in self._listeners)

    def _status(self) -> Status:
        working = [
            Working(running.job.slot.index, record.number, running.phase, record.row.epochs or 0)
            for running, record in self._trials.items()
            if not record.row.ending
        ]
        total, top = self._writer.total, self._writer.leaders.top
        left = self._pace.seconds_left(None if total is None else total - self._finished, self._plan.deadline)
        return Status(self._finished, total, self._settings.metric[0], top, left, working, self._monitor.findings)
