"""The plainest kind of problem, in which each row is a sample. The other kinds override what differs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from nas_runner.api.results import Scores
from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.history import History
from nas_runner.data.nested import Array, Nested, map_leaves, map_pairs
from nas_runner.data.partitions import Partition, partitions
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.scoring.scores import score
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.data.transforms.scaling import from_bytes
from nas_runner.options.table import DataOptions

if TYPE_CHECKING:
    import pandas as pd

Take = Callable[[Any, Any], Any]  # gives some rows of an array or a tensor
Cells = dict[str, "pd.Series[Any]"]  # columns of the file that is being predicted, as it has them
ReadCells = Callable[[list[str]], Cells]


@dataclass(frozen=True)
class Rows:
    """A sample is known by the number of its last row, its *end*."""

    layout: Layout = field(default_factory=lambda: Layout("unknown"))

    unit = "row"
    answers_each_row = True  # `predict` gives one row for each of the file's
    has_overlapping_targets = False  # neighbouring samples predict the same rows

    @property
    def window(self) -> int | None:
        return None

    @property
    def output_shape(self) -> tuple[int, int] | None:
        """The axes of an exported model's output, where a trial's model gives the same values in one axis."""
        return None

    # From a table's sorted rows to samples.

    def completed_layout(self, rows: Samples, notes: list[str]) -> Layout:
        """Add to the layout whatever follows from the training file's rows."""
        return self.layout

    def samples(self, rows: Samples, table: Table, notes: list[str], *, labelled: bool) -> Samples:
        return rows

    def to_score(self, samples: Samples) -> Samples:
        """Keep those of a later file's samples on which a model is scored."""
        return samples

    # Splitting the samples, and preparing them for trials.

    def split(self, dataset: Dataset, ends: Array, strata: Array | None, options: DataOptions) -> list[Partition]:
        return partitions(ends, strata, None if dataset.groups is None else dataset.groups[ends], options)

    def fixed_target(self) -> Target | None:
        """Give the target, unless it must be inferred from the labels."""
        return None

    def rows_to_fit_on(self, ends: Array, count: int) -> Array:
        """Give the rows from which the inputs' scaling is learned, for these training samples."""
        return ends

    def fitted(self, targets: Nested[Target], y: Nested[Array], recipe: Recipe | None, scale: bool) -> Nested[Target]:
        return map_pairs(lambda target, own: target.fitted(own, scale=scale), targets, y)

    def in_its_own_range(self, target: Target, y: Array) -> Target:
        return target.in_its_own_range(y)

    def targets_to_learn(self, y: Nested[Array], history: History | None) -> Nested[Array]:
        return y

    def thinned(self, ends: Array, purpose: str) -> Array:
        """Give the samples that are worth scoring, for "validation", a "test" or an "ensemble"."""
        return ends

    def for_ensemble(self, held_out: HeldOut) -> HeldOut:
        """Keep the held-out predictions by which an ensemble is chosen."""
        return held_out.take(self.thinned(np.arange(len(held_out.truth)), "ensemble"))

    def scored_rows(self, ends: Array) -> Array:
        """Give for each sample of a validation or test file the row that must not be a training row."""
        return ends

    # Gathering a batch. Tensors serve as well as arrays.

    def input_rows(self, ends: Array) -> Array:
        return ends

    def target_rows(self, ends: Array) -> Array:
        return ends

    def inputs(self, x: Nested[Any], ends: Array, take: Take) -> Nested[Any]:
        return map_leaves(lambda array: take(array, self.input_rows(ends)), x)

    def batch(self, split: Split[Any], ends: Array, take: Take) -> Split[Any]:
        """Give samples as a trial's model takes them."""
        return self.gathered(split, ends, take)

    def gathered(self, split: Split[Any], ends: Array, take: Take) -> Split[Any]:
        """Give samples in the units in which they are stored."""
        others = split._replace(x=[]).map(lambda array: take(array, ends))
        return others._replace(x=self.inputs(split.x, ends, take))

    # Scoring, and laying out predictions.

    def shaped(self, values: Array) -> Array:
        """Bring targets or outputs from the shape of a trial's model into that of an exported one."""
        return values

    def units_of(self, x: Any) -> tuple[Any, Any]:
        """Give stored inputs as a trial's model takes them, and what its outputs are to be multiplied by, or None."""
        return x, None

    def as_stored(self, held_out: HeldOut, history: History, ends: Array) -> HeldOut:
        """Bring a trial's predictions for a log into the stored units."""
        return held_out

    def to_judge(self, held_out: HeldOut, target: Target, history: History, ends: Array) -> HeldOut:
        """Add to a log's predictions, in the stored units, whatever its metrics need."""
        return held_out

    def baselines(self, target: Target, history: History, ends: Array) -> dict[str, Array]:
        """Give the guesses that need no model, beside the usual value, with a row for each sample."""
        return {}

    def score(
        self, target: Target, truth: Array, outputs: Array, history: History | None, ends: Array | None
    ) -> Scores:
        """`truth` holds class numbers, or values in the target's own units."""
        return score(target, truth, outputs)

    def to_predict(self, samples: Samples, *, backtest: bool) -> Samples:
        return samples

    def lay_out(
        self, targets: Nested[Target] | None, samples: Samples, outputs: list[Array], kept: Cells, read: ReadCells
    ) -> "pd.DataFrame":
        from nas_runner.data.problems.row_frame import row_frame  # which imports pandas

        return row_frame(targets, samples, outputs, kept)


@dataclass(frozen=True)
class StoredImages(Rows):
    """A study's own copy of images holds bytes, which are scaled batch by batch."""

    def inputs(self, x: Nested[Any], ends: Array, take: Take) -> Nested[Any]:
        scaled: Nested[Any] = from_bytes(take(x, ends))
        return scaled
