"""Keep a copy of the template from before it imported any space, so that a process's next command need not import.

The copy belongs to no command. It ends with this process, or when it has long been idle.
"""

import os
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.template import FORK, REQUEST_BYTES

# Importing it sets these in any process, and a search on the sample data imports it.
_SET_BY_SCIKIT_LEARN = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")


@dataclass(frozen=True)
class _Standby:
    conditions: object
    channel: Channel


_standbys: dict[object, _Standby] = {}  # one for each program and added environment
_lock = threading.Lock()


def expect_standby(program: str, environment: dict[str, str]) -> socket.socket:
    """Give the socket on which a new template's copy is to wait. Any earlier one ends."""
    kind, (ours, theirs) = (program, *environment.items()), socket.socketpair()
    with _lock:
        earlier = _standbys.get(kind)
        _standbys[kind] = _Standby(_conditions(), Channel(ours))
    if earlier:
        earlier.channel.close()
    return theirs


def fork_from_standby(program: str, environment: dict[str, str]) -> tuple[int, Channel] | None:
    """Give a new template's process and channel, or None if there is no standby that a new interpreter would equal."""
    with _lock, suppress(EOFError, OSError):
        standby = _standbys.get((program, *environment.items()))
        # It sends a message whenever it is ready.
        if standby is None or standby.conditions != _conditions() or not standby.channel.receive_ready():
            return None
        ours, theirs = socket.socketpair()
        channel = Channel(ours)
        try:
            with theirs:
                socket.send_fds(standby.channel.socket, [FORK.ljust(REQUEST_BYTES)], [theirs.fileno()])
            return channel.receive(), channel
        except BaseException:
            channel.close()
            raise
    return None


def _conditions() -> object:
    """List what a new interpreter would inherit, and read as it imports."""
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
    import_path = [Path(entry).absolute() for entry in sys.path if entry]
    variables = {name: value for name, value in os.environ.items() if name not in _SET_BY_SCIKIT_LEARN}
    return os.getpid(), os.getuid(), variables, import_path, cores
