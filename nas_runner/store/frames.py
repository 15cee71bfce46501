"""Give a study's timings as DataFrames."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from optuna.trial import TrialState

from nas_runner.diagnosis.telemetry.gpu import own_gpu
from nas_runner.diagnosis.telemetry.sensors import SensorValues
from nas_runner.jobs.protocol import PHASES
from nas_runner.store.rows import EpochRow, ReadingRow, RunRow, TrialRow
from nas_runner.store.study import StoredStudy

_Columns = dict[str, object]  # one row of a frame
_EPOCH_KEYS = ["trial", "epoch", "seconds"]
_EPOCH_DETAILS = [
    *("training_seconds", "validation_seconds", "steps", "ended_at", "cpu_seconds", "traces", "trace_seconds"),
    *("input_wait_seconds", "fetch_seconds", "first_batch_seconds"),
]
_TRIAL_DETAILS = [
    *("ending", "trainer", "epochs", "parameters", "epoch_seconds", "peak_memory_mb"),
    *("flops", "size_mb", "latency_ms", "host"),
]
_PHASE_COLUMNS = [f"{phase}_seconds" for phase in PHASES]
_GPU_SENSORS = ["utilisation", "memory_mb", "clock_mhz", "celsius", "watts", "other_processes"]
_SENSORS = [name for name in SensorValues.__annotations__ if name not in ("gpus", "places")]
_SENSORS += [f"gpu_{name}" for name in (*_GPU_SENSORS, "slowed")]


def epoch_frame(study: StoredStudy) -> pd.DataFrame:
    """Give a row an epoch: `trial, epoch, seconds`, the metrics, the details, and the last reading taken in it."""
    rows = study.rows(EpochRow)
    keys, details = (pd.DataFrame(map(vars, rows), columns=names) for names in (_EPOCH_KEYS, _EPOCH_DETAILS))
    details["input_wait_share"] = details.input_wait_seconds.astype(float) / keys.seconds.astype(float)
    readings = reading_frame(study).dropna(subset="epoch").drop_duplicates(["trial", "epoch"], keep="last")
    sensors = [name for name in _SENSORS if name not in details and not name.startswith("span_")]
    epochs = pd.MultiIndex.from_frame(keys[["trial", "epoch"]])
    telemetry = readings.set_index(["trial", "epoch"])[sensors].reindex(epochs)
    metrics = pd.DataFrame([row.metrics for row in rows], dtype=float)
    taken = {*keys, *details, *sensors, "slow_host"}
    metrics = metrics.rename(columns=lambda name: f"metric_{name}" if name in taken else name)
    return pd.concat([keys, metrics, details, telemetry.reset_index(drop=True)], axis=1)


def trial_frame(study: StoredStudy) -> pd.DataFrame:
    """Give a row a trial: `trial, seconds`, then the seconds of each phase."""
    rows = [{**_with_phases(row), **(row.measures or {})} for row in study.rows(TrialRow)]
    return pd.DataFrame(rows, columns=["trial", "seconds", *_PHASE_COLUMNS, *_TRIAL_DETAILS])


def reading_frame(study: StoredStudy) -> pd.DataFrame:
    return _readings(study.rows(ReadingRow))


def step_frame(study: StoredStudy) -> pd.DataFrame:
    """Give a row for each run of steps, with their mean time."""
    rows = []
    for epoch in study.rows(EpochRow):
        means = np.frombuffer(epoch.step_seconds or b"", "<f4")
        for place, mean in enumerate(means):
            first, stop = (edge * epoch.steps // len(means) for edge in (place, place + 1))
            rows.append((epoch.trial, epoch.epoch, float(mean), first, stop - first))
    return pd.DataFrame(rows, columns=["trial", "epoch", "seconds", "first_step", "steps"])


FRAMES: dict[str, Callable[[StoredStudy], pd.DataFrame]] = {
    "epoch": epoch_frame,
    "trial": trial_frame,
    "step": step_frame,
    "reading": reading_frame,
}


def evidence_frames(
    runs: Sequence[RunRow], trials: Sequence[TrialRow], epochs: Sequence[EpochRow], readings: Sequence[ReadingRow]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Give the trials, epochs and readings that a diagnosis needs."""
    runs_by_number = {run.run: run for run in runs}

    def with_run(row: TrialRow) -> _Columns:
        run = runs_by_number[row.run or 0]
        host = row.host or "{host} ({cores} cores of {processor})".format(**run.machine)
        columns = _with_phases(row) | {"host": host, "workers": run.workers, "load_seconds": run.seconds["data"]}
        if row.has_cached_front:
            columns["data_seconds"] = None  # it holds the front's one pass, which saves time and is no slowdown
        return columns

    numbers = ["run", "slot", "process_age", "workers", "layers", "parameters", "operations", "steps", "epoch_seconds"]
    numbers += ["load_seconds", "seconds", *_PHASE_COLUMNS]
    rows = [with_run(row) for row in sorted(trials, key=lambda row: row.trial)]
    trial_table = _table(rows, numbers, ["host", "trainer", "model_kind", "params", "pipeline"])
    epoch_table = _table([*map(vars, epochs)], ["epoch", "seconds", *_EPOCH_DETAILS], ["last_traced", "step_seconds"])
    return trial_table.set_index("trial"), epoch_table, _readings(readings, "places")


def duration_frame(study: StoredStudy) -> pd.DataFrame:
    """Give what Optuna itself knows of each complete trial."""
    rows = [
        (trial.number, trial.duration.total_seconds(), trial.params, len(trial.intermediate_values))
        for trial in study.storage.get_all_trials(study.study_id, deepcopy=False, states=[TrialState.COMPLETE])
        if trial.duration
    ]
    return pd.DataFrame(rows, columns=["trial", "seconds", "params", "reports"]).set_index("trial")


def _with_phases(row: TrialRow) -> _Columns:
    phases = row.phase_seconds or {}
    columns = {f"{phase}_seconds": seconds for phase, seconds in phases.items()}
    return vars(row) | columns | {"seconds": sum(phases.values())}


def _readings(rows: Sequence[ReadingRow], *also: str) -> pd.DataFrame:
    flat = [{**vars(row), **row.sensors, **_gpu_columns(row.sensors)} for row in rows]
    return _table(flat, ["at", "epoch", "concurrency", *_SENSORS], ["gpu_slowed_by", *also])


def _gpu_columns(sensors: SensorValues) -> _Columns:
    own = own_gpu(sensors.get("gpus", []))
    values = {f"gpu_{name}": own.get(name) for name in _GPU_SENSORS}
    if "slowed_by" in own:
        values |= {"gpu_slowed": bool(own["slowed_by"]), "gpu_slowed_by": ", ".join(own["slowed_by"])}
    return values


def _table(rows: Sequence[_Columns], numbers: list[str], others: list[str]) -> pd.DataFrame:
    values = np.array([[row.get(name) for name in numbers] for row in rows], dtype=float).reshape(-1, len(numbers))
    frame = pd.DataFrame(values, columns=numbers)
    frame.insert(0, "trial", np.array([row["trial"] for row in rows], dtype=int))
    return frame.assign(**{name: pd.Series([row.get(name) for row in rows], dtype=object) for name in others})
