"""Start, end and describe operating-system processes."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from nas_runner.diagnosis.telemetry.process import descendants
from nas_runner.jobs.isolation.channel import Channel

UNKNOWN_STATUS = 256

# Never the caller's own script, as multiprocessing would run: it may lack a main guard or be a notebook.
_BOOTSTRAP = """\
import importlib, socket, sys
module, descriptor, sys.path[:] = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
del sys.argv[1:]
importlib.import_module(module).main(socket.socket(fileno=descriptor))
"""
_LIKELY_CAUSES = {
    signal.SIGKILL: "killed from outside, most often by the kernel when memory runs out",
    signal.SIGSEGV: "a segmentation fault in native code",
    signal.SIGABRT: "native code aborted, often on a failed check or allocation",
    signal.SIGBUS: "a bus error, as when a mapped file shrinks or the disk is full",
    signal.SIGILL: "an instruction that this processor lacks",
    signal.SIGFPE: "an arithmetic fault in native code",
}


def start_interpreter(
    module: str, log: Path | None = None, directory: Path | None = None, environment: dict[str, str] | None = None
) -> tuple["subprocess.Popen[bytes]", Channel]:
    """Run `module.main(socket)` in a new interpreter and session, out of reach of the terminal's Ctrl-C."""
    ours, theirs = socket.socketpair()
    # The current folder is left out, so that a stray keras.py or random.py in it shadows nothing.
    import_path = [str(Path(entry).absolute()) for entry in sys.path if entry]
    import_path.append(str(Path(__file__).parents[3]))
    with theirs, (log or Path(os.devnull)).open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, module, str(theirs.fileno()), *import_path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            env=os.environ | (environment or {}),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, Channel(ours)


def end_tree(pid: int) -> None:
    """Kill the leader of a process group, the group, and descendants that have left the group."""
    found: list[psutil.Process] = []
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGSTOP)  # so that none forks between the listing and the kill
        found = descendants(pid)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for process in found:
        with suppress(psutil.Error):
            process.kill()


def status_of(pid: int) -> int | None:
    """Poll a process that is not our child, and whose exit status we therefore cannot learn."""
    with suppress(psutil.Error):
        if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            return None
    return UNKNOWN_STATUS


def describe_exit(status: int) -> str:
    if status == UNKNOWN_STATUS:
        return "the process ended without a result"
    if status >= 0:
        return f"the process exited with status {status} before it gave a result (a call of os._exit?)"
    try:
        received = signal.Signals(-status)
    except ValueError:
        return f"the process died of signal {-status}"
    cause = _LIKELY_CAUSES.get(received)
    return f"the process died of {received.name}" + (f": {cause}" if cause else "")
