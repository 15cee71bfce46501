"""`fork`: a fresh process for each job, forked from a warm template."""

import logging
import socket
import time
from dataclasses import replace
from multiprocessing.connection import wait

from nas_runner.errors import SearchError
from nas_runner.jobs.isolation.base import Isolation, Job, Program, Worker
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.head_start import take_template
from nas_runner.jobs.isolation.processes import status_of
from nas_runner.jobs.isolation.stacks import at_place, request_stack
from nas_runner.jobs.isolation.template import FORK, POLL, REQUEST_BYTES

QUIET_SECONDS = 30.0
_TEMPLATE_STARTS = 3

_log = logging.getLogger("nas_runner")


class ForkIsolation(Isolation):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._warm = False
        self._start_template()  # now, so that it warms up while the caller reads data

    def wait_until_ready(self) -> None:
        wait([self._template.channel.socket], 0 if self._warm else None)

    def close(self) -> None:
        for worker in self._workers[::-1]:
            if worker is not self._template:
                self.end(worker)
        self._reap()
        super().close()

    def _worker_for(self, job: Job) -> Worker:
        for _ in range(_TEMPLATE_STARTS):
            try:
                if self._warm or self._await_warm_up():
                    self._warm = True
                    return self._fork()
            except (EOFError, OSError):
                pass
            if not self._warm:
                # Warming up crashed or made forking unsafe, so each job must do that part itself.
                self._program = replace(self._program, argument=None)
            self.end(self._template)
            self._start_template()
        log = self._program.log.read_text(errors="replace")[-2000:]
        raise SearchError(f"The process that trials are forked from does not start. It printed:\n{log}")

    def _await_warm_up(self) -> bool:
        began, patience = time.monotonic(), QUIET_SECONDS
        while not wait([self._template.channel.socket], patience):
            place = at_place(request_stack(self._template.pid, self._program.log))
            _log.warning(f"No trial has started in {time.monotonic() - began:.0f} s: imports are still running{place}.")
            patience *= 2
        return bool(self._template.channel.receive())

    def _start_template(self) -> None:
        program = self._program
        self._template = take_template(program.module, program.environment)
        self._warm = False
        self._adopt(self._template)
        self._template.channel.send(program)

    def _fork(self) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._template.channel.socket, [FORK.ljust(REQUEST_BYTES)], [theirs.fileno()])
                pid = self._template.channel.receive()
            except BaseException:
                ours.close()
                raise
        return Worker(pid, Channel(ours), _ChildStatus(pid, self._template.channel))


class _ChildStatus:
    """Asks the template, which as the parent alone can learn how a worker ended."""

    def __init__(self, pid: int, template: Channel) -> None:
        self._pid = pid
        self._template = template
        self._status: int | None = None

    def __call__(self) -> int | None:
        if self._status is None:
            try:
                self._template.socket.sendall((POLL + b"%d" % self._pid).ljust(REQUEST_BYTES))
                # An interrupt can leave the answer to an earlier request unread.
                answer = None
                while not isinstance(answer, tuple) or answer[0] != self._pid:
                    answer = self._template.receive()
                self._status = answer[1]
            except (EOFError, OSError):
                self._status = status_of(self._pid)
        return self._status
