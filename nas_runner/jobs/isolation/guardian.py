"""A small process that ends all workers and removes their scratch folder if the supervisor dies, even by SIGKILL."""

import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.processes import end_tree, start_interpreter


class Guardian:
    def __init__(self) -> None:
        self._process, self._channel = start_interpreter(__name__)
        self.scratch = Path(tempfile.mkdtemp(prefix="nas-runner-"))
        self._channel.send(self.scratch)

    def watch(self, pid: int) -> None:
        self._channel.send((pid, True))

    def forget(self, pid: int) -> None:
        self._channel.send((pid, False))

    def close(self) -> None:
        # A plain close would go unnoticed if the caller has forked meanwhile.
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._channel.close()
        self._process.wait()


def main(connection: socket.socket) -> None:
    channel = Channel(connection)
    watched: set[int] = set()
    scratch = None
    with suppress(EOFError):
        scratch = channel.receive()
        while True:
            pid, alive = channel.receive()
            (watched.add if alive else watched.discard)(pid)
    for pid in watched:
        end_tree(pid)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
