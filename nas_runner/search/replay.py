"""Rerun a few epochs of an early and a late trial in fresh processes, to settle what was slow."""

import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas_runner.data.cache import Manifest
from nas_runner.diagnosis.replay import conclude
from nas_runner.errors import SearchError, UsageError
from nas_runner.isolation.base import Isolation, Job, Program
from nas_runner.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.protocol import Epoch
from nas_runner.search import launch
from nas_runner.search.interrupts import Interrupts
from nas_runner.search.origin import Origin
from nas_runner.search.plan import Plan
from nas_runner.search.settings import Settings
from nas_runner.search.slots import make_slots
from nas_runner.search.solo import run_alone
from nas_runner.search.space_file import SpaceFile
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
    with rerunning(stored) as (isolation, space, scratch):
        early, late = (_rerun(stored, row, space, isolation, scratch) for row in (timed[0], (slow or timed)[-1]))
    return {"early": early, "late": late} | conclude(early, late)


@contextmanager
def rerunning(stored: StoredStudy) -> Iterator[tuple[Isolation, SpaceFile, Path]]:
    """Fresh processes for a study's space, and a folder for their files, so that the study's stay as they are."""
    if Manifest.read(stored.folder.data) is None:
        raise UsageError(f"The study's copy of its data is gone. Load it again with `nas-runner resume {stored.name}`.")
    origin = Origin(**stored.origin)
    space = launch.find_space(stored, Settings(**stored.settings), origin)
    origin.move_to(stored.location.home)
    with tempfile.TemporaryDirectory() as scratch, Interrupts():
        program = Program(launch.PROGRAM, space.source, Path(origin.directory), Path(scratch, "template.log"))
        with MODES[DEFAULT_MODE](program) as isolation:
            yield isolation, space, Path(scratch)


def rerun_job(stored: StoredStudy, row: Row, space: SpaceFile, scratch: Path, epochs: int) -> Job:
    """With the trial's own seed and share of the cores."""
    workers = stored.rows(tables.runs, run=row["run"])[0]["settings"]["workers"]
    settings = replace(Settings(**stored.settings), epochs=epochs, pruner="none", patience=None)
    slots = make_slots(workers)
    return Plan(settings, space.source, stored.folder, slots, None).scratch_job(row["trial"], slots[0], scratch)


def _rerun(stored: StoredStudy, row: Row, space: SpaceFile, isolation: Isolation, scratch: Path) -> dict[str, Any]:
    epochs = min(row["epochs"], max(_FEWEST_EPOCHS, round(_SECONDS / row["epoch_seconds"])))
    job = rerun_job(stored, row, space, scratch, epochs)
    messages = run_alone(f"The replay of trial {row['trial']}", job, isolation, row["params"])
    seconds = [message.seconds for message in messages if isinstance(message, Epoch)]
    if not seconds:
        raise SearchError(f"Trial {row['trial']} could not be replayed: {messages[-1].reason}")
    return {
        "trial": row["trial"],
        "recorded_seconds": row["epoch_seconds"],
        "replayed_seconds": statistics.median(seconds[1:] or seconds),
    }
