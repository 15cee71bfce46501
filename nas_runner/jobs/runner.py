"""Run jobs outside any study: nothing of them is stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

import optuna

from nas_runner.errors import SearchError, UsageError
from nas_runner.isolation.base import Isolation, Job, Program, Slot
from nas_runner.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.trial_calls import answer_call
from nas_runner.jobs.watch import TICK_SECONDS, RunningJob
from nas_runner.protocol import Call, Ending, Finished, Flush, Reading, Reply, WorthKeeping
from nas_runner.store.folder import log_tail

Observer = Callable[[object, RunningJob], None]


@dataclass(eq=False)
class PendingJob:
    label: str
    job: Callable[[Slot], Job]
    responder: "FixedParamsResponder"
    messages: list[Any] = field(default_factory=list)  # up to `Finished`


@contextmanager
def own_isolation(program: Program) -> Iterator[Isolation]:
    """On this machine, in its usual mode, and ended by any signal that would stop a search."""
    with Interrupts(), MODES[DEFAULT_MODE](program) as isolation:
        yield isolation


def run_alone(
    label: str,
    job: Job,
    isolation: Isolation,
    responder: "FixedParamsResponder | None" = None,
    observe: Observer | None = None,
) -> list[Any]:
    """A job's messages. `observe` sees each, and None at each tick."""
    (errand,) = run_all(
        [PendingJob(label, lambda _: job, responder or FixedParamsResponder({}, 0))], [job.slot], isolation, observe
    )
    return errand.messages


def require_result(label: str, result: Finished, job: Job) -> None:
    if result.ending is Ending.BAD_INPUT:
        raise UsageError(result.reason)
    if not result.ending.has_result:
        details = f"\n{result.traceback}" if result.traceback else f" {result.reason}.\n{log_tail(job.log)}"
        raise SearchError(f"{label} failed:{details}".rstrip())


def run_all(
    errands: Iterable[PendingJob], slots: Sequence[Slot], isolation: Isolation, observe: Observer | None = None
) -> Iterator[PendingJob]:
    """Yield each as it ends. No process is used again."""
    waiting, running = iter(errands), dict[Slot, tuple[PendingJob, RunningJob]]()
    try:
        while True:
            for slot in slots:
                if slot not in running and (errand := next(waiting, None)):
                    job = errand.job(slot)
                    running[slot] = (errand, RunningJob(errand.label, job, isolation.start(job), None, None))
            if not running:
                return
            deaths = {slot: watch.death() for slot, (_, watch) in running.items()}
            wait([w.worker.channel.socket for _, w in running.values() if not w.worker.channel.ended], TICK_SECONDS)
            for slot, (errand, watch) in list(running.items()):
                if _serve(errand, watch, deaths[slot], observe):
                    _end(running.pop(slot)[1], isolation)
                    yield errand
    finally:
        for _, watch in running.values():
            _end(watch, isolation)


def _serve(errand: PendingJob, watch: RunningJob, death: Finished | None, observe: Observer | None) -> bool:
    arrived = watch.worker.channel.receive_ready() or [death] * bool(death)
    for message in arrived:
        watch.note(message)
        errand.responder.answer(message, watch)
    errand.messages += arrived
    watch.broken_limit()
    for message in [*arrived, None] if observe else []:
        observe(message, watch)  # type: ignore[misc]
    return bool(arrived) and isinstance(arrived[-1], Finished)


def _end(watch: RunningJob, isolation: Isolation) -> None:
    isolation.end(watch.worker)
    watch.job.stack.unlink(missing_ok=True)


class FixedParamsResponder:
    """Stands in for the supervisor, with a study in memory. What `params` lacks is drawn at random."""

    def __init__(self, params: dict[str, Any], seed: int) -> None:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), pruner=optuna.pruners.NopPruner())
        study.enqueue_trial(params)
        self.trial = study.ask()

    def answer(self, message: object, watch: RunningJob) -> None:
        if isinstance(message, Call):
            watch.worker.channel.send(Reply() if message.name == "study.stop" else answer_call(self.trial, message))
        elif isinstance(message, Flush | Reading | WorthKeeping):
            watch.worker.channel.send(Reply(True))
