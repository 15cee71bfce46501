"""Say how small a slowdown a healthy verdict could have seen."""

import pandas as pd

from nas_runner.diagnosis.detectors.across import NOISE, WITHHELD_RATIO
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.like_work import LIKE_WORK_RATIO
from nas_runner.diagnosis.detectors.reruns import SEEN_BY_RERUN, is_recent
from nas_runner.diagnosis.detectors.within import WITHIN_RATIO


def smallest_slowdown(evidence: Evidence) -> tuple[float, str]:
    """Give the smallest lasting slowdown that would have been found, and a sentence on it."""
    measured, epochs = evidence.measured, evidence.epochs[evidence.epochs.epoch > 0]
    if evidence.noun == "trial":
        least = clear_of(measured.stretch, WITHHELD_RATIO)
        parts = [f"{least:.3g} times from other programs or a CPU limit"]
    else:
        least = clear_of(epochs.seconds / epochs.groupby("trial").seconds.transform("median"), WITHIN_RATIO)
        parts = [f"{least:.3g} times within a fit"]
    if measured.process_age.any():
        is_rerun = any(is_recent(evidence, own) and own["conclusion"] != "unclear" for own in evidence.reruns)
        same_models = len(measured[["parameters", "steps"]].drop_duplicates()) <= len(measured) / 3
        in_process = SEEN_BY_RERUN if is_rerun else LIKE_WORK_RATIO if same_models else NOISE
        parts.append(f"{in_process:.2g} times from a reused process")
    parts.append(f"{NOISE:.2g} times from a machine that slows with no other sign")
    sizes = f"{', '.join(parts[:-1])}, or {parts[-1]}"
    return round(least, 2), f"The smallest lasting slowdown that it could have seen is about {sizes}."


def clear_of(times: "pd.Series[float]", least: float) -> float:
    """Give the ratio at which a rise stands clear of this spread, as `onsets` asks."""
    spread = float(times.quantile(0.9) / times.quantile(0.25))
    return spread if spread > least else least
