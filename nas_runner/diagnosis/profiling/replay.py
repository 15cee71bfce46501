"""Rerun a few epochs of an early and a late trial in fresh processes, to settle what was slow."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from nas_runner.api.results import FindingReport, Replay, ReplayedTrial
from nas_runner.data.manifest import Manifest
from nas_runner.diagnosis.detectors.replay import conclude
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs import inputs
from nas_runner.jobs.isolation.base import Isolation
from nas_runner.jobs.plan import Plan, job_in
from nas_runner.jobs.protocol import Epoch
from nas_runner.jobs.runner import PendingJob, own_isolation, run_alone
from nas_runner.jobs.slots import make_slots, side_slot
from nas_runner.store.rows import RunRow, TrialRow
from nas_runner.store.study import StoredStudy

_FEWEST_EPOCHS = 3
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
    """Time a few epochs, with the trial's own seed and share of the cores."""
    assert row.epoch_seconds
    epochs = min(row.epochs or 1, max(_FEWEST_EPOCHS, round(_SECONDS / row.epoch_seconds)))
    task = replace(plan.rerun(row.trial), epochs=epochs, epochs_are_default=False, patience=None)
    slot = make_slots(stored.rows(RunRow, run=row.run)[0].workers)[0]
    job = job_in(scratch / str(row.trial), task, replace(slot, gpu=side_slot(plan.settings).gpu))
    rerun = run_alone(PendingJob(f"The replay of trial {row.trial}", job, row.params or {}), isolation)
    seconds = [message.seconds for message in rerun.messages if isinstance(message, Epoch)]
    if not seconds:
        raise SearchError(f"Trial {row.trial} could not be replayed: {rerun.result.reason}")
    replayed = statistics.median(seconds[1:] or seconds)
    return {"trial": row.trial, "recorded_seconds": row.epoch_seconds, "replayed_seconds": replayed}
