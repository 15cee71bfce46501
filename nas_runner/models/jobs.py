"""Run one job on saved models, in an interpreter of its own."""

from pathlib import Path
from typing import Any

import numpy as np

from nas_runner import defaults
from nas_runner.data.splits import Array
from nas_runner.isolation.base import Job, Program
from nas_runner.isolation.spawn import SpawnIsolation
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.runner import require_result, run_alone
from nas_runner.protocol import PredictTask, SpaceSource


def run_job(label: str, task: object, scratch: Path) -> None:
    job = Job(task, scratch / "log", scratch / "stack")
    with Interrupts(), SpawnIsolation(Program(defaults.PROGRAM, None, Path.cwd(), job.log)) as isolation:
        require_result(label, run_alone(label, job, isolation)[-1], job)


def outputs_of(
    models: list[Path], space: SpaceSource | None, x: Any, rows: Path | None, window: int | None, scratch: Path
) -> Array:
    task = PredictTask(space, [path.absolute() for path in models], x, rows, window, scratch / "outputs.npy")
    run_job("Predicting", task, scratch)
    return np.asarray(np.load(task.output))
