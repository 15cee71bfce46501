"""Run one trial in the foreground: one of a study's as it ran, or a new one. All its files go to a scratch folder."""

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.api.foreground import foreground
from nas_runner.api.results import Debugged, Params
from nas_runner.data.manifest import Manifest
from nas_runner.errors import UsageError, list_choices
from nas_runner.jobs import inputs
from nas_runner.jobs.ensure_data import load, needs_loading
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import Built, Ending, Epoch, Training, TrialTask
from nas_runner.jobs.runner import PendingJob
from nas_runner.jobs.script_settings import value_names
from nas_runner.jobs.slots import make_slots, side_slot
from nas_runner.jobs.suggestions import NOT_A_CHOICE
from nas_runner.options.calls import Overrides
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.utils.words import log_notes
from nas_runner.views.words import parameters

_EPOCHS_OF_A_SPACE = 2
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class Stint:
    """One trial's part of a training. A continuation needs those of its parents first."""

    number: int
    settings: Settings
    stop_after: int | None = None  # the epochs that it had done when its time was up


@dataclass(frozen=True)
class DebugTrial:
    space: SpaceFile
    origin: Origin
    stints: list[Stint]
    params: Params
    study_folder: StudyFolder | None = None
    searched_value: float | None = None

    @classmethod
    def of_space(cls, overrides: Overrides) -> "DebugTrial":
        settings, space = inputs.without_a_study({"epochs": _EPOCHS_OF_A_SPACE} | overrides)
        if space.kind.is_objective:
            settings = replace(settings, metric=tuple(value_names(1)))
        return cls(space, Origin("", str(Path.cwd())), [Stint(0, settings)], {})

    @classmethod
    def of_study(cls, stored: StoredStudy, number: int | None, epochs: int | None) -> "DebugTrial":
        if number is not None:
            inputs.require_own_trial(stored, number)
        elif stored.key is None:
            raise UsageError(f"The study '{stored.name}' was not made by nas-runner. Name its script instead.")
        settings, space, origin = inputs.stored_inputs(stored)
        if number is None:
            stints, params = [Stint(len(stored.optuna.states()), settings)], {}
        else:
            stints, params = (
                [_as_it_ran(stored, own, settings) for own in stored.lineage(number)],
                stored.params(number),
            )
        if epochs:
            stints = [Stint(stints[0].number, replace(stints[-1].settings, epochs=epochs))]
        values = None if number is None else stored.optuna.values().get(number)
        return cls(space, origin, stints, params, stored.folder, values[0] if values else None)

    def run(self, changes: Params, *, post_mortem: bool) -> Debugged:
        first, last = self.stints[0], self.stints[-1]
        settings, gpu = last.settings, side_slot(last.settings).gpu
        slot = Slot(threads=make_slots(settings.workers or 1)[0].threads)  # since they decide the order of sums
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._scratch_folder(Path(scratch))
            program = self.space.program(settings.backend, Path(self.origin.directory), folder.log("template"))
            with foreground(program, gpu, _tell, post_mortem=post_mortem) as run:
                if needs_loading(settings, self.space) and not folder.data.exists():
                    manifest, _ = load(settings, self.space, self.origin, folder.data, folder, run)
                    log_notes(manifest.notes if manifest else [])
                params = self.params | changes
                for stint in self.stints:
                    plan = Plan(stint.settings, self.space, folder, [slot], None, self.origin.probe_seconds)
                    task = self._task(plan, stint)
                    trial = run(PendingJob("", plan.job(task, slot), params, task.seed, settings.fixed_params), None)
                    if not trial.result.ending.has_result:
                        break
        result = trial.result
        if result.ending in (Ending.BAD_INPUT, Ending.DISK_FULL):
            raise UsageError(result.reason)
        if NOT_A_CHOICE in (result.reason or ""):
            raise UsageError(f"The trial cannot run: {result.reason}. Give one with --params NAME=VALUE.")
        if result.ending.has_result and (unused := changes.keys() - trial.trial.params.keys()):
            listing = list_choices(min(unused), trial.trial.params, "Parameters")
            raise UsageError(f"The trial has no parameter '{min(unused)}', so --params did not change it. {listing}")
        return {
            "trial": last.number,
            "ending": result.ending.value,
            "reason": result.reason,
            "metric": settings.metric[0],
            "value": result.best.value if result.best and result.ending.has_result else None,
            "searched_value": self.searched_value,
            "params": trial.trial.params,
            "seed": settings.seed_of(first.number),
        }

    def _task(self, plan: Plan, stint: Stint) -> TrialTask:
        first = self.stints[0].number
        task = plan.task(stint.number, None if stint.number == first else first)
        task = replace(task, checkpoint=plan.folder.checkpoint(first), warmup_epochs=None, prunes_folds=False)
        return replace(task, stop_after=stint.stop_after)

    def _scratch_folder(self, scratch: Path) -> StudyFolder:
        """Link to what the study has loaded and cached. Whatever is missing is then made here."""
        folder, study = StudyFolder(scratch, "debug"), self.study_folder
        folder.create()
        folder.cache.mkdir()
        if study and Manifest.read_whole(study.data):
            folder.data.symlink_to(study.data.absolute())
            for entry in study.cache.glob("[!.]*"):
                (folder.cache / entry.name).symlink_to(entry.absolute())
        return folder


def _as_it_ran(stored: StoredStudy, number: int, now: Settings) -> Stint:
    row, then = stored.trial_row(number), stored.settings_of(number)
    kept = {name: getattr(then, name) for name in ("epochs", "default_epochs", "patience", "workers", "cache")}
    is_cut_short = row.ending == Ending.TIME_UP and not then.folds
    return Stint(number, replace(now, **kept), row.epochs if is_cut_short else None)


def _tell(job: PendingJob, message: object) -> None:
    if isinstance(message, Built):
        _log.info(f"The model has {message.parameters:,} weights. Parameters: {parameters(job.trial.params) or 'none'}")
    elif isinstance(message, Training) and message.first_epoch and not message.resumed:
        _log.info("Another model is trained, as for the next fold. Its epochs are numbered on.")
    elif isinstance(message, Epoch):
        _log.info(f"Epoch {message.epoch + 1}: {parameters(message.metrics)}")
