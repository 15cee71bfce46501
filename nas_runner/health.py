"""Hand a stored study to the diagnosis."""

from typing import Any

from nas_runner.diagnosis.finding import HOST_CAUSES
from nas_runner.store import tables
from nas_runner.store.study import StoredStudy

_MANY_EPOCHS = 10_000
_LATEST_TRIALS = 30


def health_of(study: StoredStudy, *, hurried: bool = False) -> dict[str, Any]:
    """If `hurried`, a large study is searched for stalls inside only its latest trials."""
    from nas_runner.diagnosis.durations import diagnose_durations
    from nas_runner.diagnosis.evidence import Evidence
    from nas_runner.diagnosis.study import diagnose_study
    from nas_runner.store import frames

    if study.key is None:
        return diagnose_durations(frames.duration_frame(study))
    trials = [row for row in study.rows(tables.trials, leave_out=["architecture"]) if row["run"] is not None]
    hurried = hurried and study.count(tables.epochs) > _MANY_EPOCHS and len(trials) > _LATEST_TRIALS
    only = {"trial": [row["trial"] for row in trials[-_LATEST_TRIALS:]]} if hurried else {}
    epochs = study.rows(tables.epochs, ["metrics"], **only)
    evidence = Evidence(*frames.evidence_frames(study.rows(tables.runs), trials, epochs, study.rows(tables.readings)))
    health = diagnose_study(evidence, study.rows(tables.remedies))
    health["notes"] += [
        f"Only the last {_LATEST_TRIALS} trials were searched for stalls; `diagnose` reads all."
    ] * hurried
    return health


def known_health(study: StoredStudy, *, hurried: bool = True) -> dict[str, Any]:
    """What the last search stored as it ended, if nothing has been measured since. That needs no pandas."""
    known = study.result("health")
    return known["diagnosis"] if known and known["stamp"] == _stamp(study) else health_of(study, hurried=hurried)


def store_health(study: StoredStudy) -> dict[str, Any]:
    stamp, health = _stamp(study), health_of(study)
    study.set_result("health", {"stamp": stamp, "diagnosis": health})
    return health


def slow_host_trials(health: dict[str, Any]) -> list[int]:
    return sorted({trial for f in health["findings"] if f["cause"] in HOST_CAUSES for trial in f["trials"]})


def _stamp(study: StoredStudy) -> list[int]:
    return [study.count(table) for table in (tables.trials, tables.epochs, tables.readings, tables.remedies)]
