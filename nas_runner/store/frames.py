"""A study's timings as DataFrames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from optuna.trial import TrialState

from nas_runner.protocol import PHASES
from nas_runner.store import tables
from nas_runner.store.study import Row, StoredStudy
from nas_runner.telemetry.gpu import own_gpu

_EPOCH_KEYS = ["trial", "epoch", "seconds"]
_EPOCH_DETAILS = [
    "training_seconds",
    "validation_seconds",
    "steps",
    "ended_at",
    "cpu_seconds",
    "traces",
    "trace_seconds",
]
_EPOCH_DETAILS += ["input_wait_seconds", "fetch_seconds", "first_batch_seconds"]
_TRIAL_DETAILS = ["ending", "trainer", "epochs", "parameters", "epoch_seconds", "peak_memory_mb"]
_TRIAL_DETAILS += ["flops", "size_mb", "latency_ms", "host"]
_PHASE_COLUMNS = [f"{phase}_seconds" for phase in PHASES]
_GPU_SENSORS = ["utilisation", "memory_mb", "clock_mhz", "celsius", "watts", "other_processes"]
_SENSORS = [
    *(
        "interval_seconds",
        "canary_seconds",
        "probe_seconds",
        "span_seconds",
        "span_process_seconds",
        "span_thread_seconds",
    ),
    *("memory_mb", "cpu_seconds", "threads", "open_files", "collector_seconds", "minor_faults", "major_faults"),
    *("run_queue_seconds", "traces", "stops", "steal_share", "quota_cores", "throttled_share", "cpu_pressure"),
    *("memory_pressure", "io_pressure", "others_cores", "available_mb", "swap_mb", "swap_ins_per_second", "clock_mhz"),
    *(f"gpu_{name}" for name in (*_GPU_SENSORS, "slowed")),
]


def epoch_frame(study: StoredStudy) -> pd.DataFrame:
    """A row an epoch: `trial, epoch, seconds`, the metrics, the details, and the last reading taken in it."""
    rows = study.rows(tables.epochs)
    keys, details = (pd.DataFrame(rows, columns=names) for names in (_EPOCH_KEYS, _EPOCH_DETAILS))
    details["input_wait_share"] = details.input_wait_seconds.astype(float) / keys.seconds.astype(float)
    readings = (
        _readings(study.rows(tables.readings)).dropna(subset="epoch").drop_duplicates(["trial", "epoch"], keep="last")
    )
    sensors = [name for name in _SENSORS if name not in details and not name.startswith("span_")]
    telemetry = readings.set_index(["trial", "epoch"])[sensors].reindex(
        pd.MultiIndex.from_frame(keys[["trial", "epoch"]])
    )
    metrics = pd.DataFrame([row["metrics"] for row in rows], dtype=float)
    taken = {*keys, *details, *sensors, "slow_host"}
    metrics = metrics.rename(columns=lambda name: f"metric_{name}" if name in taken else name)
    return pd.concat([keys, metrics, details, telemetry.reset_index(drop=True)], axis=1)


def trial_frame(study: StoredStudy) -> pd.DataFrame:
    """A row a trial: `trial, seconds`, then the seconds of each phase."""
    rows = [_with_phases(row) | (row["measures"] or {}) for row in study.rows(tables.trials)]
    return pd.DataFrame(rows, columns=["trial", "seconds", *_PHASE_COLUMNS, *_TRIAL_DETAILS])


def reading_frame(study: StoredStudy) -> pd.DataFrame:
    return _readings(study.rows(tables.readings))


def step_frame(study: StoredStudy) -> pd.DataFrame:
    """A row a run of steps, with their mean time."""
    rows = []
    for epoch in study.rows(tables.epochs):
        means = np.frombuffer(epoch["step_seconds"] or b"", "<f4")
        for place, mean in enumerate(means):
            first, stop = (edge * epoch["steps"] // len(means) for edge in (place, place + 1))
            rows.append((epoch["trial"], epoch["epoch"], float(mean), first, stop - first))
    return pd.DataFrame(rows, columns=["trial", "epoch", "seconds", "first_step", "steps"])


def evidence_frames(
    runs: Sequence[Row], trials: Sequence[Row], epochs: Sequence[Row], readings: Sequence[Row]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The trials, epochs and readings that a diagnosis needs, from the rows of those tables."""
    places = {
        row["run"]: {
            "host": _host(row["machine"]),
            "workers": row["settings"]["workers"],
            "load_seconds": row["seconds"]["data"],
        }
        for row in runs
    }
    numbers = ["run", "slot", "process_age", "workers", "layers", "parameters", "operations", "steps", "epoch_seconds"]
    numbers += ["load_seconds", "seconds", *_PHASE_COLUMNS]
    rows = [
        _with_phases(row) | places[row["run"]] | ({"host": row["host"]} if row.get("host") else {}) for row in trials
    ]
    rows.sort(key=lambda row: row["trial"])
    trial_table = _table(rows, numbers, ["host", "trainer", "model_kind", "params", "pipeline"])
    epoch_table = _table(epochs, ["epoch", "seconds", *_EPOCH_DETAILS], ["last_traced", "step_seconds"])
    return trial_table.set_index("trial"), epoch_table, _readings(readings)


def duration_frame(study: StoredStudy) -> pd.DataFrame:
    """What Optuna itself knows of each complete trial."""
    rows = [
        (trial.number, trial.duration.total_seconds(), trial.params, len(trial.intermediate_values))
        for trial in study.storage.get_all_trials(study.study_id, deepcopy=False, states=[TrialState.COMPLETE])
        if trial.duration
    ]
    return pd.DataFrame(rows, columns=["trial", "seconds", "params", "reports"]).set_index("trial")


def _host(machine: Row) -> str:
    return f"{machine['host']} ({machine['cores']} cores of {machine['processor']})"


def _with_phases(row: Row) -> Row:
    phases = row["phase_seconds"] or {}
    return row | {f"{phase}_seconds": seconds for phase, seconds in phases.items()} | {"seconds": sum(phases.values())}


def _readings(rows: Sequence[Row]) -> pd.DataFrame:
    flat = [row | row["sensors"] | _gpu_columns(own_gpu(row["sensors"].get("gpus", []))) for row in rows]
    return _table(flat, ["at", "epoch", "concurrency", *_SENSORS], ["gpu_slowed_by"])


def _gpu_columns(own: Row) -> Row:
    values = {f"gpu_{name}": own.get(name) for name in _GPU_SENSORS}
    if "slowed_by" in own:
        values |= {"gpu_slowed": bool(own["slowed_by"]), "gpu_slowed_by": ", ".join(own["slowed_by"])}
    return values


def _table(rows: Sequence[Row], numbers: list[str], others: list[str]) -> pd.DataFrame:
    values = np.array([[row.get(name) for name in numbers] for row in rows], dtype=float).reshape(
        len(rows), len(numbers)
    )
    frame = pd.DataFrame(values, columns=numbers)
    frame.insert(0, "trial", np.array([row["trial"] for row in rows], dtype=int))
    return frame.assign(**{name: pd.Series([row.get(name) for row in rows], dtype=object) for name in others})
