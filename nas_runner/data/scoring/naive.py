"""The forecasts that need no model, and whether a model beats them."""

import numpy as np

from nas_runner.data.dataset import Layout
from nas_runner.data.nested import Array
from nas_runner.data.scoring.metrics import error_in
from nas_runner.data.targets import Target

_CLEAR_GAIN = 0.03  # of the error


def naive_forecasts(layout: Layout, target: Target, history: Array, ends: Array) -> dict[str, Array]:
    """Give each one by its name, with a row for each window, as a model would but in the target's own units.

    `history` holds the last known value at each row, or that class's number.
    """
    offsets, usual = layout.offsets, np.array(target.usual or np.nan)
    back = {"the last value": 0 * offsets}
    if layout.season and (-offsets % layout.season).any():
        back["the last season"] = -offsets % layout.season
    found = {name: history[ends[:, None] - rows] for name, rows in back.items()}
    if target.classes:
        return {name: (numbers == np.arange(len(target.classes))) * 1.0 for name, numbers in found.items()}
    found = {name: np.where(np.isnan(values), usual, values) for name, values in found.items()}
    found["always the training mean"] = np.broadcast_to(usual, found["the last value"].shape)
    return {name: values.reshape(len(ends), -1) for name, values in found.items()}


def beats(metric: str, ours: float, theirs: float) -> bool:
    """Say whether a model is better by more than a change of the rows could easily undo."""
    return error_in(metric, ours) < (1 - _CLEAR_GAIN) * error_in(metric, theirs)


def verdict(metric: str, ours: float, theirs: float, name: str) -> str:
    figures = f"its {metric} is {ours:.4g}, against {theirs:.4g}"
    name = name.removeprefix("always ")
    if beats(metric, ours, theirs):
        return f"The model beats guessing {name}: {figures}."
    clearly = " by a clear margin" * (error_in(metric, ours) < error_in(metric, theirs))
    how = "better" if beats(metric, theirs, ours) else "as good"
    return f"The model does not beat guessing {name}{clearly}: {figures}. That guess is {how}, and needs no model."
