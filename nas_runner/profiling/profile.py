"""Run one short trial from nothing, and say where its time goes."""

import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from nas_runner.diagnosis import input_wait, tracing
from nas_runner.diagnosis.evidence import Evidence
from nas_runner.errors import UsageError
from nas_runner.jobs.ensure_data import load, needs_loading
from nas_runner.jobs.plan import Plan
from nas_runner.jobs.runner import FixedParamsResponder, own_isolation, require_result, run_alone
from nas_runner.jobs.slots import slots_for
from nas_runner.profiling.waterfall import Waterfall
from nas_runner.protocol import InputPace, Objective
from nas_runner.settings import inputs
from nas_runner.settings.settings import Settings
from nas_runner.spaces.file import SpaceFile
from nas_runner.store import tables
from nas_runner.store.folder import StudyFolder
from nas_runner.store.frames import evidence_frames
from nas_runner.store.study import StoredStudy
from nas_runner.telemetry.gpu import Gpus
from nas_runner.telemetry.machine import describe_machine
from nas_runner.tuning.trial_record import TrialRecord

_SHORT = {
    "epochs": 2,
    "epochs_are_default": False,
    "patience": None,
    "objective": Objective("loss", maximize=False),
    "metrics": (),
    "profiled": True,
}


def profile_space(given: dict[str, Any], began: float) -> dict[str, Any]:
    space, given = inputs.checked_inputs(given)
    settings = Settings.new({"seed": 0} | given)
    inputs.require_data(settings, space, script_has_data=space.source.kind != "space")
    return _profile(settings, space, Path.cwd(), 0, {}, began)


def profile_trial(stored: StoredStudy, number: int, given: dict[str, Any], began: float) -> dict[str, Any]:
    outcome = next((row for row in stored.optuna.outcomes() if row["number"] == number), None)
    if outcome is None or stored.key is None:
        raise UsageError(f"The study '{stored.name}' has no trial {number} that nas-runner ran. See `nas-runner show`.")
    settings, space, origin = inputs.stored_inputs(stored)
    settings = replace(settings, workers=stored.rows(tables.runs)[-1]["settings"]["workers"])
    settings = settings.merged({name: value for name, value in given.items() if name != "space"})
    return _profile(settings, space, Path(origin.directory), number, stored.params(number), began)


def _profile(
    settings: Settings, space: SpaceFile, directory: Path, number: int, params: dict[str, Any], began: float
) -> dict[str, Any]:
    responder = FixedParamsResponder(params, settings.seed)
    with tempfile.TemporaryDirectory() as scratch, Gpus() as gpus:
        (folder := StudyFolder(Path(scratch), "profile")).create()
        waterfall = Waterfall(gpus, began)
        waterfall.mark("import")
        # The template imports TensorFlow alone, so that the space's own imports get stack samples.
        with own_isolation(replace(space.program(directory, folder.log("template")), argument=None)) as isolation:
            isolation.wait_until_ready()
            if needs_loading(settings, space):
                load(settings, space, folder.data, folder, isolation, waterfall)
            waterfall.mark("process start")
            slots = slots_for(replace(settings, trials=None), gpus, isolation)
            job = Plan(settings, space, folder, slots).scratch_job(number, slots[0], folder.path, **_SHORT)
            messages = run_alone("The trial", job, isolation, responder, waterfall.observe)
            waterfall.mark(None)
        require_result("The trial", messages[-1], job)
    record = TrialRecord(responder.trial, {"run": 0})
    for message in messages:
        record.note(message)
    rows, seconds = waterfall.rows(), time.time() - began
    about = {"trial": number, "cores": slots[0].threads, "seconds": seconds, "phases": rows}
    return about | _details(record, messages, rows)


def _details(record: TrialRecord, messages: list[Any], rows: list[dict[str, Any]]) -> dict[str, Any]:
    seconds = {row["phase"]: row["seconds"] for row in rows}
    run = {
        "run": 0,
        "machine": describe_machine(),
        "settings": {"workers": 1},
        "seconds": {"data": seconds["load_data"]},
    }
    evidence = Evidence(*evidence_frames([run], [record.row], record.epochs, []))
    findings = [*input_wait.input_bound(evidence), *tracing.slow_starts(evidence), *tracing.retracing(evidence)]
    if not record.epochs:
        raise UsageError("The trial never called Model.fit, so there are no steps to profile.")
    # An epoch's first step waits for a pipeline to start, and any step may trace.
    means = np.frombuffer(record.epochs[-1]["step_seconds"], "<f4")
    pace = next((asdict(message) for message in messages if isinstance(message, InputPace)), None)
    return {
        **{name: record.row[name] for name in ("params", "parameters", "trainer", "trainer_reason")},
        "steps": sum(epoch["steps"] for epoch in record.epochs),
        "steady_step_seconds": float(np.median(means[1:] if len(means) > 1 else means)),
        "input": pace and pace | {"input_wait_share": max(0.0, 1 - pace["model_seconds"] / pace["together_seconds"])},
        "pipeline": [{"kind": entry["kind"], "advice": entry["text"]} for entry in record.row["pipeline"] or []],
        "findings": [finding.as_dict() for finding in findings],
    }
