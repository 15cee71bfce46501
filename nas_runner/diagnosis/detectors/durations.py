"""Diagnose a study that plain Optuna made, of which only parameters and durations are known."""

import numpy as np
import pandas as pd

from nas_runner.api.results import Diagnosis
from nas_runner.data.nested import Array
from nas_runner.diagnosis.detectors.finding import Cause, Explanation, Finding, verdict
from nas_runner.diagnosis.detectors.onsets import at_least, find_spells

_FEWEST_COMPARED = 5
_REFERENCES = 8
_ALIKE = 1.3
_EXPLANATION = Explanation(
    Cause.UNEXPLAINED,
    "Durations alone cannot tell the process from the machine.",
    "Restart the search: if it is fast again, the process was the cause. Under nas-runner, each trial gets a fresh "
    "process and the machine is measured.",
)


def diagnose_durations(trials: pd.DataFrame) -> Diagnosis:
    """Diagnose the complete trials, given by number with their `seconds`, `params` and count of `reports`."""
    notes = ["Plain Optuna made this study, so only its trials' durations are known."]
    seconds = trials.seconds.to_numpy(float)
    paces = seconds / np.maximum(1, trials.reports.to_numpy(float))  # early stopping makes lengths differ
    params = pd.DataFrame(trials.params.tolist())
    excess, alike = _excess(paces, params)
    findings = []
    if follower := _follows_a_float(paces, params):
        notes.append(f"They follow the parameter '{follower}', so slower trials may just be larger ones.")
    else:
        for spell in find_spells(excess, at_least(1.5)):
            numbers, slow = trials.index[spell.start : spell.stop], seconds[spell.start : spell.stop]
            lost: dict[int | None, float] = dict(zip(map(int, numbers), slow * (1 - 1 / spell.ratio), strict=True))
            when = f"Since trial {numbers[0]}" if spell.lasting else f"From trial {numbers[0]} to trial {numbers[-1]}"
            observed = f"{when} trials take {spell.ratio:.1f} times as long as earlier ones with similar parameters."
            findings.append(Finding(_EXPLANATION, observed, spell.ratio, lost, spell.shape, spell.lasting))
    enough = not follower and alike[len(alike) // 2 :].sum() >= max(_FEWEST_COMPARED, len(alike) / 4)
    if not (enough or findings or follower):
        notes.append("Too few late trials are like an early one to tell a slowdown from a larger model.")
    return verdict([finding.as_dict() for finding in findings], enough_evidence=bool(enough), notes=notes)


def _excess(paces: Array, params: pd.DataFrame) -> tuple[Array, Array]:
    """Give each trial's time over what earlier ones allow, if time may go with the square of each whole number."""
    whole = [name for name in params if _all_of(params[name], int)]
    choices = [name for name in params if name not in whole and not _all_of(params[name], float)]
    logs = np.log(np.abs(params[whole].to_numpy(float)) + 0.5)
    kinds = pd.factorize(pd.Series([repr(row) for row in params[choices].to_numpy().tolist()]))[0]
    excess, alike = np.full(len(paces), np.nan), np.zeros(len(paces), dtype=bool)
    for row in range(len(paces)):
        earlier = np.flatnonzero(kinds[:row] == kinds[row])
        scale = np.exp(2 * np.nansum(np.abs(logs[earlier] - logs[row]), axis=1))
        near = np.flatnonzero(scale <= 3)[:_REFERENCES]
        if len(near):
            allowed = np.sort(paces[earlier[near]] * scale[near])
            excess[row] = max(1, paces[row] / allowed[min(1, len(near) // 3)])
            alike[row] = scale[near].min() <= _ALIKE
    excess[:1] = 1
    return excess, alike


def _all_of(values: "pd.Series[float]", kind: type) -> bool:
    if values.dtype.kind not in "if":
        return False
    return bool((values.dropna() % 1 == 0).all()) == (kind is int)


def _follows_a_float(paces: Array, params: pd.DataFrame) -> str | None:
    ranks = pd.Series(paces).rank()
    if len(paces) < 4 or ranks.nunique() < 2:
        return None
    floats = (name for name in params if _all_of(params[name], float) and params[name].nunique() > 3)
    return next((str(name) for name in floats if abs(params[name].rank().corr(ranks)) > 0.85), None)
