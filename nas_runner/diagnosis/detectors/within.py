"""Slowdowns inside one trial, where the model is its own fixed work."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.across import BRIEF_NOISE, NOISE, OUTLASTS_NOISE_SECONDS, SUSTAINED_SECONDS
from nas_runner.diagnosis.detectors.activities import explain_by_activity
from nas_runner.diagnosis.detectors.causes import (
    Change,
    explain_by_gpu,
    explain_by_host,
    explain_by_process,
    unexplained,
)
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding, seconds_text
from nas_runner.diagnosis.detectors.input_wait import cure_for
from nas_runner.diagnosis.detectors.onsets import Spell, at_least, find_spells

WITHIN_RATIO = 1.25
_UNEXPLAINED_RATIO = 1.4
_LEAST_SECONDS_LOST = 0.5
_ADVICE = (
    "Look at what the steps wait for: a network drive, a generator or augmentation, a callback that logs or saves. "
    "If the model changes as it trains, as when layers are unfrozen, this is to be expected."
)


@dataclass(frozen=True)
class _Series:
    """A point is an epoch, or a bucket of steps."""

    unit: str
    seconds: Array  # of one epoch or step
    counts: Array  # the epochs or steps in each point
    ended_at: Array
    rows: Array  # of the epochs table
    first: int  # the epoch or step that the first point begins with


def slow_spells(evidence: Evidence) -> Iterator[Finding]:
    epochs = evidence.epochs
    for trial, rows in epochs.groupby("trial").indices.items():
        own = epochs.iloc[rows]
        seen: set[int] = set()
        for series in (_by_epoch(own), _by_step(own)):
            if not _may_have_spell(series):
                continue
            for spell in find_spells(series.seconds, at_least(WITHIN_RATIO)):
                covered = set(series.rows[spell.start : spell.stop].tolist())
                finding = None if covered & seen else _judge(evidence, int(str(trial)), own, series, spell)
                if finding:
                    seen |= covered if series.unit == "epoch" else set()
                    yield finding


def _by_epoch(epochs: pd.DataFrame) -> _Series:
    seconds = epochs.seconds.to_numpy(float).copy()
    seconds[0] = np.nan  # the first epoch warms up
    rows = np.arange(len(epochs))
    return _Series(
        "epoch", seconds, np.ones(len(rows)), epochs.ended_at.to_numpy(float), rows, int(epochs.epoch.iloc[0])
    )


def _by_step(epochs: pd.DataFrame) -> _Series:
    means = [np.frombuffer(packed or b"", "<f4") for packed in epochs.step_seconds]
    lengths = np.array([len(part) for part in means])
    rows, seconds = np.repeat(np.arange(len(epochs)), lengths), np.concatenate(means).astype(float)
    steps, buckets = epochs.steps.to_numpy(int)[rows], lengths[rows]
    place = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    counts = (place + 1) * steps // buckets - place * steps // buckets
    spent = np.cumsum(seconds * counts)
    into_epoch = spent - np.concatenate([[0], spent])[np.arange(len(rows)) - place]
    began_at = (epochs.ended_at.to_numpy(float) - epochs.seconds.to_numpy(float))[rows]
    seconds[:1] = np.nan  # the first step traces or warms up
    return _Series("step", seconds, counts, began_at + into_epoch, rows, 0)


def _may_have_spell(series: _Series) -> bool:
    """Most trials lose too little time for a closer look."""
    known = np.isfinite(series.seconds)
    if known.sum() < 3:
        return False
    seconds = series.seconds[known]
    above = np.where(seconds > WITHIN_RATIO * seconds.min(), seconds - seconds.min(), 0)
    return bool((above * series.counts[known]).sum() >= _LEAST_SECONDS_LOST)


def _judge(evidence: Evidence, trial: int, epochs: pd.DataFrame, series: _Series, spell: Spell) -> Finding | None:
    points = slice(spell.start, spell.stop)
    seconds = float(np.nansum(series.seconds[points] * series.counts[points]))
    lost = seconds - spell.before * float(series.counts[points].sum())
    if lost < _LEAST_SECONDS_LOST:
        return None
    ended = series.ended_at[spell.stop - 1]
    began = series.ended_at[spell.start] - series.seconds[spell.start] * series.counts[spell.start]
    own = evidence.readings[evidence.readings.trial == trial]
    during = own[(own["at"] > began) & (own["at"] - own.interval_seconds < ended)]
    earlier_trials = evidence.readings[evidence.readings.trial < trial].tail(6)
    before = own[own["at"] <= began]
    if before.interval_seconds.sum() < 1:
        before = pd.concat([earlier_trials, before])
    if during.empty or before.empty:
        return None
    if during.gpu_utilisation.notna().any() and during.concurrency.median() > before.concurrency.median():
        return None  # the search has put more of its own trials on the card
    slow = epochs.iloc[np.unique(series.rows[points])]
    if slow.trace_seconds.iloc[int(slow.index[0] == epochs.index[0]) :].sum() > lost / 3:
        return None  # `retracing` has it
    change = Change.between(before, during, min(1.0, lost / float(during.interval_seconds.sum())))
    explanation = _explain(change, spell, seconds, _idle_seconds(epochs, slow) >= lost / 2)
    if explanation is None:
        return None
    waited = slow.fetch_seconds.sum() - len(slow) * epochs.fetch_seconds.min()
    if explanation.cause is Cause.UNEXPLAINED and waited >= lost / 2:
        text = f"The model spent {seconds_text(min(waited, lost))} of that time waiting for its input."
        explanation = Explanation(Cause.INPUT_BOUND, text, cure_for(evidence, trial), {"fetch_seconds": float(waited)})
    index = series.first + int(series.counts[: spell.start].sum())
    extent = "on" if spell.lasting else f"for {seconds_text(seconds)}"
    observed = (
        f"In {evidence.noun} {trial}, from {series.unit} {index + 1} {extent}, "
        f"{'an epoch' if series.unit == 'epoch' else 'a step'} "
        f"took {seconds_text(spell.during)} instead of {seconds_text(spell.before)}."
    )
    ongoing = spell.lasting and trial > evidence.trials.index[-1] - evidence.trials.workers.iloc[-1]
    return Finding(explanation, observed, spell.ratio, {trial: lost}, spell.shape, bool(ongoing), index, series.unit)


def _explain(change: Change, spell: Spell, seconds: float, idled: bool) -> Explanation | None:
    of_the_host = explain_by_host(change) or explain_by_gpu(change)
    if of_the_host and of_the_host.cause is not Cause.CONTENTION:
        return of_the_host
    # Time that others take stretches all that the process does, and its own busy thread makes it queue too.
    # But a process that sleeps leaves its core to others. It may queue whenever it wakes, yet for little of the time.
    hardly_queues = min(change.during["run_queue_share"], change.during["queued_threads"]) < change.lost_share / 4
    is_crowded = change.rise("others_cores") >= change.lost_share / 2 and not hardly_queues
    if own := None if of_the_host and is_crowded else explain_by_activity(change):
        return own
    if of_the_host:
        return of_the_host
    if change.rise("run_queue_share") > change.lost_share / 3 and seconds < SUSTAINED_SECONDS:
        return None  # something else had the core for a moment
    probe = max(1.0, change.ratio("probe_seconds"))
    if change.ratio("canary_seconds") / probe >= NOISE:
        return explain_by_process(change)
    beyond_noise = spell.ratio / probe >= (BRIEF_NOISE if seconds < OUTLASTS_NOISE_SECONDS else _UNEXPLAINED_RATIO)
    waited = idled and (spell.ratio >= NOISE or seconds >= OUTLASTS_NOISE_SECONDS)
    return unexplained(change, _ADVICE) if waited or beyond_noise else None


def _idle_seconds(epochs: pd.DataFrame, slow: pd.DataFrame) -> float:
    """Give the time in the slow epochs that their CPU time does not account for, at the other epochs' pace."""
    others = epochs.drop(slow.index)
    busy = float((others.cpu_seconds / others.seconds).median()) if len(others) else np.nan
    return float(slow.seconds.sum() - slow.cpu_seconds.sum() / busy) if busy > 0 else 0.0
