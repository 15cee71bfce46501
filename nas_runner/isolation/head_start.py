"""Start the template before the supervisor's own imports, so that the two are imported side by side."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nas_runner.isolation.channel import Channel
from nas_runner.isolation.processes import start_interpreter

_Started = tuple["subprocess.Popen[bytes]", Channel]
_waiting: ContextVar[dict[str, _Started] | None] = ContextVar("templates", default=None)


@contextmanager
def head_start(program: str) -> Iterator[None]:
    """Start a template for `take_template` to find. If no one takes it, it is ended."""
    waiting = {program: _start(program, {})}
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
        _end(waiting)


def take_template(program: str, environment: dict[str, str]) -> _Started:
    waiting = _waiting.get() or {}
    started = None if environment else waiting.pop(program, None)
    _end(waiting)
    return started or _start(program, environment)


def _end(waiting: dict[str, _Started]) -> None:
    while waiting:
        process, channel = waiting.popitem()[1]
        process.kill()
        process.wait()
        channel.close()


def _start(program: str, environment: dict[str, str]) -> _Started:
    process, channel = start_interpreter("nas_runner.isolation.template", environment=environment)
    channel.send(program)
    return process, channel
