"""What follows from rerunning an early trial's steps during a search."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from nas_runner.api.results import Rerun
from nas_runner.diagnosis.detectors.across import REPLAY_ADVICE
from nas_runner.diagnosis.detectors.causes import Change, explain_by_process, unexplained
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Finding, seconds_text
from nas_runner.diagnosis.detectors.like_work import OUTSIDE_ADVICE
from nas_runner.diagnosis.detectors.trend import best_rise

_PROCESS_RATIO = 1.15  # this can be small, since the two processes alternate and so share any noise
HOST_RATIO = 2.0  # against a record from minutes ago
SEEN_BY_RERUN = 1.3  # a rerun seldom misses a slowdown of this size


def is_settled(suspect: Sequence[float], fresh: Sequence[float]) -> bool:
    """Say whether more turns would hardly change the conclusion."""
    least, _, most = _ratio_with_bounds(suspect, fresh)
    return least >= _PROCESS_RATIO or most < _PROCESS_RATIO


def conclude(suspect: Sequence[float], fresh: Sequence[float], against_record: float) -> tuple[str, float]:
    """Give the conclusion and the slowdown. `suspect` and `fresh` are turns that alternated."""
    if not (suspect and fresh):
        return "host" if fresh and against_record >= HOST_RATIO else "neither", against_record
    least, ratio, most = _ratio_with_bounds(suspect, fresh)
    if ratio >= _PROCESS_RATIO and least > 1.05:
        return "process", ratio
    # The fresh process is the yardstick. Slower than the reused one, or than the record, it can hide a slowdown.
    if ratio <= 1 / _PROCESS_RATIO and most < 1:
        return "unclear", ratio
    if against_record >= HOST_RATIO:
        return "host", against_record
    return "unclear" if against_record >= SEEN_BY_RERUN else "neither", ratio


def shows_slowdown(rerun: Rerun) -> bool:
    return rerun["conclusion"] in ("process", "host")


def _ratio_with_bounds(suspect: Sequence[float], fresh: Sequence[float]) -> tuple[float, float, float]:
    """Give the median ratio of neighbouring turns, between the bounds of its 95% interval by the sign test."""
    ratios = sorted(aged / new for aged, new in zip(suspect, fresh, strict=False))
    outside = max(0, round(len(ratios) / 2 - math.sqrt(len(ratios))) - 1)
    return ratios[outside], statistics.median(ratios), ratios[-1 - outside]


def in_words(rerun: Rerun) -> str:
    suspect, fresh = rerun["suspect_seconds"], rerun["fresh_seconds"]
    if suspect and fresh and rerun["conclusion"] != "host":
        times = f"{seconds_text(suspect)} in the reused process, and {seconds_text(fresh)} in a fresh one"
    else:
        now, place = (fresh, "a fresh") if fresh else (suspect or 0.0, "the reused")
        times = f"{seconds_text(now)} in {place} process, against {seconds_text(rerun['recorded_seconds'])} at first"
    return f"After trial {rerun['trial']}, trial {rerun['early_trial']} was run again. An epoch took {times}."


def refuting(evidence: Evidence, trials: Sequence[int]) -> Rerun | None:
    """Give a rerun that did not find the process of one of these trials slower than a fresh one."""
    return next((own for own in evidence.reruns if own["trial"] in trials and own["conclusion"] != "process"), None)


def is_recent(evidence: Evidence, rerun: Rerun) -> bool:
    """Say whether it was made within each worker's last two trials."""
    measured = evidence.measured
    return bool(rerun["trial"] >= measured.index[-1] - 2 * measured.workers.max())


def shown_by_reruns(evidence: Evidence) -> Iterator[Finding]:
    measured = evidence.measured
    for rerun in evidence.reruns:
        if not shows_slowdown(rerun) or rerun["trial"] not in measured.index:
            continue
        slow, ratio = _slowed_trials(evidence, rerun), rerun["slowdown"]
        before = evidence.of_trials(measured.index[measured.index < slow.index[0]])
        change = Change.between(before, evidence.of_trials(slow.index), 1 - 1 / ratio)
        is_process = rerun["conclusion"] == "process"
        explanation = explain_by_process(change) if is_process else unexplained(change, OUTSIDE_ADVICE, REPLAY_ADVICE)
        explanation = replace(explanation, evidence=f"{in_words(rerun)} {explanation.evidence}")
        than = "in a fresh process" if is_process else "at first, in a fresh process too"
        observed = f"Since about trial {slow.index[0]} the same steps take {ratio:.1f} times as long as {than}."
        lost = slow.training_seconds.fillna(0) * (1 - 1 / ratio)
        by_trial: dict[int | None, float] = dict(zip(map(int, lost.index), map(float, lost), strict=True))
        is_latest = rerun == evidence.reruns[-1] and is_recent(evidence, rerun)
        yield Finding(explanation, observed, ratio, by_trial, "step", is_process or is_latest, is_proven=is_process)


def _slowed_trials(evidence: Evidence, rerun: Rerun) -> pd.DataFrame:
    """Give the trials up to a rerun that were probably slow: none before its process began, or was last found sound."""
    measured = evidence.measured.loc[: rerun["trial"]]
    last = measured.iloc[-1]
    on_its_host = own = measured[measured.host == last.host]
    if rerun["conclusion"] == "process":
        own = own[(own.run == last.run) & (own.slot == last.slot)].tail(max(1, int(last.process_age)))
    sound = [other["trial"] for other in evidence.reruns if other["conclusion"] == "neither"]
    own = own[own.index > max([trial for trial in sound if trial in own.index[:-1]], default=-1)]
    rise = best_rise(on_its_host, not_before=own.index[0])
    slowed: pd.DataFrame = own[own.index >= rise.first_trial] if rise else own
    return slowed
