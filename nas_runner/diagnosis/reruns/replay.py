"""Rerun an early and a late trial in fresh processes, to settle what was slow."""

import tempfile
from dataclasses import replace
from pathlib import Path

from nas_runner.api.results import FindingReport, Replay, ReplayedTrial
from nas_runner.data.manifest import Manifest
from nas_runner.diagnosis.detectors.replay import conclude
from nas_runner.diagnosis.reruns.experiment import EarlyTrial, Experiment
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs import inputs
from nas_runner.jobs.isolation.base import Isolation
from nas_runner.jobs.plan import Plan, job_in
from nas_runner.jobs.runner import own_isolation
from nas_runner.jobs.slots import make_slots, side_slot
from nas_runner.jobs.worker_pool import WorkerPool
from nas_runner.store.rows import EpochRow, ReadingRow, RunRow, TrialRow
from nas_runner.store.study import StoredStudy

_SECONDS = 2.0


def replay(stored: StoredStudy, findings: list[FindingReport]) -> Replay:
    """Rerun the first timed trial, and the last one of the costliest finding or else of the study."""
    timed = [row for row in stored.rows(TrialRow) if row.epoch_seconds and row.params is not None]
    if len(timed) < 2:
        raise UsageError(f"--replay needs two trials that nas-runner has timed, and '{stored.name}' has {len(timed)}.")
    slow = [row for row in timed[1:] if findings and row.trial in findings[0]["trials"]]
    settings, space, origin = inputs.stored_inputs(stored)
    if origin.data_digest is not None and Manifest.read(stored.folder.data) is None:
        raise UsageError(f"The study's copy of its data is gone or damaged. {stored.command('resume')} loads it.")
    plan = Plan(settings, space, stored.folder, [])
    with (
        tempfile.TemporaryDirectory() as scratch,
        own_isolation(
            space.program(settings.backend, Path(origin.directory), Path(scratch, "template.log"))
        ) as isolation,
    ):
        early, late = (_rerun(stored, plan, row, Path(scratch), isolation) for row in (timed[0], (slow or timed)[-1]))
    return conclude(early, late)


def _rerun(stored: StoredStudy, plan: Plan, row: TrialRow, scratch: Path, isolation: Isolation) -> ReplayedTrial:
    """Time a trial's steps in a fresh process, with its own seed and share of the cores."""
    trial = EarlyTrial.of(row, stored.rows(EpochRow, trial=row.trial), stored.rows(ReadingRow, trial=row.trial))
    if trial is None:
        raise SearchError(f"Trial {row.trial} could not be replayed, since its times are not on record.")
    slot = replace(make_slots(stored.rows(RunRow, run=row.run)[0].workers)[0], gpu=side_slot(plan.settings).gpu)
    job, pool = (
        job_in(scratch / str(row.trial), replace(plan.rerun(row.trial), takes_turns=True), slot),
        WorkerPool(isolation),
    )
    experiment, message = Experiment(pool, job, trial, row.trial, is_aged=False, least_seconds=_SECONDS), None
    try:
        while experiment.jobs:
            for running, message in pool.news():
                experiment.handle(running, message)
    finally:
        pool.stop_all()
    if experiment.result is None:
        raise SearchError(f"Trial {row.trial} could not be replayed: {getattr(message, 'reason', '')}")
    return {
        "trial": row.trial,
        "recorded_seconds": trial.epoch_seconds,
        "replayed_seconds": experiment.fresh_epoch_seconds,
    }
