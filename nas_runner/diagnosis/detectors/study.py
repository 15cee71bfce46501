"""Diagnose a study: run every detector, and reconcile what they saw."""

from collections.abc import Sequence

from nas_runner.api.results import Diagnosis, FindingReport, Remedy
from nas_runner.diagnosis.detectors import across, input_wait, like_work, memory, reruns, tracing, within
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Cause, Finding, verdict
from nas_runner.diagnosis.detectors.follow_up import follow_up
from nas_runner.diagnosis.detectors.merging import merged
from nas_runner.diagnosis.detectors.sensitivity import smallest_slowdown
from nas_runner.diagnosis.detectors.weighing import as_note, matters

_FEWEST_TRIALS, _FEWEST_STEPS = 4, 100
_LEAST_SECONDS_OF_A_FIT = 2.5  # since early in a fit, any hiccup is a large share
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
    rerun = list(reruns.shown_by_reruns(evidence))
    fixed += [*tracing.retracing(evidence), *(finding for finding in rerun if finding.is_proven)]
    # A trial's own times are weaker evidence, so they must not contradict a cause that the canary has shown.
    causes = {trial: finding.cause for finding in fixed for trial in finding.trials}
    own = [*like_work.slow_work(evidence), *within.slow_spells(evidence), *(f for f in rerun if not f.is_proven)]
    own = [finding for finding in own if not (finding.is_suspicion and reruns.refuting(evidence, finding.trials))]
    own = [finding for finding in own if not _contradicted(finding, causes)]
    rest = [
        *memory.growth_across_trials(evidence),
        *memory.growth_within_trials(evidence),
        *tracing.slow_starts(evidence),
    ]
    starved = list(input_wait.input_bound(evidence))
    uneven = {trial for finding in starved for trial in finding.trials}  # their steps follow the pipeline's pace
    own = [f for f in own if f.cause not in (Cause.UNEXPLAINED, Cause.INPUT_BOUND) or not uneven >= set(f.trials)]
    asked = set(evidence.trials.index if evidence.asked_about is None else evidence.asked_about)
    return merged([finding for finding in (*fixed, *own, *rest, *starved) if asked.intersection(finding.trials)])


def diagnose_study(
    evidence: Evidence, remedies: Sequence[tuple[int, str, FindingReport]], warned: Sequence[FindingReport] = ()
) -> Diagnosis:
    """Diagnose a study. Each of `remedies` is a trial, what the search did after it, and what it had found then."""
    slowdowns, readings = find_all(evidence), evidence.readings
    least = 0.0
    if evidence.noun == "fit":
        slowdowns, least = [finding.outside_a_search() for finding in slowdowns], _LEAST_SECONDS_OF_A_FIT
    small = [finding for finding in slowdowns if not matters(finding, evidence.seconds, least)]
    found = [finding.as_dict() for finding in slowdowns if finding not in small]
    applied = []
    for trial, action, seen in remedies:
        applied.append(Remedy(trial=trial, action=action, cause=seen["cause"]))
        if not any(_answers(applied[-1], finding) for finding in found):
            # As the search saw it at the time. Format 1 kept no summary.
            found.append({**seen, "summary": seen.get("summary", seen["evidence"]), "ongoing": False})
            small = [finding for finding in small if not _answers(applied[-1], finding.as_dict())]
    for finding in found:
        finding["remedies"] = [remedy for remedy in applied if _answers(remedy, finding)]
        if any(r["action"] == "replaced-worker" and r["trial"] == finding["trials"][-1] for r in finding["remedies"]):
            finding["ongoing"] = False
    undecided = _why_undecided(evidence)
    document = verdict(found, enough_evidence=not undecided, notes=[as_note(each, evidence.seconds) for each in small])
    if document["verdict"] == "healthy":
        document["smallest_slowdown"], sentence = smallest_slowdown(evidence)
        document["notes"].append(sentence)
    elif undecided and not found:
        document["notes"].append(undecided)
    return document | {
        "remedies": applied,
        "not_measurable": [words for name, words in _SENSORS.items() if len(readings) and readings[name].isna().all()],
        "warnings": [follow_up(each, found, [finding.as_dict() for finding in small], evidence) for each in warned],
        "reruns": list(evidence.reruns),
    }


def _why_undecided(evidence: Evidence) -> str | None:
    measured = evidence.readings.trial.nunique()
    if measured >= _FEWEST_TRIALS:
        return None
    if evidence.noun == "trial":
        return f"It takes {_FEWEST_TRIALS} measured trials to compare, and this study has {measured}."
    if evidence.epochs.steps.sum() < _FEWEST_STEPS and len(evidence.epochs) < _FEWEST_TRIALS:
        return f"It takes {_FEWEST_TRIALS} epochs or {_FEWEST_STEPS} steps to tell a change from noise."
    return None


def _answers(remedy: Remedy, finding: FindingReport) -> bool:
    return remedy["cause"] == finding["cause"] and finding["trials"][0] <= remedy["trial"] <= finding["trials"][-1]


def _contradicted(finding: Finding, causes: dict[int, Cause]) -> bool:
    if finding.cause is Cause.PROCESS and finding.slowdown >= across.NOISE:
        return False  # corrected for the machine, and too large to be an error of that correction
    named = [causes.get(trial, finding.cause) for trial in finding.trials]
    return sum(cause not in (finding.cause, Cause.UNEXPLAINED) for cause in named) >= len(named) / 2
