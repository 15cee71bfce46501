"""The inside of a worker process, the same in every mode."""

import faulthandler
import importlib
import os
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from nas_runner.isolation.base import Job
from nas_runner.isolation.channel import Channel
from nas_runner.isolation.stacks import STACK_SIGNAL


def main(connection: socket.socket) -> NoReturn:
    channel = Channel(connection)
    try:
        module = channel.receive()
    except EOFError:
        os._exit(0)
    serve(module, channel)


def serve(module: str, channel: Channel) -> NoReturn:
    """Run jobs until the channel closes. Never returns: a forked worker must not unwind into the template."""
    channel.socket.set_inheritable(False)
    try:
        while True:
            _run(module, channel.receive(), channel)
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _run(module: str, job: Job, channel: Channel) -> None:
    with job.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if job.cores:
        with suppress(OSError):  # the cores may have been taken away since they were shared out
            os.sched_setaffinity(0, job.cores)
    with suppress(OSError):  # when memory runs out, the kernel should choose a worker, not the supervisor
        Path("/proc/self/oom_score_adj").write_text("500")
    faulthandler.enable(2)
    with job.stack.open("ab") as stack:
        faulthandler.register(STACK_SIGNAL, stack)
        result = importlib.import_module(module).run(job, channel)
        faulthandler.register(STACK_SIGNAL, 2)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    channel.send(result)
