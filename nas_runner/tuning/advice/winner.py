"""Advice on the best trials: whether they need more epochs, and whether the winner's lead means anything."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from nas_runner.api.results import Candidate

_FEWEST_EPOCHS = 8
_LAST_PART = 4  # a quarter of the epochs
_LEAST_GAIN = 0.01  # in that part, of all that was gained
_ERRORS = 2.0  # standard errors


def is_still_improving(losses: Sequence[float]) -> bool:
    """Say whether a curve ends at about its best, and fell by more in its last part than it wavers there."""
    part = len(losses) // _LAST_PART
    if len(losses) < _FEWEST_EPOCHS or int(np.argmin(losses)) < len(losses) - part:
        return False
    gain = statistics.median(losses[-2 * part : -part]) - statistics.median(losses[-part:])
    return gain > max(_ERRORS * wavering(losses) / math.sqrt(part), _LEAST_GAIN * (losses[0] - min(losses)))


def wavering(losses: Sequence[float]) -> float:
    """Give the spread of a curve's later half around its own trend. Another seed moves a score at least as much."""
    if len(losses) < _FEWEST_EPOCHS:
        return 0.0
    return float(np.std(np.diff(losses[len(losses) // 2 :], 2)) / math.sqrt(6))


def lead_in_reruns(winner: Candidate, second: Candidate) -> tuple[float, bool] | None:
    """Give the gap between two trials' means over several seeds, and whether it is more than those seeds' noise."""
    if min(len(winner["reruns"]), len(second["reruns"])) < 3:
        return None
    lead = abs(statistics.fmean(winner["reruns"]) - statistics.fmean(second["reruns"]))
    error = math.sqrt(sum(statistics.variance(own["reruns"]) / len(own["reruns"]) for own in (winner, second)))
    return lead, lead > _ERRORS * error
