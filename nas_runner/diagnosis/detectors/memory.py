"""Memory that a process gains and never gives back."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.causes import FRESH_PROCESSES
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding

_LEAST_MB = 100.0
_LEAST_MB_IN_A_TRIAL = 250.0
_FEWEST_RISES = 3
_MANY_MB, _MANY_MB_A_TRIAL = 500.0, 25.0  # TensorFlow itself keeps about 10 MB of each recurrent model


def growth_across_trials(evidence: Evidence) -> Iterator[Finding]:
    """Find growth between the readings taken before each build, from the second trial on, when libraries are warm."""
    if not evidence.trials.process_age.any():
        return
    cleared = evidence.readings[evidence.readings.epoch.isna()].groupby("trial").memory_mb.last()
    for _, trials in evidence.trials.join(cleared, how="inner").groupby(["run", "slot"]):
        lives = trials.groupby((trials.process_age == 0).cumsum())
        for _, life in lives:
            warm = life[(life.process_age > 0) & life.memory_mb.notna()]
            start = _steady_rise(warm.memory_mb.to_numpy(), _LEAST_MB)
            if start is not None:
                rising = warm.iloc[start:]
                yield _finding(
                    rising.memory_mb,
                    evidence.noun,
                    f"Since {evidence.noun} {rising.index[0]} the process keeps more memory after each model",
                    "Look for module-level lists, caches or figures that hold models or arrays.",
                    FRESH_PROCESSES,
                    list(rising.index),
                    ongoing=life.index[-1] == trials.index[-1],
                )


def growth_within_trials(evidence: Evidence) -> Iterator[Finding]:
    """Find growth from the third epoch on, since caches and shuffle buffers fill in the first two."""
    late = evidence.readings[evidence.readings.epoch >= 2]
    by_trial = late.groupby("trial").memory_mb
    for trial in by_trial.size().index[by_trial.max() - by_trial.min() >= _LEAST_MB_IN_A_TRIAL]:
        own = late[late.trial == trial]
        start = _steady_rise(own.memory_mb.to_numpy(), _LEAST_MB_IN_A_TRIAL)
        if start is not None:
            epoch = int(own.epoch.iloc[start])
            yield _finding(
                own.memory_mb.iloc[start:],
                evidence.noun,
                f"In {evidence.noun} {trial}, memory grows from epoch {epoch + 1} on",
                "Look for a callback or a pipeline that keeps what it makes in each epoch.",
                "--memory-limit ends such a trial before it slows the machine.",
                [trial],
                ongoing=trial == evidence.trials.index[-1],
                epoch=epoch,
            )


def _steady_rise(sizes: Array, least: float) -> int | None:
    """Find the last point before a rise that is made of many small ones, not of one large model."""
    if len(sizes) <= _FEWEST_RISES or sizes[-1] - sizes.min() < least:
        return None
    start = int(np.flatnonzero(sizes <= sizes.min() + 0.1 * (sizes[-1] - sizes.min()))[-1])
    while start and sizes[start] - sizes[start - 1] >= np.median(np.diff(sizes[start:])) / 2 > 0:
        start -= 1
    # TensorFlow keeps a few MB of each model by itself, and that creep is not where a leak began.
    while start < len(sizes) - 2 and sizes[start + 1] - sizes[start] < np.diff(sizes[start:]).mean() / 2:
        start += 1
    rises = np.diff(sizes[start:])
    steady = len(rises) >= _FEWEST_RISES and np.quantile(rises, 0.25, method="lower") >= rises.mean() / 4
    return start if steady and rises.sum() >= least else None


def _finding(
    sizes: "pd.Series[float]",
    noun: str,
    observed: str,
    advice: str,
    search_advice: str,
    trials: list[int],
    *,
    ongoing: bool,
    epoch: int = 0,
) -> Finding:
    first, last = float(sizes.iloc[0]), float(sizes.iloc[-1])
    each = f", {(last - first) / (len(trials) - 1):,.0f} MB a {noun}" if len(trials) > 1 else ""
    numbers = {"memory_mb": {"before": first, "during": last}}
    explanation = Explanation(Cause.MEMORY_GROWTH, "", advice, numbers, search_advice)
    lost: dict[int | None, float] = {int(trial): 0.0 for trial in trials}
    observed = f"{observed}: {first:,.0f} to {last:,.0f} MB{each}."
    is_large = last - first >= min(_MANY_MB, _MANY_MB_A_TRIAL * len(trials))
    return Finding(explanation, observed, 1.0, lost, "ramp", bool(ongoing), epoch, is_large_leak=is_large)
