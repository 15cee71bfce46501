"""Run one trial outside any study: nothing of it is stored."""

from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

import optuna

from nas_runner.isolation.base import Isolation, Job
from nas_runner.protocol import Call, Finished, Flush, Reading, Reply, WorthKeeping
from nas_runner.search.watch import TICK_SECONDS, Watch

Observer = Callable[[object, Watch], None]


def run_alone(
    label: str, job: Job, isolation: Isolation, answerer: "Answerer", observe: Observer | None = None
) -> list[Any]:
    """A job's messages, up to `Finished`. `observe` sees each, and None at each tick. The process is not used again."""
    worker = isolation.start(job)
    watch, messages = Watch(label, job, worker, None, None), list[Any]()
    try:
        while not (messages and isinstance(messages[-1], Finished)):
            death = watch.death()
            wait([] if worker.channel.ended else [worker.channel.socket], TICK_SECONDS)
            arrived = worker.channel.receive_ready() or [death] * bool(death)
            for message in arrived:
                watch.note(message)
                answerer.answer(message, watch)
            messages += arrived
            watch.broken_limit()
            for message in [*arrived, None] if observe else []:
                observe(message, watch)  # type: ignore[misc]
    finally:
        isolation.end(worker)
        job.stack.unlink(missing_ok=True)
    return messages


class Answerer:
    """Stands in for the supervisor, with a study in memory. What `params` lacks is drawn at random."""

    def __init__(self, params: dict[str, Any], seed: int) -> None:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), pruner=optuna.pruners.NopPruner())
        study.enqueue_trial(params)
        self.trial = study.ask()

    def answer(self, message: object, watch: Watch) -> None:
        if isinstance(message, Call):
            try:
                found = getattr(self.trial, message.name)
                reply = Reply(found if message.arguments is None else found(**message.arguments))
            except (ValueError, TypeError) as error:
                reply = Reply(error=error)
            watch.worker.channel.send(reply)
        elif isinstance(message, Flush | Reading | WorthKeeping):
            watch.worker.channel.send(Reply(True))
