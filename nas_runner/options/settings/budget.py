"""The time that a study has had and still has, and the epochs that follow from it when no one has said."""

import math
from dataclasses import dataclass

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import leaves
from nas_runner.options import defaults

_FEWEST, _MOST = 3, 300
_TRIALS_WANTED = 20  # in a minute, of a space that does not say
_SAMPLE_SECONDS, _VALUE_SECONDS, _MOST_VALUES = 60e-6, 0.6e-6, 2000  # a rough cost of training on one sample
_PROBE_ROUND_SECONDS = 0.2e-3  # of the machine on which the families' costs were measured
_MINUTE = 60.0
_LONGEST_TRIAL = 0.75  # of a --timeout


@dataclass(frozen=True)
class Cost:
    """A space's trait `cost`: the seconds of an epoch on a usual core, and how many trials it wants for a minute."""

    trials: int
    most_epochs: int
    epoch_seconds: float = 0.0
    row_seconds: float = 0.0
    value_seconds: tuple[tuple[float, int | None], ...] = ()  # each for so many of a row's values, or for all
    fewest_rows: int = 0  # in an epoch
    needs_folds: bool = False  # without them, more trials are worth more than long ones


@dataclass(frozen=True)
class Budget:
    timeout: float | None  # of this run
    seconds_had: float = 0.0  # in earlier runs, as long as these workers would have taken
    workers: int = 1
    folds: int = 1
    probe_seconds: float | None = None  # shows this machine's speed

    @property
    def seconds(self) -> float:
        """All of the study's time. With no limit the clock must not count, or a seeded search could not be repeated."""
        return self.seconds_had + self.timeout if self.timeout else _MINUTE

    @property
    def growth(self) -> float:
        """Time beyond a minute goes equally to more trials and to longer ones, so each grows by its square root."""
        return math.sqrt(max(1, self.seconds / _MINUTE))

    def epochs(self, manifest: Manifest | None, cost: Cost | None = None) -> int:
        if not manifest or not manifest.rows.get("train"):
            return defaults.EPOCHS
        if cost and (not cost.needs_folds or manifest.folds or manifest.image_size):
            return self._by_cost(manifest, cost)
        return self._by_rows(manifest)

    def _by_cost(self, manifest: Manifest, cost: Cost) -> int:
        """A slower machine gets fewer epochs, since a schedule of learning rates that is cut short ends poorly."""
        values = _values_a_sample(manifest)
        row_seconds = cost.row_seconds + sum(each * min(values, most or values) for each, most in cost.value_seconds)
        epoch_seconds = cost.epoch_seconds + max(cost.fewest_rows, manifest.rows["train"]) * row_seconds
        if self.timeout and self.probe_seconds:
            epoch_seconds *= self.probe_seconds / _PROBE_ROUND_SECONDS
        affordable = math.ceil(self._fold_seconds(cost.trials) / max(1e-9, epoch_seconds))
        return max(1, min(round(cost.most_epochs * self.growth), affordable))

    def _by_rows(self, manifest: Manifest) -> int:
        """Small sets need hundreds of epochs, though the time may allow fewer."""
        rows = manifest.rows["train"]
        epochs = self.growth * 2000 / math.sqrt(rows)
        if self.timeout:
            row_seconds = _SAMPLE_SECONDS + min(_MOST_VALUES, _values_a_sample(manifest)) * _VALUE_SECONDS
            epochs = min(epochs, self._fold_seconds(_TRIALS_WANTED) / (rows * row_seconds))
        return min(_MOST, max(_FEWEST, round(epochs)))

    def _fold_seconds(self, trials: int) -> float:
        seconds = self.seconds / self.growth * self.workers / trials
        return min(seconds, _LONGEST_TRIAL * (self.timeout or math.inf)) / self.folds


def _values_a_sample(manifest: Manifest) -> int:
    return sum(math.prod(size or 1 for size in shape) for shape in leaves(manifest.input_shape))
