"""Guess whether epochs have slowed, and from which trial, among models of any size. Only a rerun can be sure."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_FEWEST_BEFORE, _FEWEST_AFTER = 3, 2
_SHRINKING = 0.05  # keeps the fit steady where the models hardly differ in some respect


@dataclass(frozen=True)
class Rise:
    first_trial: int
    ratio: float
    clarity: float  # its size in standard errors


def best_rise(trials: pd.DataFrame, not_before: int = 0) -> Rise | None:
    """Fit epoch time to the models' sizes, and find the lasting rise that explains most of what is left."""
    trials = trials[trials.epoch_seconds.notna() & trials.parameters.notna()]
    starts = np.arange(_FEWEST_BEFORE, len(trials) - _FEWEST_AFTER + 1)
    starts = starts[trials.index[starts] >= not_before] if len(starts) else starts
    if not len(starts):
        return None
    sizes = np.log1p(trials[["steps", "layers", "parameters", "operations"]].fillna(0).to_numpy(float))
    features = np.column_stack([sizes, pd.get_dummies(trials.model_kind).to_numpy(float)])
    features -= features.mean(axis=0)
    weights = np.linalg.solve(features.T @ features + _SHRINKING * np.eye(features.shape[1]), features.T)
    unexplained = np.eye(len(trials)) - 1 / len(trials) - features @ weights
    times = np.log((trials.epoch_seconds / trials.stretch / trials.probe_seconds).to_numpy(float))
    steps = (np.arange(len(trials))[:, None] >= starts).astype(float)
    spreads = np.maximum((steps * (unexplained @ steps)).sum(axis=0), 1e-9)
    rises = times @ unexplained @ steps / spreads
    left = np.maximum(times @ unexplained @ times - rises**2 * spreads, 1e-9)
    clarity = rises * np.sqrt(spreads * max(1, np.trace(unexplained) - 1) / left)
    best = int(clarity.argmax())
    return Rise(int(trials.index[starts[best]]), float(np.exp(rises[best])), float(clarity[best]))
