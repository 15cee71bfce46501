"""Run a study whose settings are settled: load its data, share out the machine, and supervise."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from nas_runner.answer.latest import TIME_SHARE, learn_from_latest_rows
from nas_runner.api.results import Params
from nas_runner.data.manifest import Manifest
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.diagnosis.telemetry.meter import ReadingMeter
from nas_runner.diagnosis.telemetry.probe import run_probe
from nas_runner.errors import SearchError
from nas_runner.jobs.ensure_data import DataChanged, ensure_data
from nas_runner.jobs.given import keep_files
from nas_runner.jobs.inputs import keep_version
from nas_runner.jobs.interrupts import Interrupts
from nas_runner.jobs.isolation.base import Isolation
from nas_runner.jobs.isolation.modes import DEFAULT_MODE, MODES
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.protocol import Ending
from nas_runner.jobs.script_settings import CustomTools
from nas_runner.jobs.slots import slots_for
from nas_runner.options.settings.budget import Budget
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.store.database import STORAGE_ERRORS, Database
from nas_runner.store.logs import cap_log
from nas_runner.store.postgres import LeaseLost
from nas_runner.store.rows import TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.gpu_sharing import slots_to_open
from nas_runner.tuning.listeners import Listener
from nas_runner.tuning.outage import await_database, is_passing
from nas_runner.tuning.spaces.file import SpaceFile
from nas_runner.tuning.starts import StartList, settle_starts
from nas_runner.tuning.study_writer import StudyWriter
from nas_runner.tuning.time_budget import TimeBudget

_MOST_CLOSING_SECONDS = 4.0
_PROBE_SECONDS = 0.03
_LEAST_GROWTH = 1.4  # of the epochs, since each change makes trials harder to compare
_log = logging.getLogger("nas_runner")


@dataclass
class Request:
    """What belongs to one command, and is not stored."""

    began: float
    listeners: Sequence[Listener]
    enqueue: list[Params]
    tools: CustomTools
    isolation: Isolation | None = None  # if one is warm already
    warm_start: StartList | None = None


def run_study(
    database: Database, stored: StoredStudy, settings: Settings, origin: Origin, space: SpaceFile, request: Request
) -> None:
    folder, mode = stored.folder, settings.isolation or DEFAULT_MODE
    folder.create()
    if not stored.location.is_shared:
        folder.clear_drafts()
        if not stored.has_origin:
            stored.update(settings, origin)
    cap_log(folder.log("template"))
    program = space.program(settings.backend, Path(origin.directory), folder.log("template"))
    with Interrupts() as interrupts, ExitStack() as stack, Gpus() as gpus:
        local = isolation = request.isolation or stack.enter_context(MODES[mode](program))
        # Only now, so that pandas is imported while the template imports Keras.
        from nas_runner.tuning.supervisor import Supervisor

        for listener in request.listeners:
            listener.get_ready()
        with database.local_turn(f"data {stored.name}"):
            seconds = {"data": ensure_data(settings, space, origin, folder, isolation)}
            settings = keep_files(settings, origin, folder)
            if not space.source.path.is_relative_to(folder.path):
                with stored.turn(), stored.files.turn():
                    space.copy_to(folder.space)
                    stored.files.share(folder.space)
        origin.space_digest = space.digest()
        keep_version(stored, space)
        if settings.ray:
            from nas_runner.jobs.cluster.ray_isolation import RayIsolation

            isolation = stack.enter_context(RayIsolation(program, settings, folder))
            isolation.wait_until_ready()
        slots = isolation.slots() or slots_for(settings, gpus, isolation)
        settings, budget = _store(database, stored, settings, origin, space, len(slots))
        settle_starts(
            stored, space.traits.portfolio if settings.sampler in ("tpe", "evolution") else (), request.warm_start
        )
        deadline = clock = end = None
        has_last_step = settings.learns_from_latest_rows and space.kind.is_native
        if settings.timeout:
            # Data that is slow to read also makes the last fold slow to save, so some of that time is kept back.
            for_reading = seconds["data"] - min(_MOST_CLOSING_SECONDS, seconds["data"] / 2)
            end = request.began + settings.timeout + (for_reading if settings.ensemble else 0)
            deadline = end - TIME_SHARE * max(0, end - time.time()) if has_last_step else end
            clock = TimeBudget(deadline, budget)
        plan = Plan(settings, space, folder, slots, deadline, origin.probe_seconds)
        in_force = replace(settings, isolation=mode, workers=len(slots))
        for listener in request.listeners:
            listener.on_begin(stored)
        lost_run = None
        while True:
            run, lease = None, None
            try:
                run = stored.begin_run(in_force, seconds)
                lease = stored.lease(run, settings.lease)
                with lease or nullcontext():
                    writer = StudyWriter(stored, settings, run, request.tools, space.kind, clock)
                    writer.enqueue(request.enqueue)
                    to_open, meter = slots_to_open(settings, slots, gpus), ReadingMeter(gpus)
                    Supervisor(plan, writer, isolation, to_open, meter, request.listeners, interrupts).run(lost_run)
                break
            except (LeaseLost, *STORAGE_ERRORS) as error:
                if not stored.location.is_shared or not is_passing(error):
                    raise
                await_database(stored, lease, error)
                lost_run = run
        if has_last_step and not stored.live_runs():  # of several runners, the last does it
            slots = slots_for(settings, gpus, local) if settings.ray else slots
            learn_from_latest_rows(database.get(stored.name), replace(plan, slots=slots, deadline=end), local)
    _check_outcome(stored, settings, request.enqueue)


def _store(
    database: Database, stored: StoredStudy, settings: Settings, origin: Origin, space: SpaceFile, workers: int
) -> tuple[Settings, Budget]:
    """Settle what follows from the data and the time. If another runner has stored those values first, use them."""
    manifest = Manifest.read(stored.folder.data)
    with stored.turn():
        latest = database.get(stored.name)
        if stored.location.is_shared and latest.origin.data_digest not in (None, origin.data_digest):
            raise DataChanged("another runner has other data")
        if manifest and manifest.folds:
            settings = replace(settings, folds=manifest.folds)
        origin.probe_seconds = latest.origin.probe_seconds or run_probe(_PROBE_SECONDS, None).round_seconds
        spent = sum(sum((row.phase_seconds or {}).values()) for row in stored.rows(TrialRow, ["architecture"]))
        budget = Budget(settings.timeout, spent / workers, workers, settings.folds or 1, origin.probe_seconds)
        epochs = max(budget.epochs(manifest, space.traits.cost), space.traits.fewest_epochs)
        settings = _grown(settings, latest, epochs, budget.growth)
        stored.update(settings, origin)
    if manifest:
        stored.set_result("data", manifest.as_dict())
    return settings, budget


def _grown(settings: Settings, latest: StoredStudy, epochs: int, growth: float) -> Settings:
    """Give a study the epochs that its time now allows, if they are clearly more than it has."""
    earlier = latest.settings
    # A search for a number of trials that was only interrupted must end as it would have.
    is_as_before = (settings.trials and settings.timeout == earlier.timeout) or latest.live_runs()
    if earlier.default_epochs and is_as_before:
        return replace(settings, default_epochs=earlier.default_epochs, growth=earlier.growth)
    if earlier.default_epochs and epochs < _LEAST_GROWTH * earlier.default_epochs:
        epochs = earlier.default_epochs
    elif earlier.default_epochs and not settings.epochs:
        _log.info(f"With more time, trials now get {epochs} epochs (they had {earlier.default_epochs}).")
    return replace(settings, default_epochs=epochs, growth=max(growth, earlier.growth))


def _check_outcome(stored: StoredStudy, settings: Settings, enqueued: list[Params]) -> None:
    if not (enqueued or settings.fix or settings.limits):
        return
    rows = stored.rows(TrialRow)
    used = {name for row in rows for name in row.params or {}}
    for flag, names in (("--enqueue", set[str]().union(*enqueued)), ("--fix", set(settings.fixed_params))):
        if used and (unused := names - used):
            _log.warning(
                f"No trial has a parameter {', '.join(sorted(unused))}, so {flag} could not set it. "
                f"There are: {', '.join(sorted(used))}."
            )

    def excess(row: TrialRow) -> float:
        return max((row.measures or {}).get(name, 0) / most for name, most in settings.limits.items())

    rejected = [row for row in rows if row.ending == Ending.INFEASIBLE and row.measures]
    if rejected and settings.limits and not stored.optuna.values():
        closest = min(rejected, key=excess)
        raise SearchError(
            f"No model fits the limits. Trial {closest.trial} came closest: {closest.reason}. "
            "Resume with more --trials, or start a study with a higher limit or smaller models."
        )
