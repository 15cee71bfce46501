"""Decide which slowdowns a user would act on. The others are only notes."""

from nas_runner.diagnosis.detectors.finding import Finding, seconds_text

_LEAST_SHARE, _LEAST_SECONDS = 0.05, 3.0
_LARGE_SHARE, _MANY_SECONDS = 0.2, 300.0  # either is enough alone
_LASTING_TRIALS = 3


def matters(finding: Finding, of_seconds: float, least_seconds: float = 0.0) -> bool:
    """Say whether it has lost enough of these seconds, or will go on losing them."""
    lost = finding.seconds_lost
    is_costly = lost >= min(_MANY_SECONDS, _LARGE_SHARE * of_seconds, max(_LEAST_SECONDS, _LEAST_SHARE * of_seconds))
    goes_on = finding.ongoing and finding.shape != "stall" and len(finding.trials) >= _LASTING_TRIALS
    return finding.is_proven or finding.is_large_leak or (lost > least_seconds and (is_costly or goes_on))


def as_note(finding: Finding, of_seconds: float) -> str:
    cost = f" of {seconds_text(finding.seconds_lost)} in {seconds_text(of_seconds)}" if finding.seconds_lost else ""
    return f"A small loss{cost} needs no action ({finding.cause}): {finding.as_dict()['evidence']}"
