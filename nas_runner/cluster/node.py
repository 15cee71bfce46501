"""The agent on a cluster's node. It forks and watches trials as a supervisor would, and passes on the rest."""

import logging
import logging.handlers
import queue
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait
from pathlib import Path

from nas_runner.isolation.base import Job, Program, Slot
from nas_runner.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.jobs.slots import slots_for
from nas_runner.jobs.watch import TICK_SECONDS, RunningJob
from nas_runner.protocol import Finished, Note, Reading, Reply, Sensed, SpaceSource, TrialTask
from nas_runner.settings.settings import Settings
from nas_runner.store.folder import StudyFolder, cap_log
from nas_runner.telemetry.gpu import Gpus
from nas_runner.telemetry.machine import library_versions
from nas_runner.telemetry.meter import ReadingMeter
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
    number: int
    watch: RunningJob
    sent: dict[Path, int] = field(default_factory=dict)  # the time of each checkpoint that the supervisor has


class Node:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._folder = StudyFolder(Path(self._stack.enter_context(tempfile.TemporaryDirectory())), "study")
        self._trials: dict[int, _Trial] = {}
        self._checked_at = 0.0
        self._records: queue.Queue[logging.LogRecord] = queue.Queue()
        logging.getLogger("nas_runner").addHandler(logging.handlers.QueueHandler(self._records))

    def describe(self) -> tuple[Path, str | None]:
        return self._folder.path, library_versions().get("nas-runner")

    def append(self, name: str, content: bytes) -> None:
        (path := self._folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)

    def begin(self, program: Program, settings: Settings, cores: int) -> list[Slot]:
        """Call once the code and the data are here."""
        folder, self._settings = self._folder, settings
        folder.create()
        source = program.argument
        assert isinstance(source, SpaceSource)
        self._space = replace(source, path=folder.space / source.path.name)
        program = replace(program, argument=self._space, directory=folder.space, log=folder.log("template"))
        self._isolation = self._stack.enter_context(MODES[DEFAULT_MODE](program))
        self._isolation.wait_until_ready()
        gpus = self._stack.enter_context(Gpus())
        self._meter = ReadingMeter(gpus)
        return slots_for(replace(settings, workers=None), gpus, self._isolation, cores)

    def exchange(self, orders: Mail) -> tuple[Mail, list[str]]:
        """Returns what the trials have said since, and warnings."""
        for key, order in orders:
            self._obey(key, order)
        news: Mail = []
        channels = [trial.watch.worker.channel for trial in self._trials.values()]
        wait([channel.socket for channel in channels if not channel.ended], _WAIT_SECONDS)
        is_due = time.monotonic() - self._checked_at > TICK_SECONDS
        self._checked_at = time.monotonic() if is_due else self._checked_at
        for key, trial in list(self._trials.items()):
            news += [(key, message) for message in self._news_of(trial, check=is_due)]
            if news and news[-1][0] == key and isinstance(news[-1][1], Finished):
                self._obey(key, Stop())
        return news, [self._records.get().getMessage() for _ in range(self._records.qsize())]

    def close(self) -> None:
        self._stack.close()

    def _obey(self, key: int, order: object) -> None:
        if isinstance(order, File):
            with atomic_write(self._folder.path / order.name) as draft:
                draft.write_bytes(order.content)
        elif isinstance(order, Job):
            self._start(key, order)
        elif isinstance(order, Stop) and (trial := self._trials.pop(key, None)):
            self._meter.end(trial.watch.worker.pid)
            self._isolation.end(trial.watch.worker)
            self._folder.clear_scratch(trial.number)
            for path in (self._folder.model(trial.number), self._folder.log(trial.number)):
                remove(path)
        elif key in self._trials:
            self._trials[key].watch.worker.channel.send(order)

    def _start(self, key: int, job: Job) -> None:
        task = job.task
        assert isinstance(task, TrialTask)
        folder, number = self._folder, task.number
        task = replace(task, space=self._space, data=folder.data, cache=replace(task.cache, folder=folder.cache))
        task = replace(task, checkpoint=folder.checkpoint(number), model=folder.model(number))
        job = Job(task, folder.log(number), folder.stack(number), job.slot)
        worker, limits = self._isolation.start(job), (self._settings.trial_timeout, self._settings.memory_limit)
        self._trials[key] = _Trial(number, RunningJob(f"Trial {number}", job, worker, *limits))
        self._meter.begin(worker.pid, job.slot.gpu)

    def _news_of(self, trial: _Trial, *, check: bool) -> list[object]:
        watch, news = trial.watch, list[object]()
        death = watch.death() if check else None  # first, since its last words may be its result
        for message in watch.worker.channel.receive_ready():
            if not isinstance(message, Note):
                watch.note(message)
            if isinstance(message, Reading):
                sensors = self._meter.read(watch.worker.pid, message.seconds)
                watch.worker.channel.send(Reply())
                message = Sensed(watch.memory, (message.epoch, len(self._trials), message.values | sensors))
            news.append(message)
        if check and not any(isinstance(message, Finished) for message in news):
            news += filter(None, [(None if news else death) or watch.broken_limit()])
        files = self._folder.checkpoints(trial.number) if check else []
        if is_over := bool(news) and isinstance(news[-1], Finished):
            cap_log(self._folder.log(trial.number))
            files = [self._folder.log(trial.number), self._folder.model(trial.number)]
        return [*news[: len(news) - is_over], *self._changed(trial, files), *news[len(news) - is_over :]]

    def _changed(self, trial: _Trial, paths: list[Path]) -> list[File]:
        root = self._folder.path
        return [File(str(path.relative_to(root)), path.read_bytes()) for path in changed_files(paths, trial.sent)]
