"""Do a job in the caller's own process, where a debugger has the terminal."""

import bdb
import pdb
from collections.abc import Callable
from pathlib import Path
from typing import cast

from nas_runner.errors import UsageError, causes
from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.protocol import Finished, Reply
from nas_runner.worker import tasks
from nas_runner.worker.backends import backend
from nas_runner.worker.connection import SupervisorConnection
from nas_runner.worker.exceptions import TrialEnded, describe_exception

Answer = Callable[[object], Reply | None]


class _DirectChannel:
    """Has each message answered at once, by a call."""

    def __init__(self, answer: Answer) -> None:
        self._answer, self._reply = answer, Reply()

    def send(self, message: object) -> None:
        self._reply = self._answer(message) or Reply()

    def receive(self) -> Reply:
        return self._reply


def run_here(job: Job, answer: Answer, *, post_mortem: bool) -> Finished:
    supervisor = SupervisorConnection(cast(Channel, _DirectChannel(answer)), {})
    try:
        return tasks.do(job, supervisor)
    except (Exception, SystemExit) as error:
        if any(isinstance(cause, bdb.BdbQuit | KeyboardInterrupt) for cause in causes(error)):
            raise KeyboardInterrupt from None
        space = getattr(job.task, "space", None)
        result = describe_exception(error, supervisor.phase, space.path if space else Path())
        own = next((cause for cause in causes(error) if not isinstance(cause, UsageError | TrialEnded)), None)
        if post_mortem and own and result.ending.is_failure:
            pdb.post_mortem(own.__traceback__)
        return result
    finally:
        backend().end_job()
