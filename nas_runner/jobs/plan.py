"""Write the job that runs one trial."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.jobs.ensure_data import pipeline_cache
from nas_runner.jobs.isolation.base import Job, Slot
from nas_runner.jobs.protocol import TrialTask
from nas_runner.options import defaults
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder
from nas_runner.tuning.spaces.file import SpaceFile

SCRATCH_MODEL = "model.keras"
_OVERTIME_SHARE, _MOST_OVERTIME_SECONDS = 0.1, 10.0  # of a --timeout, for a leading trial to finish


@dataclass(frozen=True)
class Plan:
    """What stays the same through one run of a study."""

    settings: Settings
    space: SpaceFile
    folder: StudyFolder
    slots: list[Slot]
    deadline: float | None = None  # by `time.time`
    probe_seconds: float | None = None

    def task(self, number: int, ancestor: int | None = None) -> TrialTask:
        """A continuation of `ancestor` takes that trial's seed, so that its rows come in the order that was due."""
        settings, folder, is_new = self.settings, self.folder, ancestor is None
        return TrialTask(
            space=self.space.source,
            data=folder.data,
            cache=self._cache,
            number=number,
            seed=settings.seed_of(number if ancestor is None else ancestor),
            objective=settings.objective,
            epochs=settings.planned_epochs,
            epochs_are_default=settings.epochs is None,
            patience=settings.patience,
            warmup_epochs=settings.warmup_epochs if is_new else None,
            warmup_steps=settings.warmup_steps,
            deadline=self.deadline,
            overtime=min(_MOST_OVERTIME_SECONDS, _OVERTIME_SHARE * (settings.timeout or 0)),
            checkpoint=folder.checkpoint(number),
            model=folder.model(number),
            metrics=settings.metric,
            limits=settings.limits,
            most_parameters=settings.max_params or math.inf,
            probe_seconds=self.probe_seconds,
            partitions=tuple(range(settings.folds or 1)),
            members=folder.member(number) if settings.ensemble else None,
            balances_classes=bool(settings.class_weight),
            space_digest=self._digest,
            pretrained=settings.pretrained,
            prunes_folds=is_new and settings.pruner == defaults.PRUNER and settings.warmup_epochs is not None,
            may_be_continued=self.space.kind.is_native,
            is_continuation=not is_new,
        )

    def job(self, task: TrialTask, slot: Slot) -> Job:
        log, stack = self.folder.log(task.number), self.folder.stack(task.number)
        return Job(task, log, stack, slot, self.settings.trial_timeout, self.settings.memory_limit)

    def rerun(self, number: int) -> TrialTask:
        """Write a task that trains a trial's model once more: on one split, with no pruner and no cap on its size."""
        task = replace(self.task(number), warmup_epochs=None, prunes_folds=False, may_be_continued=False)
        return replace(task, partitions=(0,), limits={}, overtime=0.0, members=None)

    @cached_property
    def _digest(self) -> str:
        return self.space.digest()

    @cached_property
    def _cache(self) -> PipelineCache:
        return pipeline_cache(self.settings, self.space, self.folder)


def job_in(scratch: Path, task: TrialTask, slot: Slot) -> Job:
    """Write a job that keeps its files in a folder of its own, and leaves the study's alone."""
    scratch.mkdir(parents=True, exist_ok=True)
    task = replace(task, checkpoint=scratch / "checkpoint.npz", model=scratch / SCRATCH_MODEL)
    return Job(task, scratch / "log", scratch / "stack", slot)
