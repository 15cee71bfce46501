"""Run jobs on saved models, each in a process of its own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas_runner.data.nested import Array, Nested
from nas_runner.data.problems.rows import Rows
from nas_runner.jobs.isolation.base import Isolation, Job, Program, Slot
from nas_runner.jobs.protocol import Predictor, PredictTask
from nas_runner.jobs.runner import Observer, PendingJob, own_isolation, run_alone
from nas_runner.options import defaults
from nas_runner.options.backends import VARIABLE, require_installed


@dataclass(frozen=True)
class Jobs:
    scratch: Path
    isolation: Isolation

    @property
    def log(self) -> Path:
        return self.scratch / "log"

    def run(self, label: str, task: object, slot: Slot, observe: Observer | None = None) -> list[object]:
        """Give the messages that the job sent."""
        job = Job(task, self.log, self.scratch / "stack", slot)
        finished = run_alone(PendingJob(label, job), self.isolation, observe)
        finished.require_result()
        return finished.messages


@contextmanager
def model_jobs(backend: str, directory: Path | None = None) -> Iterator[Jobs]:
    require_installed(backend)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "template.log")
        program = Program(defaults.PROGRAM, None, directory or Path.cwd(), log, {VARIABLE: backend})
        with own_isolation(program) as isolation:
            yield Jobs(Path(scratch), isolation)


def outputs_of(
    predictor: Predictor, problem: Rows, slot: Slot, backend: str, x: Nested[Path] | Nested[Array], rows: Array | None
) -> list[Array]:
    """Predict these rows of `x`, or all, and give each output. One array is handed over as a file, which is mapped."""
    with model_jobs(backend) as jobs:

        def saved(name: str, array: Array) -> Path:
            np.save(jobs.scratch / name, array)
            return jobs.scratch / name

        inputs = saved("x.npy", x) if isinstance(x, np.ndarray) else x
        chosen = None if rows is None else saved("rows.npy", rows)
        task = PredictTask(predictor, inputs, chosen, problem, jobs.scratch / "outputs.npz")
        jobs.run("Predicting", task, slot)
        with np.load(task.output) as outputs:
            return list(outputs.values())
