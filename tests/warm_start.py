"""Saves most searches under test the seconds of importing TensorFlow.

Their template is forked from a process that has done only that. Searches through the command line, and tests
marked `cold`, start a new interpreter as a user's would.
"""

import importlib
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from nas_runner.isolation import template
from nas_runner.isolation.channel import Channel
from nas_runner.isolation.processes import start_interpreter


class WarmStart:
    def __init__(self, program):
        self._process, self._channel = start_interpreter(__name__, directory=Path(__file__).parent)
        self._channel.send(program)
        self._program = program

    def start_template(self):
        ours, theirs = socket.socketpair()
        with theirs:
            self._channel.receive()  # it is ready
            socket.send_fds(self._channel.socket, [b"F"], [theirs.fileno()])
        channel = Channel(ours)
        channel.send((dict(os.environ), sys.path))
        pid = channel.receive()
        channel.send(self._program)
        return _Process(pid), channel

    def close(self):
        self._process.kill()
        self._process.wait()
        self._channel.close()


class _Process:
    def __init__(self, pid):
        self.pid, self._process = pid, psutil.Process(pid)

    def poll(self):
        with suppress(psutil.Error):
            if self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                return None
        return -signal.SIGKILL

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.wait()


def main(connection):
    requests = Channel(connection)
    importlib.import_module(requests.receive()).warm_up(None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        requests.send("ready")
        if not (descriptors := socket.recv_fds(connection, 1, 1)[1]):
            return
        with socket.socket(fileno=descriptors[0]) as own:
            if os.fork() == 0:
                try:
                    _become_template(connection, own)
                finally:
                    os._exit(1)


def _become_template(parents, own):
    parents.close()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel = Channel(own)
    environment, path = channel.receive()
    os.environ.update(environment)
    sys.path += [entry for entry in path if entry and entry not in sys.path]
    channel.send(os.getpid())
    template.main(own)
