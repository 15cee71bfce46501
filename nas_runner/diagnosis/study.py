"""Diagnose a study: run every detector, and reconcile what they saw."""

from collections.abc import Sequence

from nas_runner.diagnosis import across, input_wait, like_work, memory, tracing, within
from nas_runner.diagnosis.evidence import Evidence
from nas_runner.diagnosis.finding import Cause, Finding, verdict
from nas_runner.diagnosis.merging import merged
from nas_runner.documents import Diagnosis, FindingReport, Remedy

_FEWEST_TRIALS = 4
_SENSORS = {
    "run_queue_seconds": "run-queue wait",
    "major_faults": "page faults",
    "steal_share": "steal time",
    "throttled_share": "cgroup throttling",
    "memory_pressure": "pressure stalls",
    "others_cores": "others' CPU use",
    "swap_mb": "swap",
    "clock_mhz": "clock speed",
    "gpu_clock_mhz": "GPU",
}


def find_all(evidence: Evidence) -> list[Finding]:
    if evidence.readings.empty:
        return []
    fixed = [*across.slow_machine(evidence), *across.slow_gpu_clock(evidence), *across.slow_process(evidence)]
    fixed += tracing.retracing(evidence)
    # A trial's own times are weaker evidence, so they may not name another cause where fixed work has named one.
    causes = {trial: finding.cause for finding in fixed for trial in finding.trials}
    own = [*like_work.slow_work(evidence), *within.slow_spells(evidence)]
    own = [finding for finding in own if not _contradicted(finding, causes)]
    rest = [
        *memory.growth_across_trials(evidence),
        *memory.growth_within_trials(evidence),
        *tracing.slow_starts(evidence),
    ]
    starved = list(input_wait.input_bound(evidence))
    uneven = {trial for finding in starved for trial in finding.trials}  # their steps follow the pipeline's pace
    own = [f for f in own if f.cause not in (Cause.UNEXPLAINED, Cause.INPUT_BOUND) or not uneven >= set(f.trials)]
    return merged([*fixed, *own, *rest, *starved])


def diagnose_study(evidence: Evidence, remedies: Sequence[tuple[int, str, FindingReport]]) -> Diagnosis:
    """Diagnose a study. Each of `remedies` is a trial, what the search did after it, and what it had found then."""
    found, readings = [finding.as_dict() for finding in find_all(evidence)], evidence.readings
    measured, notes = readings.trial.nunique(), []
    if measured < _FEWEST_TRIALS and not found:
        notes.append(f"Only {measured} trials have been measured; it takes {_FEWEST_TRIALS} to compare.")
    applied = []
    for trial, action, seen in remedies:
        applied.append(Remedy(trial=trial, action=action, cause=seen["cause"]))
        if not any(_answers(applied[-1], finding) for finding in found):
            found.append({**seen, "ongoing": False})  # as the search saw it at the time
    for finding in found:
        finding["remedies"] = [remedy for remedy in applied if _answers(remedy, finding)]
        if any(r["action"] == "replaced-worker" and r["trial"] == finding["trials"][-1] for r in finding["remedies"]):
            finding["ongoing"] = False
    missing = [words for column, words in _SENSORS.items() if measured and readings[column].isna().all()]
    document = verdict(found, enough_evidence=measured >= _FEWEST_TRIALS, notes=notes)
    return {**document, "remedies": applied, "not_measurable": missing}


def _answers(remedy: Remedy, finding: FindingReport) -> bool:
    return remedy["cause"] == finding["cause"] and finding["trials"][0] <= remedy["trial"] <= finding["trials"][-1]


def _contradicted(finding: Finding, causes: dict[int, Cause]) -> bool:
    if finding.cause is Cause.PROCESS and finding.slowdown >= across.NOISE:
        return False  # corrected for the machine, and too large to be an error of that correction
    named = [causes.get(trial, finding.cause) for trial in finding.trials]
    return sum(cause not in (finding.cause, Cause.UNEXPLAINED) for cause in named) >= len(named) / 2
