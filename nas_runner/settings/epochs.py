"""Choose how many epochs a trial gets when no one has said."""

import math

from nas_runner import defaults
from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import leaves

_FEWEST, _MOST = 3, 300
_TRIALS_WANTED = 20  # in a --timeout
_SAMPLE_SECONDS, _VALUE_SECONDS, _MOST_VALUES = 60e-6, 0.6e-6, 2000  # a rough cost of training on one sample

# Under an ensemble, a few well-trained networks beat many hasty ones.
_TABLE_TRIALS_WANTED, _MOST_TABLE_EPOCHS = 4, 200
_TABLE_EPOCH_SECONDS, _TABLE_ROW_SECONDS, _TABLE_VALUE_SECONDS = 8e-3, 25e-6, 0.5e-6
_PROBE_ROUND_SECONDS = 0.2e-3  # of the machine on which these costs were measured


def table_epochs(manifest: Manifest, worker_seconds: float, probe_seconds: float | None) -> int:
    """Choose the epochs of the families for tables, which gain from as many as the time allows.

    A slower machine gets fewer, since a schedule of learning rates that is cut short ends far from its best.
    """
    rows, values = manifest.rows["train"], _values_a_sample(manifest)
    epoch_seconds = _TABLE_EPOCH_SECONDS + rows * (_TABLE_ROW_SECONDS + values * _TABLE_VALUE_SECONDS)
    if probe_seconds:
        epoch_seconds *= probe_seconds / _PROBE_ROUND_SECONDS
    return min(_MOST_TABLE_EPOCHS, math.ceil(worker_seconds / _TABLE_TRIALS_WANTED / epoch_seconds))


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
