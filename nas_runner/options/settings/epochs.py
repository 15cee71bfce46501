"""Choose how many epochs a trial gets when no one has said."""

import math
from dataclasses import dataclass

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import leaves
from nas_runner.options import defaults

_FEWEST, _MOST = 3, 300
_TRIALS_WANTED = 20  # in a --timeout
_SAMPLE_SECONDS, _VALUE_SECONDS, _MOST_VALUES = 60e-6, 0.6e-6, 2000  # a rough cost of training on one sample

_PROBE_ROUND_SECONDS = 0.2e-3  # of the machine on which the families' costs were measured


@dataclass(frozen=True)
class Cost:
    """A space's trait `cost`: the seconds of an epoch on a usual core, and how many trials it wants for its time."""

    trials: int
    most_epochs: int
    epoch_seconds: float = 0.0
    row_seconds: float = 0.0
    value_seconds: tuple[tuple[float, int | None], ...] = ()  # each for so many of a row's values, or for all
    fewest_rows: int = 0  # in an epoch
    needs_folds: bool = False  # without them, more trials are worth more than long ones


def family_epochs(cost: Cost | None, manifest: Manifest, worker_seconds: float, probe: float | None) -> int | None:
    """Give a space that states its cost as many epochs as the time allows; None for any other.

    A slower machine gets fewer epochs, since a schedule of learning rates that is cut short ends far from its best.
    """
    if cost is None or (cost.needs_folds and not (manifest.folds or manifest.image_size)):
        return None
    values = _values_a_sample(manifest)
    row_seconds = cost.row_seconds + sum(each * min(values, most or values) for each, most in cost.value_seconds)
    epoch_seconds = cost.epoch_seconds + max(cost.fewest_rows, manifest.rows["train"]) * row_seconds
    if probe:
        epoch_seconds *= probe / _PROBE_ROUND_SECONDS
    return max(1, min(cost.most_epochs, math.ceil(worker_seconds / max(1e-9, cost.trials * epoch_seconds))))


def default_epochs(manifest: Manifest | None, worker_seconds: float | None) -> int:
    """Choose the epochs from the rows: small sets need hundreds, though a time budget may allow fewer."""
    rows = manifest and manifest.rows.get("train")
    if not manifest or not rows:
        return defaults.EPOCHS
    epochs = 2000 / math.sqrt(rows)
    if worker_seconds:
        values = min(_MOST_VALUES, _values_a_sample(manifest))
        epochs = min(epochs, worker_seconds / _TRIALS_WANTED / (rows * (_SAMPLE_SECONDS + values * _VALUE_SECONDS)))
    return min(_MOST, max(_FEWEST, round(epochs)))


def _values_a_sample(manifest: Manifest) -> int:
    return sum(math.prod(size or 1 for size in shape) for shape in leaves(manifest.input_shape))
