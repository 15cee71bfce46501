"""Write the job that runs one trial."""

from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.data.pipeline_cache import PipelineCache
from nas_runner.isolation.base import Job
from nas_runner.protocol import SpaceSource, TrialTask
from nas_runner.search import pruners
from nas_runner.search.settings import Settings
from nas_runner.search.slots import Slot
from nas_runner.seeds import derive_seed
from nas_runner.store.folder import StudyFolder


@dataclass(frozen=True)
class Plan:
    """What stays the same through one run of a study."""

    settings: Settings
    space: SpaceSource
    folder: StudyFolder
    cache: PipelineCache
    slots: list[Slot]
    deadline: float | None  # by `time.time`

    def job(self, number: int, slot: Slot, *, lockstep: bool) -> Job:
        settings, folder = self.settings, self.folder
        task = TrialTask(
            space=self.space,
            data=folder.data,
            cache=self.cache,
            number=number,
            seed=derive_seed(settings.seed, "trial", number),
            threads=slot.threads,
            objective=settings.objective,
            epochs=settings.planned_epochs,
            epochs_are_default=settings.epochs is None,
            patience=settings.patience,
            warmup_epochs=pruners.warmup_epochs(settings),
            warmup_steps=pruners.warmup_steps(settings),
            deadline=self.deadline,
            checkpoint=folder.checkpoint(number),
            model=folder.model(number),
            lockstep=lockstep,
        )
        return Job(task, folder.log(number), folder.stack(number), slot.cores)

    def scratch_job(self, number: int, slot: Slot, scratch: Path) -> Job:
        """The same, but leaving the study's files alone."""
        job = self.job(number, slot, lockstep=False)
        assert isinstance(job.task, TrialTask)
        task = replace(job.task, checkpoint=scratch / f"{number}.npz", model=scratch / f"{number}.keras")
        return replace(job, task=task, log=scratch / f"{number}.log", stack=scratch / f"{number}.stack")
