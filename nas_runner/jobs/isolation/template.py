"""The process that `fork` workers are copied from. It warms up once, then only forks and reaps."""

import ctypes
import faulthandler
import gc
import importlib
import os
import select
import signal
import socket
import sys
from multiprocessing.connection import wait
from pathlib import Path
from typing import NoReturn

from nas_runner.jobs.isolation.base import Program
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.processes import UNKNOWN_STATUS
from nas_runner.jobs.isolation.stacks import STACK_SIGNAL
from nas_runner.jobs.isolation.worker import serve

FORK, POLL = b"F", b"P"
REQUEST_BYTES = 16
STANDBY_SECONDS = 1800
_SET_PARENT_DEATH_SIGNAL = 1


def main(connection: socket.socket) -> None:
    connection.set_inheritable(False)
    _, standby, _, _ = socket.recv_fds(connection, 1, 1)  # the socket for a copy of ours, if one is wanted
    faulthandler.register(STACK_SIGNAL, 2)
    channel = Channel(connection)
    module = importlib.import_module(channel.receive())
    if sys.platform == "linux" and not (channel.has_message() or select.select([connection], [], [], 0)[0]):
        # It was started before its job was known, so import what every job needs.
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # no guardian knows of us yet
        module.warm_up(None)
    program = _settle_in(channel.receive())
    if standby:
        module.warm_up(None)
        _leave_standby(socket.socket(fileno=standby[0]), connection)
    _serve(program, channel)


def _serve(program: Program, channel: Channel) -> NoReturn:
    connection, module = channel.socket, importlib.import_module(program.module)
    can_fork = module.warm_up(program.argument)
    gc.freeze()  # or a worker's first collection would copy every page of the template
    channel.send(can_fork)
    while can_fork:
        request, descriptors, _, _ = socket.recv_fds(connection, REQUEST_BYTES, 1)
        if request.startswith(FORK):
            with socket.socket(fileno=descriptors[0]) as workers_end:
                channel.send(_fork(program, connection, workers_end))
        elif request.startswith(POLL):
            pid = int(request[1:])
            channel.send((pid, _poll(pid)))
        else:
            break
    os._exit(0)


def _leave_standby(connection: socket.socket, templates_end: socket.socket) -> None:
    """Fork a copy that is not among our descendants, all of which end with this command."""
    connection.set_inheritable(False)
    between = os.fork()
    if between:
        connection.close()
        os.waitpid(between, 0)
        return
    try:
        os.setsid()
        templates_end.close()
        if os.fork() == 0:
            _stand_by(connection)
    finally:
        os._exit(0)


def _stand_by(connection: socket.socket) -> None:
    _settle_in(Program("", None, Path("/"), Path(os.devnull)))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel reaps each template
    gc.freeze()
    while True:
        Channel(connection).send(True)
        if not wait([connection], STANDBY_SECONDS):
            return
        request, descriptors, _, _ = socket.recv_fds(connection, REQUEST_BYTES, 1)
        if not request:
            return
        with socket.socket(fileno=descriptors[0]) as templates_end:
            if os.fork() == 0:
                os.setsid()
                connection.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                templates_end.set_inheritable(False)
                channel = Channel(templates_end)
                channel.send(os.getpid())
                _serve(_settle_in(channel.receive()), channel)


def _settle_in(program: Program) -> Program:
    os.chdir(program.directory)
    with program.log.open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    return program


def _fork(program: Program, templates_end: socket.socket, workers_end: socket.socket) -> int:
    pid = os.fork()
    if pid == 0:
        os.setpgid(0, 0)
        templates_end.close()
        serve(program.module, Channel(workers_end))
    os.setpgid(pid, pid)  # on both sides, so that the group exists whichever runs first
    return pid


def _poll(pid: int) -> int | None:
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # the space has set SIGCHLD to be ignored
        return UNKNOWN_STATUS
    return os.waitstatus_to_exitcode(status) if ended else None
