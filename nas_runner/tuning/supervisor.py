"""The loop of a search: start trials, serve their requests, watch them, and store how they end."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from nas_runner.errors import SearchError, UsageError
from nas_runner.isolation.base import Isolation, Slot
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.watch import TICK_SECONDS
from nas_runner.protocol import Call, Ending, Finished, Flush, Reading, Reply, Sensed, Training, WorthKeeping
from nas_runner.store.database import STORAGE_ERRORS
from nas_runner.store.postgres import LeaseLost
from nas_runner.telemetry.meter import ReadingMeter
from nas_runner.tuning.failures import FailureStreak
from nas_runner.tuning.listeners import Listener, Pace, Status, Working
from nas_runner.tuning.remedies.memory_guard import choose_victim
from nas_runner.tuning.remedies.monitor import Monitor
from nas_runner.tuning.remedies.slow_host import SlowHost
from nas_runner.tuning.study_writer import StudyWriter, TrialGone
from nas_runner.tuning.trial_record import TrialRecord
from nas_runner.tuning.worker_pool import Running, WorkerPool

_FLUSH_SECONDS = 1.0
_GRACE_SECONDS = 15.0  # after --timeout, for epochs to end

_log = logging.getLogger("nas_runner")


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        writer: StudyWriter,
        isolation: Isolation,
        meter: ReadingMeter,
        listeners: Sequence[Listener],
        interrupts: Interrupts,
    ) -> None:
        self._plan, self._settings, self._writer = plan, plan.settings, writer
        self._isolation, self._listeners, self._interrupts = isolation, listeners, interrupts
        self._meter, self._monitor = meter, Monitor(writer.stored)
        self._slow_host = SlowHost(self._settings.on_slow_host, self._monitor, plan.slots)
        self._pool, self._streak = WorkerPool(plan, isolation, meter), FailureStreak()
        self._finished = writer.stored.optuna.finished_count()
        self._pace = Pace()
        self._may_ask = True
        self._checked_at = self._flushed_at = time.monotonic()

    def run(self, blameless: int | None = None) -> None:
        """`blameless` is this runner's last run, if that lost its database."""
        if self._has_its_total():
            _log.info(f"The study has its {self._settings.trials} trials already. For more, raise --trials.")
        self._recover(blameless)
        try:
            self._start_trials()
            self._pace = Pace()  # from here, since the wait for TensorFlow's import does not come again
            while self._pool.running or self._has_reason_to_wait():
                with self._pool.timeouts_paused():
                    for running in self._pool.with_news():
                        self._receive(running)
                with self._pool.timeouts_paused():
                    self._check()
                self._start_trials()
            self._monitor.check([])
        finally:
            self._put_back_unfinished()
        if self._streak.failures and not self._streak.any_success and not self._writer.retention.top:
            raise SearchError(self._streak.describe())
        if self._writer.is_exhausted():
            _log.info("Every combination in the space has been tried.")

    def _recover(self, blameless: int | None = None) -> None:
        # Run alone what may have killed the runner, so that the blame falls on the right trial.
        suspects = {number: 1 for number, deaths in self._writer.recover(blameless).items() if deaths >= 2}
        own = {running.record.number for running in self._pool.running}
        kept = {number: most for number, most in self._pool.concurrency_caps.items() if number in own or most > 1}
        self._pool.concurrency_caps = kept | suspects

    def _has_reason_to_wait(self) -> bool:
        """For the host to recover, for a cluster's nodes, or for other runners' trials, which may need taking over."""
        if self._is_over() or self._has_its_total():
            return False
        stored = self._writer.stored
        if self._slow_host.is_waiting or self._isolation.slots() == []:
            return True
        if stored.location.is_shared and not stored.optuna.running_numbers():
            self._may_ask = True  # one may have been put back this moment
            self._start_trials()
        return stored.location.is_shared and bool(stored.optuna.running_numbers())

    def _start_trials(self) -> None:
        while self._may_ask and not self._is_over() and (slot := self._free_slot()):
            with self._pool.timeouts_paused():
                record = self._writer.ask()
            if record is None:
                self._may_ask = False
            elif record.kills_the_runner():
                deaths = len(record.runner_deaths)
                self._finish(record, Finished(Ending.KILLED_RUNNER, f"the runner died {deaths} times while it ran"))
            else:
                self._pool.start(record, slot)

    def _free_slot(self) -> Slot | None:
        if self._settings.sampler == "brute-force" and any(r.row["parameters"] is None for r in self._pool.records):
            return None  # what is left to try is not known until that trial has chosen
        return None if self._slow_host.is_waiting else self._pool.free_slot()

    def _receive(self, running: Running) -> bool:
        messages = running.watch.worker.channel.receive_ready()
        for message in messages:
            running.watch.note(message)
            try:
                self._handle(running, message)
            except TrialGone:
                self._end(running, _ENDED_ELSEWHERE)
            if running not in self._pool.running:
                break
        return bool(messages)

    def _handle(self, running: Running, message: object) -> None:
        record, writer, channel = running.record, self._writer, running.watch.worker.channel
        match message:
            case Call():
                channel.send(writer.call(record, message))
            case Reading(epoch) if epoch is not None and not self._meter.is_due(running.watch.worker.pid):
                channel.send(Reply())
            case Reading(epoch, seconds, values):
                sensors = self._meter.read(running.watch.worker.pid, seconds)
                channel.send(Reply())
                record.add_reading(epoch, len(self._pool.running), values | sensors)
            case Sensed(memory, reading):
                record.note_memory(memory)
                if reading:
                    record.add_reading(*reading)
            case Flush():
                writer.flush([record])
                channel.send(Reply())
            case WorthKeeping(best):
                channel.send(Reply(writer.retention.is_worth_keeping(best)))
            case Training(first_epoch=first_epoch, resumed=True):
                _log.info(f"Trial {record.number} goes on from its checkpoint, after {first_epoch} epochs.")
                record.note(message)
            case Finished(Ending.NODE_LOST):
                _log.warning(f"Trial {record.number} will go on elsewhere, since {message.reason}.")
                self._put_back(running)
            case Finished():
                self._end(running, message)
            case _:
                record.note(message)

    def _check(self) -> None:
        self._interrupts.raise_if_received()
        began = time.monotonic()
        if began - self._checked_at < TICK_SECONDS:
            return
        self._checked_at = began
        for running in self._pool.due_for_a_check():
            self._check_process(running)
        self._relieve_memory()
        if began - self._flushed_at > _FLUSH_SECONDS:
            self._flushed_at = began
            self._keep_in_step()
        if self._finished + len(self._pool.running) != self._settings.trials:  # or there is nothing to hold back
            self._slow_host.react(self._pool.newest, idle=not self._pool.running)
        if self._time_is_up(_GRACE_SECONDS):
            self._put_back_unfinished()

    def _keep_in_step(self) -> None:
        """With the database, other runners, the diagnosis and the views."""
        writer = self._writer
        writer.flush(self._pool.records)
        gone = writer.ended_elsewhere(self._pool.records)
        for running in [running for running in self._pool.running if running.record in gone]:
            self._end(running, _ENDED_ELSEWHERE)
        if writer.stored.location.is_shared:
            for running in self._pool.running:
                writer.retention.share_checkpoints(running.record.number)
            self._recover()
            writer.retention.refresh()
            self._finished, self._may_ask = writer.stored.optuna.finished_count(), True
        self._monitor.check_if_due(self._pool.records)
        status = self._status()
        for listener in self._listeners:
            listener.on_status(status)

    def _check_process(self, running: Running) -> None:
        if death := running.watch.death():
            while running in self._pool.running and self._receive(running):
                pass  # its last words may be its result
        result = death or running.watch.broken_limit()
        if running.watch.memory:
            running.record.note_memory(running.watch.memory)
        if result and running in self._pool.running:
            self._end(running, result)

    def _relieve_memory(self) -> None:
        victim = choose_victim([running.watch.memory for running in self._pool.running], self._isolation)
        if victim is None:
            return
        largest = self._pool.running[victim.index]
        if not victim.would_fit_alone:
            self._end(largest, Finished(Ending.OUT_OF_MEMORY, victim.reason))
            return
        self._pool.concurrency_caps[largest.record.number] = fewer = len(self._pool.running) - 1
        _log.warning(f"Trial {largest.record.number} is put back: {victim.reason}. It will go on with {fewer} at work.")
        self._put_back(largest)

    def _end(self, running: Running, result: Finished) -> None:
        if result.ending is Ending.BAD_INPUT:
            raise UsageError(result.reason)
        if result.ending is Ending.DISK_FULL:
            raise SearchError(
                f"Trial {running.record.number} found the disk full ({result.reason}). Free some space, then resume."
            )
        # Only a process that has reported by itself, with its seconds, is in a state to serve again.
        reusable = result.seconds and result.ending is not Ending.OUT_OF_MEMORY
        worker, record = running.watch.worker, running.record
        self._pool.stop(running, reusable=bool(reusable))
        record.slow_host = self._monitor.slow_host(running.slot.node) is not None
        self._finish(record, result)
        self._pool.running.remove(running)
        self._monitor.add(record)
        if self._isolation.will_reuse(worker):
            self._replace_if_degraded(running)
        if self._streak.is_hopeless():
            raise SearchError(self._streak.describe())

    def _replace_if_degraded(self, ended: Running) -> None:
        self._monitor.check(self._pool.records)
        if finding := self._monitor.degraded_process(ended.record.number):
            self._isolation.end(ended.watch.worker)
            self._monitor.record_remedy("replaced-worker", ended.record.number, finding)
            _log.info(f"The worker of trial {ended.record.number} is replaced by a fresh one ({finding.cause}).")

    def _finish(self, record: TrialRecord, result: Finished) -> None:
        try:
            result = self._writer.finish(record, result)
        except TrialGone:
            result = self._writer.finish(record, _ENDED_ELSEWHERE)
        self._pool.concurrency_caps.pop(record.number, None)
        self._may_ask = True
        self._finished = self._writer.stored.optuna.finished_count()
        self._pace.note_finish()
        if result.ending not in (Ending.ENDED_ELSEWHERE, Ending.KILLED_RUNNER):
            self._streak.add(record.number, result, had_parameters=bool(record.trial.params))
        status = self._status()
        for listener in self._listeners:
            listener.on_trial_end(record.number, result, status)

    def _put_back(self, running: Running) -> None:
        self._pool.stop(running)
        self._pool.running.remove(running)
        self._may_ask = True
        self._writer.requeue(running.record)

    def _put_back_unfinished(self) -> None:
        for running in self._pool.running:  # all at once, since the database may keep us waiting
            self._isolation.end(running.watch.worker)
        for running in list(self._pool.running):
            with suppress(SearchError, LeaseLost, *STORAGE_ERRORS):  # then the next run finds it, as after a kill
                self._put_back(running)
        with suppress(SearchError, LeaseLost, *STORAGE_ERRORS):
            self._writer.requeue_strays()

    def _has_its_total(self) -> bool:
        return self._settings.trials is not None and self._finished >= self._settings.trials

    def _is_over(self) -> bool:
        return self._time_is_up() or self._writer.stopped or any(listener.wants_to_stop for listener in self._listeners)

    def _time_is_up(self, grace: float = 0.0) -> bool:
        return self._plan.deadline is not None and time.time() > self._plan.deadline + grace

    def _status(self) -> Status:
        busy = (r for r in self._pool.running if not r.record.row["ending"])
        working = [Working(r.slot.index, r.record.number, r.watch.phase, r.record.row["epochs"] or 0) for r in busy]
        total, top = self._settings.trials, self._writer.retention.top
        left = self._pace.seconds_left(None if total is None else total - self._finished, self._plan.deadline)
        return Status(self._finished, total, self._settings.metric[0], top, left, working, self._monitor.findings)


_ENDED_ELSEWHERE = Finished(Ending.ENDED_ELSEWHERE, "it was finished or deleted outside this search")
