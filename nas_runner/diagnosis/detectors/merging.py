"""Several detectors may see one slowdown, and one cause may strike often. Either is one finding."""

from dataclasses import replace
from functools import reduce

from nas_runner.diagnosis.detectors.finding import Cause, Finding

_NEAR_TRIALS = 3


def merged(findings: list[Finding]) -> list[Finding]:
    """Join findings of one cause, the costliest first. Past spells stay apart from a lasting one, to show its onset."""
    result = []
    for cause in Cause:
        chains: list[Finding] = []
        for finding in sorted((f for f in findings if f.cause is cause), key=_onset):
            if chains and _touches(chains[-1], finding):
                finding = _joined(chains.pop(), finding)
            chains.append(finding)
        for ongoing in (False, True):
            if alike := [finding for finding in chains if finding.ongoing == ongoing]:
                result.append(reduce(_joined, alike))
    return sorted(result, key=lambda finding: -finding.seconds_lost)


def _onset(finding: Finding) -> tuple[int, int]:
    # In the same trial, a detector that looked inside it knows the onset better.
    return min(finding.trials, default=0), finding.first_index or 2**62


def _touches(earlier: Finding, later: Finding) -> bool:
    return bool(earlier.trials and later.trials) and later.trials[0] <= earlier.trials[-1] + _NEAR_TRIALS


def _joined(earlier: Finding, later: Finding) -> Finding:
    # Both may have counted the same seconds, unless both are passing spells.
    combine = sum if earlier.shape == later.shape == "stall" and earlier.unit == later.unit else max
    lost = {
        trial: combine([earlier.lost.get(trial, 0.0), later.lost.get(trial, 0.0)])
        for trial in earlier.lost | later.lost
    }
    main = max(earlier, later, key=lambda finding: finding.seconds_lost / finding.spells)
    return replace(
        main,
        lost=lost,
        first_index=earlier.first_index,
        unit=earlier.unit,
        ongoing=earlier.ongoing or later.ongoing,
        is_suspicion=earlier.is_suspicion and later.is_suspicion,
        is_large_leak=earlier.is_large_leak or later.is_large_leak,
        is_proven=earlier.is_proven or later.is_proven,
        spells=earlier.spells + later.spells if combine is sum else max(earlier.spells, later.spells),
    )
