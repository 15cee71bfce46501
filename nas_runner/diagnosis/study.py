"""Diagnose a study: run every detector, and reconcile what they saw."""

from typing import Any

from nas_runner.diagnosis import across, like_work, memory, tracing, within
from nas_runner.diagnosis.evidence import Evidence
from nas_runner.diagnosis.finding import Cause, Finding, verdict
from nas_runner.diagnosis.merging import merged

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
    return merged([*fixed, *own, *rest])


def diagnose_study(evidence: Evidence, remedies: list[dict[str, Any]]) -> dict[str, Any]:
    """`remedies` are the rows of that table."""
    findings, readings = find_all(evidence), evidence.readings
    measured = readings.trial.nunique()
    enough = measured >= _FEWEST_TRIALS
    notes = (
        []
        if enough or findings
        else [f"Only {measured} trials have been measured; it takes {_FEWEST_TRIALS} to compare."]
    )
    document = verdict(findings, enough_evidence=enough, notes=notes)
    applied = [{"trial": row["trial"], "action": row["action"], "cause": row["finding"]["cause"]} for row in remedies]
    for finding in document["findings"]:
        finding["remedies"] = [r for r in applied if r["cause"] == finding["cause"] and r["trial"] in finding["trials"]]
    missing = [words for column, words in _SENSORS.items() if measured and readings[column].isna().all()]
    return document | {"remedies": applied, "not_measurable": missing}


def _contradicted(finding: Finding, causes: dict[int, Cause]) -> bool:
    named = [causes.get(trial, finding.cause) for trial in finding.trials]
    return sum(cause not in (finding.cause, Cause.UNEXPLAINED) for cause in named) >= len(named) / 2
