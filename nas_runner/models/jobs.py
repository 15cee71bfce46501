"""Run one job on saved models, in an interpreter of its own."""

import tempfile
from pathlib import Path

import numpy as np

from nas_runner import defaults
from nas_runner.data.nested import Array, Nested
from nas_runner.isolation.base import Job, Program, Slot
from nas_runner.isolation.spawn import SpawnIsolation
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.runner import PendingJob, run_alone
from nas_runner.protocol import Predictor, PredictTask


def run_job(label: str, task: object, scratch: Path, slot: Slot) -> None:
    job = Job(task, scratch / "log", scratch / "stack", slot)
    with Interrupts(), SpawnIsolation(Program(defaults.PROGRAM, None, Path.cwd(), job.log)) as isolation:
        run_alone(PendingJob(label, job), isolation).require_result()


def outputs_of(
    predictor: Predictor, x: Nested[Path] | Nested[Array], rows: Array | None, window: int | None, slot: Slot
) -> Array:
    """Predict these rows of `x`, or all. One array is handed over as a file, which the job maps."""
    with tempfile.TemporaryDirectory() as scratch:

        def saved(name: str, array: Array) -> Path:
            np.save(Path(scratch, name), array)
            return Path(scratch, name)

        inputs = saved("x.npy", x) if isinstance(x, np.ndarray) else x
        chosen = None if rows is None else saved("rows.npy", rows)
        task = PredictTask(predictor, inputs, chosen, window, Path(scratch, "outputs.npy"))
        run_job("Predicting", task, Path(scratch), slot)
        return np.asarray(np.load(task.output))
