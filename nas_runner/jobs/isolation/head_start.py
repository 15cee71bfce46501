"""Start the template before the supervisor's own imports, so that the two are imported side by side."""

import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from nas_runner.jobs.isolation.base import Worker
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.processes import start_interpreter, status_of
from nas_runner.jobs.isolation.standby import expect_standby, fork_from_standby

_Started = tuple["subprocess.Popen[bytes]", Channel]
_waiting: ContextVar[dict[object, _Started] | None] = ContextVar("templates", default=None)


@contextmanager
def head_start(program: str, environment: dict[str, str]) -> Iterator[None]:
    """Start a template for `take_template` to find. If no one takes it, it is ended."""
    waiting: dict[object, _Started] = {(program, *environment.items()): _start(program, environment)}
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
        _end(waiting)


def take_template(program: str, environment: dict[str, str]) -> Worker:
    """Give the template that had a head start, one forked from the standby, or else a new one."""
    waiting = _waiting.get()
    if waiting is None:  # called from Python, where more commands may follow
        forked = fork_from_standby(program, environment)
        if forked:
            return Worker(*forked, partial(status_of, forked[0]))
        with expect_standby(program, environment) as standby:
            process, channel = _start(program, environment, [standby.fileno()])
    else:
        started = waiting.pop((program, *environment.items()), None)
        _end(waiting)
        process, channel = started or _start(program, environment)
    return Worker(process.pid, channel, process.poll)


def _end(waiting: dict[object, _Started]) -> None:
    while waiting:
        process, channel = waiting.popitem()[1]
        process.kill()
        process.wait()
        channel.close()


def _start(program: str, environment: dict[str, str], standby: Sequence[int] = ()) -> _Started:
    process, channel = start_interpreter("nas_runner.jobs.isolation.template", environment=environment)
    socket.send_fds(channel.socket, [b" "], standby)
    channel.send(program)
    return process, channel
