"""Run jobs outside any study, on the worker pool that a search uses. No trial is stored of them."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import optuna

from nas_runner.api.results import Params
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.isolation.base import Isolation, Job, Program, Slot
from nas_runner.jobs.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.jobs.protocol import Call, Claim, CrowdedOut, Ending, Finished, Flush, Redraw, Reply, WorthKeeping
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.suggestions import Suggestions
from nas_runner.jobs.trial_calls import answer_call
from nas_runner.jobs.worker_pool import WorkerPool
from nas_runner.store.logs import log_tail

Observer = Callable[[object, RunningJob], None]  # sees each message, and None at each tick
_log = logging.getLogger("nas_runner")


@dataclass(eq=False)
class PendingJob:
    """A job to run, and then what came of it. Its trial gets `params`, and draws any others at random."""

    label: str
    job: Job
    params: Params = field(default_factory=dict)
    seed: int = 0
    fixed: dict[str, str] = field(default_factory=dict)  # by --fix
    messages: list[object] = field(default_factory=list)
    result: Finished = field(init=False)

    @cached_property
    def trial(self) -> optuna.Trial:
        """A trial of a study in memory, which stands in for a stored one."""
        sampler, pruner = optuna.samplers.RandomSampler(self.seed), optuna.pruners.NopPruner()
        study = optuna.create_study(sampler=sampler, pruner=pruner)
        study.enqueue_trial(self.params)
        return study.ask()

    def answer(self, message: object) -> Reply | None:
        if isinstance(message, Call):
            is_stop = message.name == "study.stop"
            return Reply() if is_stop else answer_call(self.trial, message, Suggestions(self.params, self.fixed))
        if isinstance(message, Claim):  # outside a search, a repeat is what was asked for
            return Reply()
        if isinstance(message, Redraw):
            self.seed += 1
            vars(self).pop("trial", None)
        return Reply(True) if isinstance(message, Flush | WorthKeeping | Redraw) else None

    def require_result(self) -> None:
        result = self.result
        if result.ending is Ending.BAD_INPUT:
            raise UsageError(result.reason)
        if result.ending is Ending.DISK_FULL:
            raise SearchError(
                f"{self.label} could not write its files: the disk is full, or a limit on their size was reached. "
                f"Free some space, in {self.job.log.parent.parent} too, or raise the limit (ulimit -f)."
            )
        if not result.ending.has_result:
            details = f"\n{result.traceback}" if result.traceback else f" {result.reason}.\n{log_tail(self.job.log)}"
            raise SearchError(f"{self.label} failed:{details}".rstrip())


@contextmanager
def own_isolation(program: Program) -> Iterator[Isolation]:
    """Start this machine's usual isolation, to be ended by any signal that would stop a search."""
    with Interrupts(), MODES[DEFAULT_MODE](program) as isolation:
        yield isolation


RunJob = Callable[[PendingJob, Observer | None], PendingJob]


def runner_in(isolation: Isolation) -> RunJob:
    return lambda pending, observe: run_alone(pending, isolation, observe)


def run_alone(pending: PendingJob, isolation: Isolation, observe: Observer | None = None) -> PendingJob:
    (finished,) = run_all([pending], [pending.job.slot], isolation, observe)
    return finished


def run_all(
    jobs: Iterable[PendingJob],
    slots: Sequence[Slot],
    isolation: Isolation,
    observe: Observer | None = None,
    may_start: Callable[[], bool] = lambda: True,
) -> Iterator[PendingJob]:
    """Run each job in the first slot that is free, and yield it as it ends. The first starts whatever `may_start` says.

    A job gets a fresh process, unless one has just kept the trace of the same parameters.
    """
    pool, most_at_work = WorkerPool(isolation), len(slots)
    waiting, at_work = deque(jobs), dict[RunningJob, PendingJob]()
    try:
        while True:
            while waiting and (not at_work or may_start()) and (slot := pool.free_slot(slots, most_at_work)):
                pending = waiting.popleft()
                at_work[pool.start(pending.label, replace(pending.job, slot=slot))] = pending
            if not pool.running:
                return
            for running, message in pool.news():
                pending = at_work[running]
                pending.messages.append(message)
                if reply := pending.answer(message):
                    running.worker.channel.send(reply)
                if observe:
                    observe(message, running)
                if isinstance(message, CrowdedOut):
                    most_at_work = len(pool.running) - 1
                    _log.warning(f"{pending.label} is paused: {message.reason}. It will go on with fewer workers.")
                    pool.stop(running)
                    waiting.appendleft(pending)
                elif isinstance(message, Finished):
                    twin = next((job for job in waiting if job.params == pending.params), None)
                    if twin and message.keeps_trace and may_start():
                        waiting.remove(twin)
                        at_work[pool.follow(running, twin.label, replace(twin.job, slot=running.job.slot))] = twin
                    else:
                        pool.stop(running)
                    running.job.stack.unlink(missing_ok=True)
                    pending.result = message
                    yield pending
            if observe:
                for running in pool.running:
                    observe(None, running)
    finally:
        pool.stop_all()
