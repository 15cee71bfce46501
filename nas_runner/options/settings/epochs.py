"""Choose how many epochs a trial gets when no one has said."""

import math

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import leaves
from nas_runner.options import defaults

_FEWEST, _MOST = 3, 300
_TRIALS_WANTED = 20  # in a --timeout
_SAMPLE_SECONDS, _VALUE_SECONDS, _MOST_VALUES = 60e-6, 0.6e-6, 2000  # a rough cost of training on one sample

_PROBE_ROUND_SECONDS = 0.2e-3  # of the machine on which the families' costs were measured


def family_epochs(kind: str | None, manifest: Manifest, worker_seconds: float, probe: float | None) -> int | None:
    """Choose the epochs of the families that gain from as many as the time allows; None for other spaces.

    Under an ensemble, a few well-trained networks beat many hasty ones. A slower machine gets fewer epochs, since a
    schedule of learning rates that is cut short ends far from its best.
    """
    rows, values = manifest.rows["train"], _values_a_sample(manifest)
    if kind == "table":
        trials, most, epoch_seconds = 4, 200, 8e-3 + rows * (25e-6 + values * 0.5e-6)
    elif kind == "series":  # whose epoch has at least 320 samples, and whose networks shorten a long series
        trials, most, epoch_seconds = 5, 100, max(320, rows) * (150e-6 + min(128, values) * 1.5e-6 + values * 4e-7)
    elif kind == "text":  # whose spaces take fewer if they can
        trials, most, epoch_seconds = 3, 30, rows * (20e-6 + values * 0.3e-6)
    elif kind in ("images", "pictures") and (manifest.image_size or manifest.folds):  # else more trials are worth more
        trials, most, epoch_seconds = 5, 60, rows * (60e-6 + min(values, 3 * 64**2) * 0.3e-6)
    elif kind == "forecast":  # whose epoch has at most 100 steps
        trials, most, epoch_seconds = 12, 30, 1.5
    else:
        return None
    if probe:
        epoch_seconds *= probe / _PROBE_ROUND_SECONDS
    return min(most, math.ceil(worker_seconds / trials / epoch_seconds))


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
