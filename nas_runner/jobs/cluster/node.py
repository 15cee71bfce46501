"""The agent on a cluster's node. It forks and watches trials as a supervisor would, and passes on the rest."""

import logging
import logging.handlers
import queue
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.diagnosis.telemetry.machine import library_versions
from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.jobs.isolation.base import Job, Program, Slot
from nas_runner.jobs.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.jobs.protocol import CrowdedOut, Finished, Note, SpaceSource, TrialTask
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.slots import slots_for
from nas_runner.jobs.worker_pool import WorkerPool
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder
from nas_runner.store.logs import cap_log
from nas_runner.utils.files import atomic_write, changed_files, remove

_WAIT_SECONDS = 0.03  # for news, before the supervisor's orders are looked at again
Mail = list[tuple[int, object]]  # a job's id, and a message to or from it


@dataclass(frozen=True)
class File:
    name: str  # within the study's folder
    content: bytes


@dataclass(frozen=True)
class Stop:
    """End the job."""


@dataclass
class _Trial:
    key: int
    number: int
    sent: dict[Path, int] = field(default_factory=dict)  # the time of each file that the supervisor has


class Node:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._folder = StudyFolder(Path(self._stack.enter_context(tempfile.TemporaryDirectory())), "study")
        self._trials: dict[RunningJob, _Trial] = {}
        self._records: queue.Queue[logging.LogRecord] = queue.Queue()
        logging.getLogger("nas_runner").addHandler(logging.handlers.QueueHandler(self._records))

    def describe(self) -> tuple[Path, str | None]:
        return self._folder.path, library_versions().get("nas-runner")

    def append(self, name: str, content: bytes) -> None:
        path = self._folder.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)

    def begin(self, program: Program, settings: Settings, cores: int) -> list[Slot]:
        """Get ready for trials, once the code and the data are here, and return this node's slots."""
        folder = self._folder
        folder.create()
        source = program.argument
        assert isinstance(source, SpaceSource)
        self._space = source.moved_to(folder.space)
        program = replace(program, argument=self._space, directory=folder.space, log=folder.log("template"))
        isolation = self._stack.enter_context(MODES[DEFAULT_MODE](program))
        isolation.wait_until_ready()
        gpus = self._stack.enter_context(Gpus())
        self._pool = WorkerPool(isolation, ReadingMeter(gpus))
        return slots_for(replace(settings, workers=None), gpus, isolation, cores)

    def exchange(self, orders: Mail) -> tuple[Mail, list[str]]:
        """Obey the supervisor, and return what the trials have said since, with any warnings."""
        for key, order in orders:
            self._obey(key, order)
        folder, news = self._folder, Mail()
        for running, message in self._pool.news(_WAIT_SECONDS):
            trial = self._trials[running]
            if isinstance(message, Finished | CrowdedOut):
                cap_log(folder.log(trial.number))
                news += self._changed(trial, [*folder.checkpoints(trial.number), *self._results(trial.number)])
                self._stop(running)
            if not isinstance(message, Note):  # it has been logged as a warning already
                news.append((trial.key, message))
        for trial in self._trials.values():
            news += self._changed(trial, folder.checkpoints(trial.number))
        return news, [self._records.get().getMessage() for _ in range(self._records.qsize())]

    def close(self) -> None:
        self._stack.close()

    def _obey(self, key: int, order: object) -> None:
        running = next((running for running, trial in self._trials.items() if trial.key == key), None)
        if isinstance(order, File):
            with atomic_write(self._folder.path / order.name) as draft:
                draft.write_bytes(order.content)
        elif isinstance(order, Job):
            self._start(key, order)
        elif running and isinstance(order, Stop):
            self._stop(running)
        elif running:
            running.worker.channel.send(order)

    def _start(self, key: int, job: Job) -> None:
        """Start a job, with this node's paths in the place of the supervisor's."""
        task = job.task
        assert isinstance(task, TrialTask)
        folder, number = self._folder, task.number
        task = replace(task, space=self._space, data=folder.data, cache=replace(task.cache, folder=folder.cache))
        task = replace(task, checkpoint=folder.checkpoint(number), model=folder.model(number))
        task = replace(task, members=task.members and folder.member(number))
        slot = replace(job.slot, node=None)
        job = replace(job, task=task, log=folder.log(number), stack=folder.stack(number), slot=slot)
        self._trials[self._pool.start(f"Trial {number}", job)] = _Trial(key, number)

    def _stop(self, running: RunningJob) -> None:
        self._pool.stop(running)
        number = self._trials.pop(running).number
        for path in (*self._folder.checkpoints(number), self._folder.stack(number)):
            remove(path)
        for path in self._results(number):
            remove(path)

    def _results(self, number: int) -> list[Path]:
        return [self._folder.log(number), self._folder.model(number), *self._folder.member(number).on_disk()]

    def _changed(self, trial: _Trial, paths: list[Path]) -> Mail:
        changed = changed_files(paths, trial.sent)
        return [(trial.key, File(str(path.relative_to(self._folder.path)), path.read_bytes())) for path in changed]
