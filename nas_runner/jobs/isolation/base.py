"""The interface that every isolation mode offers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from nas_runner.jobs.isolation.channel import Channel
from nas_runner.jobs.isolation.guardian import Guardian
from nas_runner.jobs.isolation.processes import end_tree


@dataclass(frozen=True)
class Program:
    """The module that runs jobs. It has two functions:

    `warm_up(argument) -> bool` does the work that all jobs share, and says whether the process may
    still be forked. It is called with None if not. `run(job, channel)` does one job, and returns the
    job's last message.
    """

    module: str
    argument: object
    directory: Path
    log: Path
    environment: dict[str, str] = field(default_factory=dict)  # added to ours


@dataclass(frozen=True)
class Slot:
    """One worker's share of a machine."""

    index: int = 0
    threads: int = field(default=1, compare=False)  # on a GPU, it follows the number of trials at work
    cores: tuple[int, ...] = ()  # empty: not pinned
    gpu: str | None = None  # the UUID of the only one that it sees; '' for none; None leaves that alone
    node: str | None = None  # of a cluster


@dataclass(frozen=True)
class Job:
    """A task for a worker. `log` takes all that it prints; `stack` takes its threads' stacks upon `STACK_SIGNAL`."""

    task: object
    log: Path
    stack: Path
    slot: Slot = field(default_factory=Slot)
    time_limit: float | None = None
    memory_limit: int | None = None  # in bytes
    needs_fresh_process: bool = False  # even where processes are reused
    scratch: Path | None = None  # private to the jobs of one isolation, and gone with it
    created: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Worker:
    """A process at work on a job. `poll` gives its exit status, negative for a signal, or None."""

    pid: int
    channel: Channel
    poll: Callable[[], int | None]


class Isolation(ABC):
    """Owns every process that it starts: none outlives it, even if this process is killed."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._guardian = Guardian()
        self._workers: list[Worker] = []
        self._dying: list[Worker] = []

    def wait_until_ready(self) -> None:  # noqa: B027
        """Wait for what all jobs share. `start` does so anyway."""

    def slots(self) -> list[Slot] | None:
        """List a cluster's slots, which come and go; None on this machine."""
        return None

    def start(self, job: Job, worker: Worker | None = None) -> Worker:
        """Start a job: in `worker`, if one is given whose last job has ended well."""
        self._reap()
        worker = worker or self._worker_for(job)
        if worker not in self._workers:
            self._adopt(worker)
        # Send the job only after the guardian knows the worker. Until then, it exits if its channel closes.
        worker.channel.send(replace(job, created=time.time(), scratch=self._guardian.scratch))
        return worker

    def release(self, worker: Worker) -> None:
        """Take back a process whose job has ended well, and which may serve again."""
        self.end(worker)

    def is_freeing_memory(self) -> bool:
        """Say whether a process that was ended has yet to go."""
        self._reap()
        return bool(self._dying)

    def will_reuse(self, worker: Worker) -> bool:
        return worker in self._workers

    def end(self, worker: Worker) -> None:
        """Kill the process and all that it started."""
        if worker in self._workers:
            end_tree(worker.pid)
            self._guardian.forget(worker.pid)
            worker.channel.close()
            self._workers.remove(worker)
            self._dying.append(worker)

    def close(self) -> None:
        for worker in self._workers[::-1]:
            self.end(worker)
        deadline = time.monotonic() + 3
        while any(worker.poll() is None for worker in self._dying) and time.monotonic() < deadline:
            time.sleep(0.005)
        self._guardian.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _worker_for(self, job: Job) -> Worker:
        """Give a process that waits for a job."""

    def _adopt(self, worker: Worker) -> None:
        self._workers.append(worker)
        self._guardian.watch(worker.pid)

    def _reap(self) -> None:
        self._dying = [worker for worker in self._dying if worker.poll() is None]
