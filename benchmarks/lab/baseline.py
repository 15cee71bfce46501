"""The peer of the diagnosis: a plain change-point test on raw epoch times."""

import numpy as np

_SHUFFLES = 500
_LEVEL = 0.01


def change_point(evidence):
    """The trial from which epochs take longer, by CUSUM with a permutation test; or None."""
    seconds = evidence.trials.epoch_seconds.dropna()
    logs, random = np.log(seconds.to_numpy()), np.random.default_rng(0)
    scores = _scores(logs)
    chance = np.mean([_scores(random.permutation(logs)).max() >= scores.max() for _ in range(_SHUFFLES)])
    return int(seconds.index[scores.argmax() + 1]) if chance < _LEVEL else None


def _scores(values):
    before = np.arange(1, len(values))
    return -np.cumsum(values - values.mean())[:-1] / np.sqrt(before * (len(values) - before))
