"""Diagnose a log of times. It shows when things slowed, and seldom why."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nas_runner.api.results import Diagnosis
from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding, seconds_text, verdict
from nas_runner.diagnosis.detectors.merging import merged
from nas_runner.diagnosis.detectors.onsets import Spell, find_spells
from nas_runner.diagnosis.detectors.sensitivity import clear_of
from nas_runner.diagnosis.detectors.tracing import is_slow_start
from nas_runner.diagnosis.detectors.weighing import as_note, matters
from nas_runner.diagnosis.logs.timing_log import TimingLog

_FEWEST_ENTRIES, _MANY_ENTRIES = 4, 100
_LEAST_RATIO = 1.15
_LASTING_ADVICE = (
    "Restart the script. If it is fast again, the process was the cause: give each model a fresh one, as nas-runner "
    "does. If not, look in top for steal time (st) and for other programs."
)
_PASSING_ADVICE = "Watch top and nvidia-smi during a spell: other programs, steal time, swapping or slow input."
_START_ADVICE = (
    "Look for a large shuffle buffer, data that is loaded inside the epoch, XLA, or arrays baked into the graph."
)


def diagnose_log(log: TimingLog) -> Diagnosis:
    given = np.array(log.seconds, dtype=float)
    runs = np.array(log.runs) if log.runs else np.zeros(len(given), dtype=int)
    steady, findings = given.copy(), []
    for first in np.flatnonzero(np.diff(runs, prepend=runs[0] - 1)):
        following = given[first + 1 :][runs[first + 1 :] == runs[first]][:3]
        usual = float(np.nanmedian(following)) if np.isfinite(following).any() else np.inf
        if given[first] > usual:
            steady[first] = np.nan  # a slower first epoch is normal
            if is_slow_start(given[first], usual):
                findings.append(_slow_start(log, int(first), max(usual, log.resolution / 2, 1e-9)))
    count = int(np.isfinite(steady).sum())
    seconds = float(np.nansum(given))
    spells = list(_spells_in(steady, 0, count, log.resolution))
    brief = [_slowdown(log, steady, spell) for spell in spells if not (spell.lasting or _is_long(spell, count))]
    small = [finding for finding in merged(brief) if not matters(finding, seconds)]
    findings = merged([*findings, *([] if small else brief)])
    findings += [_slowdown(log, steady, spell) for spell in spells if spell.lasting or _is_long(spell, count)]
    undecided = None if findings else _why_undecided(log, steady)
    document = verdict(
        [finding.as_dict() for finding in sorted(findings, key=lambda finding: -finding.seconds_lost)],
        enough_evidence=undecided is None,
        notes=[*log.notes, *(as_note(finding, seconds) for finding in small), *filter(None, [undecided])],
    )
    if document["verdict"] == "healthy":
        least = document["smallest_slowdown"] = round(clear_of(pd.Series(steady + log.resolution), _LEAST_RATIO), 2)
        document["notes"].append(f"The smallest lasting slowdown that it could have seen is about {least:.3g} times.")
    document["entries"] = int(np.isfinite(given).sum())
    return document


def _spells_in(times: Array, start: int, entries: int, resolution: float) -> Iterator[Spell]:
    """Find the spells from `start` on. A long one is a new normal, from which the times may rise again."""
    own = np.where(np.arange(len(times)) >= start, times, np.nan)
    for spell in find_spells(own, lambda spell: _counts(spell, entries), resolution):
        if start == 0 or _is_long(spell, entries):
            yield spell
        if _is_long(spell, entries) and spell.length >= _MANY_ENTRIES and not spell.ramp:
            until_its_end = np.where(np.arange(len(times)) < spell.stop, times, np.nan)
            for later in _spells_in(until_its_end, spell.start, entries, resolution):
                yield replace(later, lasting=later.lasting and spell.lasting)


def _is_long(spell: Spell, entries: int) -> bool:
    return spell.length >= max(5, entries / 5) or (spell.lasting and spell.length >= _MANY_ENTRIES)


def _counts(spell: Spell, entries: int) -> bool:
    """Say whether a spell counts. With no second signal, the shorter it is, the larger it must be."""
    if spell.start < 2 and spell.ratio < 2:
        return False
    if not spell.lasting and spell.length >= _MANY_ENTRIES and _is_long(spell, entries):
        return spell.ratio >= 1.3
    if not spell.lasting:
        return spell.ratio >= 1.5 and spell.length >= max(2 if spell.ratio >= 2.5 else 3, min(10, entries // 50))
    if spell.length >= 5 and (spell.length >= entries / 4 or spell.length >= _MANY_ENTRIES):
        return spell.ratio >= _LEAST_RATIO
    return spell.length >= 2 and spell.ratio >= (1.3 if spell.length >= max(3, min(10, entries // 50)) else 1.75)


def _why_undecided(log: TimingLog, steady: Array) -> str | None:
    known = steady[np.isfinite(steady)]
    if log.may_be_lengths:
        return (
            "As running totals they show no slowdown. But they may as well be the times of single epochs, and then "
            "each is slower than the last. To settle it, label them 'cumulative time' or 'duration'."
        )
    if np.isfinite(log.seconds).sum() < _FEWEST_ENTRIES:
        return f"It takes {_FEWEST_ENTRIES} times to tell a change from noise."
    if known.max() < log.resolution:
        return "The times are rounded too coarsely to compare. Log them in milliseconds."
    if len(known) < 20 and known[-1] >= 2 * known[:-1].max() + log.resolution:
        return "Only the last entry is slow, which may be chance. Let it run on."
    return None


def _slow_start(log: TimingLog, index: int, usual: float) -> Finding:
    first = log.seconds[index]
    observed = f"The first {log.unit} took {seconds_text(first)}, against {seconds_text(usual)} for the next ones."
    explanation = Explanation(Cause.SLOW_START, "", _START_ADVICE, {"first_seconds": first, "steady_seconds": usual})
    lost = {log.runs[index] if log.runs else None: first - usual}
    return Finding(explanation, observed, first / usual, lost, "constant", False, index, log.unit)


def _slowdown(log: TimingLog, steady: Array, spell: Spell) -> Finding:
    lost: dict[int | None, float] = {}
    for index in range(spell.start, spell.stop):
        run = log.runs[index] if log.runs else None
        lost[run] = lost.get(run, 0.0) + float(np.nan_to_num(steady[index] - spell.before))
    evidence = "A log alone cannot tell the process from the machine."
    if log.runs and log.runs[spell.start] != log.runs[max(0, spell.start - 2)]:
        evidence += " It began with a new model, which may just be a larger one."
    elif log.runs:
        evidence += " It began while one model trained, so a larger model is not the cause."
    extent = "on" if spell.lasting else f"to {spell.stop}"
    observed = (
        f"From {log.unit} {spell.start + 1} {extent} (line {log.lines[spell.start]}), the time "
        f"{'climbs to' if spell.ramp else 'is'} {seconds_text(spell.during)} instead of {seconds_text(spell.before)}."
    )
    numbers = {"seconds": {"before": spell.before, "during": spell.during}}
    explanation = Explanation(
        Cause.UNEXPLAINED, evidence, _LASTING_ADVICE if spell.lasting else _PASSING_ADVICE, numbers
    )
    return Finding(explanation, observed, spell.ratio, lost, spell.shape, spell.lasting, spell.start, log.unit)
