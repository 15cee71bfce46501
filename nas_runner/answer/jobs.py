"""Run jobs on saved models, each in a process of its own."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nas_runner.answer.files import predictor_for
from nas_runner.answer.record import Answer
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array, Nested
from nas_runner.data.problems.rows import Rows
from nas_runner.data.scoring.labelled import Run
from nas_runner.jobs.isolation.base import Isolation, Job, Program, Slot
from nas_runner.jobs.protocol import Counted, Predictor, PredictTask
from nas_runner.jobs.runner import Observer, PendingJob, own_isolation, run_alone
from nas_runner.jobs.running_job import RunningJob
from nas_runner.jobs.slots import side_slot
from nas_runner.options import defaults
from nas_runner.options.backends import VARIABLE, installed_backend, require_installed
from nas_runner.store.study import StoredStudy
from nas_runner.utils.progress import Progress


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
        progress = Progress(label)

        def watch(message: object, running: RunningJob) -> None:
            if isinstance(message, Counted):
                progress.count(message.done, message.total, message.unit)
            progress.show_if_due()
            if observe:
                observe(message, running)

        finished = run_alone(PendingJob(label, job), self.isolation, watch)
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


def on_own_data(study: StoredStudy, answer: Answer, trust_code: bool) -> tuple[Manifest, Run]:
    """Run the answer on the study's own copy of its data, which is encoded already."""
    predictor = replace(predictor_for(study, answer, trust_code=trust_code), takes_encoded=True)
    slot, backend = side_slot(study.settings), installed_backend(study.settings.backend)
    manifest = predictor.data
    assert manifest is not None
    run = partial(outputs_of, predictor, manifest.problem, slot, backend)
    return manifest, lambda x, ends: manifest.as_probabilities(run(x, ends))
