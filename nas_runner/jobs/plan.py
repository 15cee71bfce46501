"""Write the job that runs one trial."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.isolation.base import Job, Slot
from nas_runner.jobs.ensure_data import pipeline_cache
from nas_runner.protocol import TrialTask
from nas_runner.settings.settings import Settings
from nas_runner.spaces.file import SpaceFile
from nas_runner.store.folder import StudyFolder
from nas_runner.utils.seeds import derive_seed


@dataclass(frozen=True)
class Plan:
    """What stays the same through one run of a study."""

    settings: Settings
    space: SpaceFile
    folder: StudyFolder
    slots: list[Slot]
    deadline: float | None = None  # by `time.time`
    probe_seconds: float | None = None

    def job(self, number: int, slot: Slot, *, flush_each_epoch: bool) -> Job:
        settings, folder = self.settings, self.folder
        task = TrialTask(
            space=self.space.source,
            data=folder.data,
            cache=self._cache,
            number=number,
            seed=derive_seed(settings.seed, "trial", number),
            threads=slot.threads,
            objective=settings.objective,
            epochs=settings.planned_epochs,
            epochs_are_default=settings.epochs is None,
            patience=settings.patience,
            warmup_epochs=settings.warmup_epochs,
            warmup_steps=settings.warmup_steps,
            deadline=self.deadline,
            checkpoint=folder.checkpoint(number),
            model=folder.model(number),
            metrics=tuple(settings.metric),
            limits=settings.limits,
            probe_seconds=self.probe_seconds,
            partitions=tuple(range(settings.folds or 1)),
            flush_each_epoch=flush_each_epoch,
        )
        return Job(task, folder.log(number), folder.stack(number), slot)

    def scratch_job(self, number: int, slot: Slot, scratch: Path, **changes: Any) -> Job:
        """The same, but with one model, no limits, and files of its own in `scratch`."""
        job = self.job(number, slot, flush_each_epoch=False)
        assert isinstance(job.task, TrialTask)
        scratch.mkdir(parents=True, exist_ok=True)
        own: dict[str, Any] = {"checkpoint": scratch / "checkpoint.npz", "model": scratch / "model.keras"}
        own |= {"partitions": (0,), "limits": {}, "warmup_epochs": None}
        return replace(job, task=replace(job.task, **own | changes), log=scratch / "log", stack=scratch / "stack")

    @cached_property
    def _cache(self) -> PipelineCache:
        return pipeline_cache(self.settings, self.space, self.folder)
