"""Slowdowns that only the trials' own work shows: each phase is set against earlier trials of like work."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.across import (
    NOISE,
    REPLAY_ADVICE,
    TrialSpell,
    comparable,
    trial_spells,
    without_sound_restarts,
)
from nas_runner.diagnosis.detectors.activities import explain_by_activity
from nas_runner.diagnosis.detectors.causes import explain_by_gpu, explain_by_host, explain_by_process, unexplained
from nas_runner.diagnosis.detectors.evidence import Evidence
from nas_runner.diagnosis.detectors.finding import Cause, Finding
from nas_runner.diagnosis.detectors.onsets import at_least

_PHASES = {
    "epoch_seconds": "an epoch",
    "build_seconds": "building a model",
    "trace_seconds": "tracing a model",
    "data_seconds": "opening the data",
    "start_seconds": "clearing the session",
}
LIKE_WORK_RATIO = 1.4
_LEAST_WAIT = 0.2  # a smaller fall in CPU use comes from the supervisor or a neighbour
_REFERENCES = 8
_FARTHEST = 2.0  # a model more than this many times a reference's size is not compared with it
_GROWTH = 1.2  # time may grow a little faster than size, as caches overflow
_LEAST_SHARE = 0.05  # of the trials' time, for a phase's slowdown to matter
OUTSIDE_ADVICE = (
    "Look for slow storage, and for something outside the process that keeps growing, such as files that each model "
    "reads."
)


def slow_work(evidence: Evidence) -> Iterator[Finding]:
    for group in comparable(evidence):
        trials = group[group.epoch_seconds.notna() & group.parameters.notna()]
        if len(trials) < 3:
            continue
        excess, exact = _excess(trials)
        for column, (phase, words) in enumerate(_PHASES.items()):
            if not (excess[:, column] >= LIKE_WORK_RATIO).any():
                continue
            slowed = trials.training_seconds + trials.validation_seconds if column == 0 else trials[phase]
            series = trials.assign(excess=excess[:, column], exact=exact, slowed=slowed)
            if column and series.process_age.any():
                series.loc[series.process_age == 0, "excess"] = np.nan  # a process's first build is always slower
            # Workers age apart, so one may be slow while its neighbour is fresh.
            parts = [part for _, part in series.groupby("slot")] if series.process_age.any() else [series]
            for part in parts:
                worn = without_sound_restarts(part, ~(part.excess >= LIKE_WORK_RATIO))
                for found in trial_spells(evidence, worn, "excess", at_least(LIKE_WORK_RATIO)):
                    if finding := _judge(found, words):
                        yield finding


def _judge(found: TrialSpell, words: str) -> Finding | None:
    during, ratio = found.during, found.spell.ratio
    lost_share = float(during.slowed.sum() * (1 - 1 / ratio) / during.measured_seconds.sum())
    if lost_share < _LEAST_SHARE:
        return None
    change = found.change(lost_share)
    explanation = explain_by_gpu(change) or explain_by_host(change)
    if explanation and explanation.cause is Cause.CONTENTION and change.ratio("stretch") >= 1.1:
        explanation = None  # the excess is what is left after the time that others took
    queued = change.rise("run_queue_share") >= _LEAST_WAIT / 2
    waited = change.ratio("busy_cores") < 1 - max(_LEAST_WAIT, lost_share / 2) and not queued
    beyond_noise, same_models = ratio >= NOISE or waited, during.exact.mean() > 0.5
    is_suspicion = explanation is None and words == _PHASES["epoch_seconds"] and not (same_models and beyond_noise)
    if explanation is None and (during.process_age[during.excess.notna()] > 0).all():
        explanation = explain_by_process(change) if beyond_noise or (same_models and found.outlasts_noise) else None
    elif explanation is None and same_models and beyond_noise:  # in fresh processes, and no parameter is the cause
        explanation = explain_by_activity(change) or unexplained(change, OUTSIDE_ADVICE, REPLAY_ADVICE)
    if explanation is None:
        return None
    observed = f"{words} takes {ratio:.1f} times as long as in earlier {found.evidence.noun}s of its size or larger."
    return replace(found.finding(explanation, observed, "slowed"), is_suspicion=is_suspicion)


def _excess(trials: pd.DataFrame) -> tuple[Array, Array]:
    """Say how many times slower each trial's phases were than the work allows, and if an equal trial went before.

    It is 1 for a trial that is no slower, and NaN for one that can be compared with none. The smaller of
    the raw and the probe-corrected figure is taken, since the probe has noise of its own.
    """
    raw = trials[list(_PHASES)].to_numpy(float) + 1e-3
    seconds = np.stack([raw, raw / (trials.stretch * trials.probe_seconds).to_numpy(float)[:, None]])
    steps, batches = trials.steps.to_numpy(float), trials[["layers", "parameters"]].to_numpy(float) + 1
    sizes = np.column_stack([batches, batches * steps[:, None], trials.operations.to_numpy(float), 1 / steps])
    choices = [_choices(params, (str, bool, type(None))) for params in trials.params]
    numbers = [_choices(params, (int,)) for params in trials.params]
    kinds = pd.factorize(pd.Series(list(zip(trials.model_kind, trials.trainer, choices, strict=True))))[0]
    excess, exact = np.full(raw.shape, np.nan), np.zeros(len(trials), dtype=bool)
    for row in range(len(trials)):
        earlier = np.flatnonzero(kinds[:row] == kinds[row])
        scale = np.maximum(1, np.fmax.reduce(sizes[row] / sizes[earlier], axis=1))
        if np.isnan(sizes[row]).any():  # its size is unknown, so compare it only with equal models
            scale[[numbers[other] != numbers[row] for other in earlier]] = np.inf
        near = np.flatnonzero(scale <= _FARTHEST)[:_REFERENCES]
        if len(near):
            allowed = np.sort(seconds[:, earlier[near]] * scale[near, None] ** _GROWTH, axis=1)
            excess[row] = np.maximum(1, (seconds[:, row] / allowed[:, min(1, len(near) // 3)]).min(axis=0))
            exact[row] = any(numbers[other] == numbers[row] for other in earlier[near][scale[near] == 1])
        elif row < _REFERENCES:
            excess[row] = 1  # the references themselves
    return excess, exact


def _choices(params: dict[str, object] | None, kinds: tuple[type, ...]) -> str:
    return repr(sorted((name, repr(value)) for name, value in (params or {}).items() if isinstance(value, kinds)))
