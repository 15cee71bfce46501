"""Saves most processes under test the seconds of their imports, by forking them from one that has done only those.

They are real children of the test, with their own pipes, signals and exit status. Tests marked `cold` start new
interpreters.
"""

import ctypes
import fcntl
import io
import os
import pickle
import runpy
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from coverage import Coverage, CoverageException

_SET_CHILD_SUBREAPER = 36
_PAST_ALL_DESCRIPTORS = 900


class WarmStart:
    """The socket of a process that forks on request."""

    def __init__(self, connection, process=None):
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # so that what it forks and leaves becomes our child
        self._socket, self._process = connection, process

    @classmethod
    def after(cls, imports):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-u", __file__, str(theirs.fileno()), imports]
            options = {"cwd": Path(__file__).parent, "pass_fds": [theirs.fileno()], "start_new_session": True}
            return cls(ours, subprocess.Popen(command, **options))

    def fork(self, request, descriptors):
        socket.send_fds(self._socket, [pickle.dumps(request | {"numbers": list(descriptors)})], descriptors.values())
        return int(self._socket.recv(16))

    def close(self):
        self._process.kill()
        self._process.wait()
        self._socket.close()


class WarmPopen(subprocess.Popen):
    """For a command line of `python -c` or `python -m`."""

    def __init__(self, warm, command, **options):
        self._warm, self._new_session = warm, options.get("start_new_session")
        super().__init__(command, **options)

    def _execute_child(self, command, _executable, _preexec, _close, passed, folder, environment, *rest):
        ends = rest[3:9]
        streams = {number: number if end == -1 else end for number, end in enumerate((ends[0], ends[3], ends[5]))}
        request = {
            "command": command,
            "folder": Path(folder or "").absolute(),
            "environment": dict(environment),
            "new_session": self._new_session,
        }
        self.pid = self._warm.fork(request, streams | {number: number for number in passed})
        self._child_created = True
        self._close_pipe_fds(*ends)


def _serve(connection):
    """Returns only in a forked process, with its request."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, 2**20, 8)
        if not message:
            os._exit(0)
        reading, writing = os.pipe()
        if (between := os.fork()) == 0:
            between = os.getpid()
            if pid := os.fork():
                os.write(writing, b"%d" % pid)
                os._exit(0)
            while os.getppid() == between:
                time.sleep(0.001)
            os.close(reading)
            os.close(writing)
            return pickle.loads(message), descriptors
        os.waitpid(between, 0)
        connection.send(os.read(reading, 16))
        for descriptor in (reading, writing, *descriptors):
            os.close(descriptor)


def _settle_in(request, descriptors, inherited):
    set_aside = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, _PAST_ALL_DESCRIPTORS) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(set_aside, request["numbers"], strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    # The old one remembers what kind of file it had.
    sys.stdout = sys.__stdout__ = io.TextIOWrapper(io.FileIO(1, "w", closefd=False), write_through=True)
    os.chdir(request["folder"])
    for name in inherited:
        os.environ.pop(name, None)
    os.environ.update(request["environment"])
    if request["new_session"]:
        os.setsid()


def _serve_own_workers():
    """Let a command fork its workers from a copy of itself. Returns a request only in such a worker."""
    from nas_runner.jobs.isolation import guardian, processes

    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        ours.close()
        os.setsid()
        os.chdir(Path(__file__).parent)
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        with theirs:
            return _serve(theirs)
    theirs.close()
    warm = WarmStart(ours)

    def start(command, **options):
        is_cold = guardian.__name__ in command or options["env"] != os.environ  # such a variable is read at import
        return subprocess.Popen(command, **options) if is_cold else WarmPopen(warm, command, **options)

    processes.subprocess = SimpleNamespace(Popen=start, DEVNULL=subprocess.DEVNULL)
    return None


def _start_coverage():
    coverage = Coverage(config_file=Path(__file__).parents[1] / "pyproject.toml", data_suffix=True, auto_data=True)
    coverage.start()
    return coverage


def _save_after_each_job(program, coverage):
    """A worker is killed as soon as it has sent its result."""
    run = program.run

    def run_and_save(job, channel):
        result = run(job, channel)
        with suppress(CoverageException, OSError):  # as when a test has filled the disk
            coverage.save()
        return result

    program.run = run_and_save


def main():
    inherited = set(os.environ)
    sys.path.insert(1, str(Path(__file__).parents[1]))
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        coverage = _start_coverage() if "COVERAGE_FILE" in inherited else None
        exec(sys.argv[2], imported := {})
        if coverage:
            coverage.save()  # or every fork would save the imports again
            if "program" in imported:
                _save_after_each_job(imported["program"], coverage)
        request, descriptors = _serve(connection)
    _settle_in(request, descriptors, inherited)
    if request["command"][1] == "-m" and (of_a_worker := _serve_own_workers()):
        request, descriptors = of_a_worker
        _settle_in(request, descriptors, set(os.environ))
    how, what, *arguments = (word for word in request["command"][1:] if word not in ("-P", "-u"))
    sys.argv[:] = [how, *arguments]
    exec(what, {"__name__": "__main__"}) if how == "-c" else runpy.run_module(what, run_name="__main__")


if __name__ == "__main__":
    main()
