"""A study's timings as DataFrames."""

import pandas as pd

from nas_runner.protocol import PHASES
from nas_runner.store import tables
from nas_runner.store.study import StoredStudy

_EPOCH_KEYS = ["trial", "epoch", "seconds"]
_EPOCH_DETAILS = ["training_seconds", "validation_seconds", "steps", "ended_at"]


def epoch_frame(study: StoredStudy) -> pd.DataFrame:
    """A row an epoch: `trial, epoch, seconds`, then the metrics, then the details."""
    rows = study.rows(tables.epochs)
    keys, details = (pd.DataFrame(rows, columns=names) for names in (_EPOCH_KEYS, _EPOCH_DETAILS))
    metrics = pd.DataFrame([row["metrics"] for row in rows], dtype=float)
    taken = {*keys, *details}
    metrics = metrics.rename(columns=lambda name: f"metric_{name}" if name in taken else name)
    return pd.concat([keys, metrics, details], axis=1)


def trial_frame(study: StoredStudy) -> pd.DataFrame:
    """A row a trial: `trial, seconds`, then the seconds of each phase."""
    details = ["ending", "trainer", "epochs", "parameters", "epoch_seconds", "peak_memory_mb"]
    rows = [
        row | {f"{phase}_seconds": seconds for phase, seconds in phases.items()} | {"seconds": sum(phases.values())}
        for row in study.rows(tables.trials)
        for phases in [row["phase_seconds"] or {}]
    ]
    return pd.DataFrame(rows, columns=["trial", "seconds", *(f"{phase}_seconds" for phase in PHASES), *details])
