"""The inside of a worker process, the same in every mode."""

import faulthandler
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from nas_runner.jobs.isolation.base import Job
from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.stacks import GENTLE_STACK_SIGNAL, STACK_SIGNAL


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
        jobs: list[Job] = []
        threading.Thread(target=_answer_with_stacks, args=[_signal_pipe(), jobs], daemon=True).start()
        while True:
            jobs[:] = [channel.receive()]
            _run(module, jobs[0], channel)
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _signal_pipe() -> int:
    """Make a pipe that gets each signal's number, whichever thread receives it."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    signal.signal(GENTLE_STACK_SIGNAL, lambda *_: None)
    signal.siginterrupt(GENTLE_STACK_SIGNAL, False)
    return reading


def _answer_with_stacks(pipe: int, current: list[Job]) -> None:
    while numbers := os.read(pipe, 64):
        if GENTLE_STACK_SIGNAL in numbers:
            with suppress(OSError, IndexError), current[0].stack.open("ab") as stack:
                faulthandler.dump_traceback(stack)


def _run(module: str, job: Job, channel: Channel) -> None:
    with job.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if job.slot.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = job.slot.gpu  # CUDA reads it when it starts, which is after any fork
    if job.slot.cores:
        with suppress(OSError):  # the cores may have been taken away since they were shared out
            os.sched_setaffinity(0, job.slot.cores)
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
