"""Hand a stored study to the diagnosis."""

from typing import Any

from nas_runner.diagnosis.durations import diagnose_durations
from nas_runner.diagnosis.evidence import Evidence
from nas_runner.diagnosis.finding import OF_THE_HOST
from nas_runner.diagnosis.study import diagnose_study
from nas_runner.store import frames, tables
from nas_runner.store.study import StoredStudy


def evidence_of(study: StoredStudy) -> Evidence:
    trials = [row for row in study.rows(tables.trials) if row["run"] is not None]
    epochs = study.rows(tables.epochs, leave_out="metrics")
    return Evidence(*frames.evidence_frames(study.rows(tables.runs), trials, epochs, study.rows(tables.readings)))


def health_of(study: StoredStudy) -> dict[str, Any]:
    if study.key is None:
        return diagnose_durations(frames.duration_frame(study))
    return diagnose_study(evidence_of(study), study.rows(tables.remedies))


def slow_host_trials(health: dict[str, Any]) -> list[int]:
    return sorted({trial for f in health["findings"] if f["cause"] in OF_THE_HOST for trial in f["trials"]})
