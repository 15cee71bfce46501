"""Run one trial outside any study: nothing of it is stored."""

from collections.abc import Iterator
from contextlib import closing
from multiprocessing.connection import wait
from typing import Any

import optuna

from nas_runner.isolation.base import Isolation, Job
from nas_runner.protocol import Call, Finished, Flush, Reading, Reply, WorthKeeping
from nas_runner.search.watch import TICK_SECONDS, Watch


def messages_of(label: str, job: Job, isolation: Isolation) -> Iterator[tuple[Any, Watch]]:
    """Each message of a job, up to `Finished`, and None at each tick. Its process is not used again."""
    worker = isolation.start(job)
    watch = Watch(label, job, worker, None, None)
    try:
        while True:
            death = watch.death()
            wait([] if worker.channel.ended else [worker.channel.socket], TICK_SECONDS)
            messages = worker.channel.receive_ready()
            for message in messages or [death]:
                if message is not None:
                    watch.note(message)
                yield message, watch
                if isinstance(message, Finished):
                    return
            watch.broken_limit()
    finally:
        isolation.end(worker)
        job.stack.unlink(missing_ok=True)


def run_alone(
    label: str, job: Job, isolation: Isolation, params: dict[str, Any] | None = None, seed: int = 0
) -> list[Any]:
    """A job's messages. Parameters that `params` lacks are drawn at random."""
    answerer, messages = Answerer(params or {}, seed), []
    with closing(messages_of(label, job, isolation)) as stream:  # type: ignore[type-var]
        for message, watch in stream:
            answerer.answer(message, watch)
            messages += [] if message is None else [message]
    return messages


class Answerer:
    """Stands in for the supervisor, with a study in memory."""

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
            watch.worker.channel.send(Reply())
