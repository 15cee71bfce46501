"""Say what became of each warning that was given while training ran."""

from collections.abc import Sequence

from nas_runner.api.results import FindingReport, LiveWarning
from nas_runner.diagnosis.detectors import reruns
from nas_runner.diagnosis.detectors.evidence import Evidence


def follow_up(
    warned: FindingReport, findings: Sequence[FindingReport], small: Sequence[FindingReport], evidence: Evidence
) -> LiveWarning:
    """Set a warning against the final `findings`, and the slowdowns that are too `small` to be among them."""
    status, reason = _outcome(warned, findings, small, evidence)
    return {"cause": warned["cause"], "summary": warned["summary"], "status": status, "reason": reason}


def _outcome(
    warned: FindingReport, findings: Sequence[FindingReport], small: Sequence[FindingReport], evidence: Evidence
) -> tuple[str, str]:
    noun, trials = evidence.noun, set(warned["trials"])
    at_that_time = [finding for finding in (*findings, *small) if trials & set(finding["trials"])]
    same = next((finding for finding in at_that_time if finding["cause"] == warned["cause"]), None)
    if same is None:
        if rerun := reruns.refuting(evidence, warned["trials"]):
            return "withdrawn", reruns.in_words(rerun)
        if at_that_time:
            return "withdrawn", f"With all that was measured since, the cause is {at_that_time[0]['cause']}."
        return "withdrawn", "Set against all that was measured since, those times are within the usual spread."
    if same in small:
        return "over", f"It was last seen in {noun} {same['trials'][-1]}, and lost too little to act on."
    if same["ongoing"] or same["shape"] == "constant":
        return "confirmed", "The slowdown has lasted, and is among the findings."
    return "over", f"It was last seen in {noun} {same['trials'][-1]}, and is among the findings."
