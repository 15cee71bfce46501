"""Hand a stored study to the diagnosis."""

from nas_runner.api.results import Diagnosis, FindingReport, Rerun
from nas_runner.diagnosis.detectors.finding import HOST_CAUSES
from nas_runner.store.rows import EpochRow, ReadingRow, RemedyRow, ResultRow, RunRow, TrialRow
from nas_runner.store.study import StoredStudy

_MANY_EPOCHS = 10_000
_LATEST_TRIALS = 30
_LIVE = "live "  # and a run's number, since several runners may write at once


def health_of(study: StoredStudy, *, hurried: bool = False) -> Diagnosis:
    """Diagnose a study. If `hurried`, a large one is searched for stalls inside only its latest trials."""
    from nas_runner.diagnosis.detectors.durations import diagnose_durations
    from nas_runner.diagnosis.detectors.evidence import Evidence
    from nas_runner.diagnosis.detectors.study import diagnose_study
    from nas_runner.store import frames

    if study.key is None:
        return diagnose_durations(frames.duration_frame(study))
    trials = [row for row in study.rows(TrialRow, leave_out=["architecture"]) if row.run is not None]
    hurried = hurried and study.count(EpochRow) > _MANY_EPOCHS and len(trials) > _LATEST_TRIALS
    only = {"trial": [row.trial for row in trials[-_LATEST_TRIALS:]]} if hurried else {}
    epochs = study.rows(EpochRow, ["metrics"], **only)
    live = [row.document for row in study.rows(ResultRow) if row.name.startswith(_LIVE)]
    tables = frames.evidence_frames(study.rows(RunRow), trials, epochs, study.rows(ReadingRow))
    health = diagnose_study(
        Evidence(*tables, sorted((rerun for run in live for rerun in run["reruns"]), key=lambda own: own["trial"])),
        [(row.trial, row.action, row.finding) for row in study.rows(RemedyRow)],
        [finding for run in live for finding in run["warned"]],
    )
    if hurried:
        health["notes"].append(f"Only the last {_LATEST_TRIALS} trials were searched for stalls; `diagnose` reads all.")
    return health


def known_health(study: StoredStudy, *, hurried: bool = True) -> Diagnosis:
    """Give what the last search stored as it ended, if nothing has been measured since. That needs no pandas."""
    known = study.result("health")
    if known is None or known["stamp"] != _stamp(study) or "warnings" not in known["diagnosis"]:  # as in format 1
        return health_of(study, hurried=hurried)
    health: Diagnosis = known["diagnosis"]
    return health


def store_health(study: StoredStudy) -> Diagnosis:
    stamp, health = _stamp(study), health_of(study)
    study.set_result("health", {"stamp": stamp, "diagnosis": health})
    return health


def store_live_record(study: StoredStudy, run: int, warned: list[FindingReport], reruns: list[Rerun]) -> None:
    study.set_result(f"{_LIVE}{run}", {"warned": warned, "reruns": reruns})


def slow_host_trials(health: Diagnosis) -> list[int]:
    of_the_host = [finding for finding in health["findings"] if finding["cause"] in HOST_CAUSES]
    return sorted({trial for finding in of_the_host for trial in finding["trials"]})


def _stamp(study: StoredStudy) -> list[int]:
    return [study.count(kind) for kind in (TrialRow, EpochRow, ReadingRow, RemedyRow)]
