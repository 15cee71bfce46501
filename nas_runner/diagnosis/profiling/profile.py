"""Run one short trial from nothing, and say where its time goes."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from nas_runner.api.results import Params, Profile, ProfiledInput, ProfiledPhase
from nas_runner.diagnosis.detectors import input_wait, tracing
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.profiling.waterfall import Waterfall
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.diagnosis.telemetry.machine import describe_machine
from nas_runner.errors import UsageError
from nas_runner.jobs import inputs
from nas_runner.jobs.ensure_data import load, needs_loading
from nas_runner.jobs.plan import Plan, job_in
from nas_runner.jobs.protocol import Front, InputPace, Objective, TrialTask
from nas_runner.jobs.runner import PendingJob, own_isolation, run_alone, runner_in
from nas_runner.jobs.slots import slots_for
from nas_runner.jobs.trial_record import TrialRecord
from nas_runner.options.calls import Overrides
from nas_runner.options.settings.origin import Origin
from nas_runner.options.settings.settings import Settings
from nas_runner.store.folder import StudyFolder
from nas_runner.store.frames import evidence_frames
from nas_runner.store.rows import RunRow, TrialRow
from nas_runner.store.study import StoredStudy
from nas_runner.tuning.spaces.file import SpaceFile


def profile_space(overrides: Overrides, began: float) -> Profile:
    settings, space = inputs.without_a_study(overrides)
    return _profile(settings, space, Origin("", str(Path.cwd())), 0, {}, began)


def profile_trial(stored: StoredStudy, number: int, overrides: Overrides, began: float) -> Profile:
    inputs.require_own_trial(stored, number)
    settings, space, origin = inputs.stored_inputs(stored)
    settings = replace(settings, workers=stored.rows(RunRow)[-1].workers)
    settings = settings.merged({name: value for name, value in overrides.items() if name != "space"})
    settings = replace(settings, backend=str(overrides.get("backend", settings.backend)))  # since nothing is stored
    return _profile(settings, space, origin, number, stored.params(number), began)


def _profile(
    settings: Settings, space: SpaceFile, origin: Origin, number: int, params: Params, began: float
) -> Profile:
    with tempfile.TemporaryDirectory() as scratch, Gpus() as gpus:
        folder = StudyFolder(Path(scratch), "profile")
        folder.create()
        waterfall = Waterfall(gpus, began)
        waterfall.mark("import")
        # The template imports Keras alone, so that the space's own imports get stack samples.
        program = replace(
            space.program(settings.backend, Path(origin.directory), folder.log("template")), argument=None
        )
        with own_isolation(program) as isolation:
            isolation.wait_until_ready()
            if needs_loading(settings, space):
                load(settings, space, origin, folder.data, folder, runner_in(isolation), waterfall)
            waterfall.mark("process start")
            slots = slots_for(replace(settings, trials=None), gpus, isolation)
            task = _shortened(Plan(settings, space, folder, slots).rerun(number))
            trial = PendingJob("The trial", job_in(folder.path, task, slots[0]), params, settings.seed)
            run_alone(trial, isolation, waterfall.observe)
            waterfall.mark(None)
        trial.require_result()
    return _report(trial, number, waterfall.rows(), time.time() - began)


def _shortened(task: TrialTask) -> TrialTask:
    task = replace(task, epochs=2, epochs_are_default=False, patience=None, profiled=True)
    return replace(task, objective=Objective("loss", maximize=False), metrics=())


def _report(trial: PendingJob, number: int, phases: list[ProfiledPhase], seconds: float) -> Profile:
    record = TrialRecord(trial.trial, TrialRow(0, run=0))
    for message in trial.messages:
        record.note(message)
    if not record.epochs:
        raise UsageError("The trial never called Model.fit, so there are no steps to profile.")
    loading = next(phase["seconds"] for phase in phases if phase["phase"] == "load_data")
    run = RunRow(0, 0.0, {"workers": 1}, describe_machine(), {}, {"data": loading})
    evidence = Evidence(*evidence_frames([run], [record.row], record.epochs, []))
    findings = [*input_wait.input_bound(evidence), *tracing.slow_starts(evidence), *tracing.retracing(evidence)]
    # An epoch's first step waits for a pipeline to start, and any step may trace.
    means = np.frombuffer(record.epochs[-1].step_seconds or b"", "<f4")
    fronts = [message for message in trial.messages if isinstance(message, Front)]
    return {
        "trial": number,
        "cores": trial.job.slot.threads,
        "seconds": seconds,
        "phases": phases,
        "params": record.row.params or {},
        "parameters": record.row.parameters,
        "trainer": record.row.trainer,
        "trainer_reason": record.row.trainer_reason,
        "frozen_front": {"cached": not fronts[-1].declined, "reason": fronts[-1].declined} if fronts else None,
        "steps": sum(epoch.steps for epoch in record.epochs),
        "steady_step_seconds": float(np.median(means[1:] if len(means) > 1 else means)),
        "input": next((_input(message) for message in trial.messages if isinstance(message, InputPace)), None),
        "pipeline": [{"kind": entry["kind"], "advice": entry["text"]} for entry in record.row.pipeline or []],
        "findings": [finding.as_dict() for finding in findings],
    }


def _input(pace: InputPace) -> ProfiledInput:
    return {
        "pipeline_seconds": pace.pipeline_seconds,
        "model_seconds": pace.model_seconds,
        "together_seconds": pace.together_seconds,
        "input_wait_share": max(0.0, 1 - pace.model_seconds / pace.together_seconds),
    }
