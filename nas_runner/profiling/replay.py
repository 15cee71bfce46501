"""Rerun a few epochs of an early and a late trial in fresh processes, to settle what was slow."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_runner.data.manifest import Manifest
from nas_runner.diagnosis.replay import conclude
from nas_runner.errors import SearchError, UsageError
from nas_runner.isolation.base import Isolation, Job
from nas_runner.jobs.ensure_data import needs_loading
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.runner import FixedParamsResponder, own_isolation, run_alone
from nas_runner.jobs.slots import make_slots
from nas_runner.protocol import Epoch
from nas_runner.settings import inputs
from nas_runner.settings.settings import Settings
from nas_runner.spaces.file import SpaceFile
from nas_runner.store import tables
from nas_runner.store.study import Row, StoredStudy

_FEWEST_EPOCHS = 3
_SECONDS = 2.0


def replay(stored: StoredStudy, findings: list[dict[str, Any]]) -> dict[str, Any]:
    """The late trial is the last one of the costliest finding, if there is one."""
    timed = [row for row in stored.rows(tables.trials) if row["epoch_seconds"] and row["params"] is not None]
    if len(timed) < 2:
        raise UsageError(f"--replay needs two trials that nas-runner has timed, and '{stored.name}' has {len(timed)}.")
    slow = [row for row in timed[1:] if findings and row["trial"] in findings[0]["trials"]]
    settings, space, origin = inputs.stored_inputs(stored)
    if needs_loading(settings, space) and Manifest.read(stored.folder.data) is None:
        raise UsageError(f"The study's copy of its data is gone. Load it again with `nas-runner resume {stored.name}`.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        own_isolation(space.program(Path(origin.directory), Path(scratch, "template.log"))) as isolation,
    ):
        early, late = (
            _rerun(row, _job(stored, settings, space, row, Path(scratch)), isolation)
            for row in (timed[0], (slow or timed)[-1])
        )
    return {"early": early, "late": late} | conclude(early, late)


def _job(stored: StoredStudy, settings: Settings, space: SpaceFile, row: Row, scratch: Path) -> Job:
    """With the trial's own seed and share of the cores."""
    epochs = min(row["epochs"], max(_FEWEST_EPOCHS, round(_SECONDS / row["epoch_seconds"])))
    settings = replace(settings, epochs=epochs, pruner="none", patience=None)
    slots = make_slots(stored.rows(tables.runs, run=row["run"])[0]["settings"]["workers"])
    plan = Plan(settings, space, stored.folder, slots)
    return plan.scratch_job(row["trial"], slots[0], scratch / str(row["trial"]))


def _rerun(row: Row, job: Job, isolation: Isolation) -> dict[str, Any]:
    messages = run_alone(f"The replay of trial {row['trial']}", job, isolation, FixedParamsResponder(row["params"], 0))
    seconds = [message.seconds for message in messages if isinstance(message, Epoch)]
    if not seconds:
        raise SearchError(f"Trial {row['trial']} could not be replayed: {messages[-1].reason}")
    replayed = statistics.median(seconds[1:] or seconds)
    return {"trial": row["trial"], "recorded_seconds": row["epoch_seconds"], "replayed_seconds": replayed}
