"""Train trials' models again, under the search's limits. What is done is kept, so an interruption loses little."""

import hashlib
import json
import logging
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.answer.record import Member
from nas_runner.errors import SearchError, UsageError
from nas_runner.jobs.isolation.base import Isolation, Slot
from nas_runner.jobs.plan import SCRATCH_MODEL, Plan, job_in
from nas_runner.jobs.protocol import Best, Ending, Epoch, MemberFiles, Objective, TrainerKind, TrialTask
from nas_runner.jobs.runner import PendingJob, run_all
from nas_runner.store.study import StoredStudy
from nas_runner.utils.files import atomic_write
from nas_runner.utils.seeds import derive_seed
from nas_runner.utils.stored import from_stored, to_stored

LONGER = 2  # times the search's epochs
_SAFETY = 0.85
_OUTCOME = "outcome.json"
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class Outcome:
    """How one training of one trial's parameters went."""

    trial: int
    best: Best | None
    epochs: int
    epoch_seconds: float
    other_seconds: float
    ran_out_of_time: bool = False

    def seconds(self, epochs: float) -> float:
        return self.other_seconds + epochs * self.epoch_seconds


class Trainings:
    def __init__(self, stored: StoredStudy, plan: Plan, isolation: Isolation) -> None:
        self._last_problem = "the time was up"
        self._stored, self._plan, self._isolation = stored, plan, isolation

    def seconds_left(self) -> float:
        return self._plan.deadline - time.time() if self._plan.deadline else math.inf

    def seconds_to_plan(self) -> float:
        return _SAFETY * self.seconds_left()

    def run(self, tasks: dict[str, TrialTask], *, work: float = 1.0, slots: Sequence[Slot] = ()) -> dict[Path, Outcome]:
        """Run tasks by their labels, and give each that has a result, by its folder.

        `work` is how many times as long as a trial of the search each may take.
        """
        folders = {label: self.folder_for(task) for label, task in tasks.items()}
        done = {label: _read_outcome(folder) for label, folder in folders.items() if (folder / _OUTCOME).exists()}
        if done:
            _log.info(f"{len(done)} of {len(tasks)} models are taken from an earlier retraining that was interrupted.")
        jobs = [self._job(label, tasks[label], folders[label], work) for label in tasks if label not in done]
        for job in run_all(
            jobs, slots or self._slots_for(len(jobs)), self._isolation, None, lambda: self.seconds_left() > 0
        ):
            if job.result.ending is Ending.BAD_INPUT:
                raise UsageError(job.result.reason)
            if not job.result.ending.has_result:
                self._last_problem = str(job.result.reason)
                _log.warning(f"{job.label} failed: {job.result.reason}")
                continue
            done[job.label] = outcome = _outcome_of(job, tasks[job.label].number)
            if not outcome.ran_out_of_time:
                with atomic_write(folders[job.label] / _OUTCOME) as draft:
                    draft.write_text(json.dumps(to_stored(outcome)))
        return {folders[label]: done[label] for label in tasks if label in done}

    def as_searched(self, number: int) -> Outcome:
        """Say how one fold of a trial went in the search."""
        row = self._stored.trial_row(number)
        folds = 1 if TrainerKind.needs_one_epoch(row.trainer) else self._plan.settings.folds or 1
        epochs, pace = max(1, (row.epochs or 1) // folds), row.epoch_seconds or 0.0
        seconds = sum((row.phase_seconds or {}).values()) / folds
        best = None if row.best_epoch is None else Best(row.best_epoch, 0.0, {})
        return Outcome(number, best, epochs, pace, max(0.0, seconds - epochs * pace), row.ending == Ending.TIME_UP)

    def task(self, number: int, name: str) -> TrialTask:
        return replace(self._plan.rerun(number), seed=derive_seed(self._plan.settings.seed, "retrain", name))

    def up_to_its_best(self, member: Member, name: str, epochs: int | None) -> TrialTask:
        """Train on all the rows, along a model's own schedule up to its best epoch, or else for so many `epochs`."""
        task, best = on_all_data(self.task(member.trial, name)), self.as_searched(member.trial).best
        if epochs:
            return replace(task, epochs=epochs, epochs_are_default=False)
        if member.epochs:
            return replace(task, epochs=member.epochs[0], epochs_are_default=False, stop_after=member.epochs[1])
        searched = self._stored.settings_of(member.trial)
        task = replace(task, epochs=searched.planned_epochs, epochs_are_default=searched.epochs is None)
        return replace(task, stop_after=best.epoch + 1) if best else task

    def finished_model(self, task: TrialTask, outcomes: dict[Path, Outcome]) -> Path | None:
        work = self.folder_for(task)
        model = MemberFiles(work, task.number).model(0) if task.members else work / SCRATCH_MODEL
        return model if work in outcomes and not outcomes[work].ran_out_of_time and model.exists() else None

    def failure(self, subject: str) -> SearchError:
        return SearchError(
            f"{subject} could not be trained ({self._last_problem}), so the study's answer is as it was."
        )

    def folder_for(self, task: TrialTask) -> Path:
        """Name a folder for all that decides the result, so that only the very same training goes on in it."""
        plan = self._plan
        what = (task.number, task.seed, task.epochs, task.epochs_are_default, task.patience, task.partitions)
        digest = hashlib.sha256(repr((what, task.all_data, task.stop_after, plan.space.digest())).encode()).hexdigest()
        return plan.folder.retraining / digest[:16]

    def _job(self, label: str, task: TrialTask, folder: Path, work: float) -> PendingJob:
        settings = self._plan.settings
        time_limit = settings.trial_timeout and settings.trial_timeout * max(1.0, work)
        task = replace(task, members=task.members and replace(task.members, folder=folder))
        job = replace(
            job_in(folder, replace(task, may_repeat=True), Slot()),
            time_limit=time_limit,
            memory_limit=settings.memory_limit,
        )
        return PendingJob(label, job, self._stored.params(task.number), task.seed)

    def _slots_for(self, count: int) -> list[Slot]:
        """Give a lone job on the CPU all the cores."""
        slots = self._plan.slots
        if count == 1 and len(slots) > 1 and not slots[0].gpu:
            return [replace(slots[0], threads=sum(slot.threads for slot in slots), cores=())]
        return slots


def on_all_data(task: TrialTask) -> TrialTask:
    """With no rows to validate on, the epoch with the lowest training loss is kept."""
    return replace(task, all_data=True, objective=Objective("loss", maximize=False), metrics=(), patience=None)


def _outcome_of(job: PendingJob, trial: int) -> Outcome:
    epochs = [message for message in job.messages if isinstance(message, Epoch)]
    seconds = [epoch.seconds for epoch in epochs]
    count = epochs[-1].epoch + 1 if epochs else 0  # some may lie before a checkpoint
    other = sum(job.result.seconds.values()) - sum(seconds)
    return Outcome(
        trial, job.result.best, count, statistics.fmean(seconds or [0]), other, job.result.ending is Ending.TIME_UP
    )


def _read_outcome(folder: Path) -> Outcome:
    return from_stored(Outcome, json.loads((folder / _OUTCOME).read_text()))
