"""Gather where one trial's time goes: each stage's seconds, CPU, memory, GPU and stack samples."""

import time
from collections import Counter
from dataclasses import dataclass, field
from statistics import mean

import psutil

from nas_runner.api.results import ProfiledPhase
from nas_runner.diagnosis.telemetry import process
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.jobs.isolation.stacks import place_in
from nas_runner.jobs.protocol import Finished, Stage
from nas_runner.jobs.running_job import RunningJob

ORDER = (
    *("process start", "import", "load_data", "cache", "conversion", "device set-up", "build", "load model"),
    *(
        "open data",
        "frozen front",
        "trace",
        "compile",
        "first batch",
        "first step",
        "steady steps",
        "validation",
        "saving",
    ),
    "measuring",
)
_OPTIONAL = ("cache", "load model", "frozen front")
_LONG_SECONDS = 0.5
_SAMPLE_SECONDS = 0.2
_PLACES_SHOWN = 3


@dataclass
class _Row:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    memory_mb: float | None = None
    gpu: list[float] = field(default_factory=list)
    places: Counter[str] = field(default_factory=Counter)


class Waterfall:
    def __init__(self, gpus: Gpus, began: float) -> None:
        self._gpus = gpus
        self._rows = {name: _Row() for name in ORDER}
        self._stage = Stage("process start", began, time.process_time() - (time.time() - began), 0)
        self._by_the_job = False
        self._sampled_at = 0.0

    def mark(self, name: str | None) -> None:
        """Begin a stage outside any job, or end the last one. Its CPU time is ours and our helpers'."""
        pids = [own.pid for own in (psutil.Process(), *psutil.Process().children())]
        cpu = sum(process.cpu_seconds(pid) or 0 for pid in pids)
        size = max(process.anonymous_bytes(pid) or 0 for pid in pids)
        self._begin(Stage(name or "", time.time(), cpu, size / 1e6), by_the_job=False)

    def observe(self, message: object, running: RunningJob) -> None:
        if isinstance(message, Stage):
            self._begin(message, by_the_job=True)
        elif isinstance(message, Finished):
            self.mark("process start")
        elif message is None and self._by_the_job and time.time() - self._sampled_at > _SAMPLE_SECONDS:
            self._sample(self._stage, running)

    def rows(self) -> list[ProfiledPhase]:
        return [
            {
                "phase": name,
                "seconds": row.seconds,
                "busy_cores": row.cpu_seconds / row.seconds if row.seconds > 0.005 else None,
                "memory_mb": row.memory_mb,
                "gpu_utilisation": mean(row.gpu) if row.gpu else None,
                "stacks": [
                    {"place": place, "share": count / row.places.total()}
                    for place, count in row.places.most_common(_PLACES_SHOWN)
                ],
            }
            for name, row in self._rows.items()
            if row.seconds or name not in _OPTIONAL
        ]

    def _begin(self, stage: Stage, *, by_the_job: bool) -> None:
        last = self._stage
        if last.name:
            row = self._rows[last.name]
            row.seconds += max(0.0, stage.at - last.at)
            if by_the_job == self._by_the_job:  # otherwise the two are read off different clocks
                row.cpu_seconds += max(0.0, stage.cpu_seconds - last.cpu_seconds)
            row.memory_mb = max(row.memory_mb or 0, stage.memory_mb)
        self._stage, self._by_the_job = stage, by_the_job

    def _sample(self, stage: Stage, running: RunningJob) -> None:
        row, pid = self._rows[stage.name], running.worker.pid
        self._sampled_at = time.time()
        row.memory_mb = max(row.memory_mb or 0, running.memory / 1e6)
        gpus = self._gpus.read(pid, [pid], running.job.slot.gpu)
        if busy := [gpu["utilisation"] for gpu in gpus if "utilisation" in gpu]:
            row.gpu.append(max(busy))
        is_long = self._sampled_at - stage.at > _LONG_SECONDS and stage.name != "measuring"
        place = place_in(running.stack()) if is_long else None
        if place:
            row.places[place] += 1
