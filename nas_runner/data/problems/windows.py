"""A log's rows, in windows that each predict one row: their last, or one that lies a horizon ahead.

The rows are stored once, and windows are gathered batch by batch. A forecast is built on this.
"""

from dataclasses import dataclass, replace

import numpy as np

from nas_runner.api.results import Metrics, Scores
from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.history import History
from nas_runner.data.nested import Array
from nas_runner.data.partitions import Partition, partitions
from nas_runner.data.problems.rows import Rows
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.scoring.metrics import error_in
from nas_runner.data.scoring.scores import score, verdict
from nas_runner.data.spacing import Spacing, season_in
from nas_runner.data.targets import Target, is_missing
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.words import counted

LONGEST_DEFAULT_WINDOW = 512


@dataclass(frozen=True)
class Windows(Rows):
    unit = "window"

    @property
    def window(self) -> int:
        assert self.layout.window
        return self.layout.window

    @property
    def offsets(self) -> Array:
        """How many rows after a window's last each predicted one lies."""
        return np.array([self.layout.horizon])

    @property
    def first_unshared(self) -> int:
        """From a window's end, the first of its rows that training and validation may not share."""
        return 1 - self.window

    def completed_layout(self, rows: Samples, notes: list[str]) -> Layout:
        season = self.rhythm(rows)[1] if self.layout.horizon else None
        return replace(self.layout, season=season if season and season <= self.window else None)

    def rhythm(self, rows: Samples) -> tuple[Spacing | None, int | None]:
        """Find how far apart in time the rows are, and how many of them make a season."""
        assert rows.y is not None
        spacing = None if rows.times is None else Spacing.of(rows.times, rows.series)
        is_yearly = False
        if spacing and rows.times is not None and self.layout.forecast and self.layout.data_format > 2:
            spacing, is_yearly = spacing.with_opening(rows.times), (spacing.months or 0) >= 12
        season = spacing.season if spacing else None
        if season is None and not is_yearly and rows.y.dtype.kind == "f":
            season = season_in(rows.y.reshape(len(rows.y), -1)[:, 0], self.layout.window or LONGEST_DEFAULT_WINDOW)
        return spacing, season

    def window_ends(self, series: Array, *, labelled: bool) -> Array:
        """Find the rows that end a whole window of one series, and are followed by its targets if those are needed."""
        ahead = self.offsets[-1] if labelled else 0
        ends = np.arange(self.window - 1, len(series) - ahead)
        return np.asarray(ends[series[ends - self.window + 1] == series[ends + ahead]])

    def samples(self, rows: Samples, table: Table, notes: list[str], *, labelled: bool) -> Samples:
        """Give each row that ends a window the `y` of that window."""
        count, ahead = len(table.lines), self.layout.horizon if labelled else 0
        ends = self.window_ends(rows.series, labelled=labelled)
        if not len(ends):
            raise UsageError(
                f"{table.path} has {counted(count, 'row')}, but a window needs {self.window + ahead} in a row. "
                "Give more rows."
            )
        if rows.y is None:
            return replace(rows, usable=ends)
        assert self.layout.target
        usable = ends[~is_missing(rows.y[ends + ahead])]
        table.note_unlabelled(self.layout.target.name, len(ends), len(usable), notes)
        y = np.full_like(rows.y, rows.y[usable[0] + ahead])  # rows that end no window are never drawn
        y[usable] = rows.y[usable + ahead]
        weights = None if rows.weights is None else np.roll(rows.weights, -ahead)  # that of the target's row
        last_known = np.maximum.accumulate(np.where(is_missing(rows.y), 0, np.arange(count)))
        return replace(
            rows, y=y, usable=usable, weights=weights, history=History(rows.y[last_known]) if ahead else None
        )

    def split(self, dataset: Dataset, ends: Array, strata: Array | None, options: DataOptions) -> list[Partition]:
        """In time, all the series are cut at one moment. Without dates, each is cut at the same share of its length."""
        if options.data_format < 3 and self.output_shape is None:  # which cut each series by itself
            return super().split(dataset, ends, strata, options)
        groups, times = dataset.groups, dataset.times
        if groups is None or times is None:
            times = self._in_place_of_times([dataset.rows] if groups is None else np.bincount(groups).tolist())
        spans = times[ends + self.first_unshared], times[ends + self.offsets[-1]]
        return partitions(ends, strata, None if groups is None else groups[ends], options, spans)

    def _in_place_of_times(self, lengths: list[int]) -> Array:
        return np.concatenate([np.arange(length) / length for length in lengths])

    def input_rows(self, ends: Array) -> Array:
        return ends[:, None] + np.arange(1 - self.window, 1)

    def baselines(self, target: Target, history: History, ends: Array) -> dict[str, Array]:
        offsets, season, usual = self.offsets, self.layout.season, np.array(target.usual or np.nan)
        back = {"the last value": 0 * offsets}
        if season and (-offsets % season).any():
            back["the last season"] = -offsets % season
        found = {name: history.values[ends[:, None] - rows] for name, rows in back.items()}
        if target.classes:
            return {name: (numbers == np.arange(len(target.classes))) * 1.0 for name, numbers in found.items()}
        found = {name: np.where(np.isnan(values), usual, values) for name, values in found.items()}
        found["always the training mean"] = np.broadcast_to(usual, found["the last value"].shape)
        return {name: values.reshape(len(ends), -1) for name, values in found.items()}

    def score(
        self, target: Target, truth: Array, outputs: Array, history: History | None, ends: Array | None
    ) -> Scores:
        scores = score(target, truth, outputs)
        if history is None or ends is None:
            return scores
        baselines = {scores["baseline_is"]: scores["baseline"]}
        for name, guess in self.baselines(target, history, ends).items():
            # A model with two classes gives only the second one's probability.
            baselines[name] = score(target, truth, guess[:, -target.outputs :])["scores"]
        return beside_baselines(scores, baselines, "accuracy" if target.classes else "rmse")


def beside_baselines(scores: Scores, baselines: dict[str, Metrics], metric: str) -> Scores:
    best, *others = sorted(baselines, key=lambda name: error_in(metric, baselines[name][metric]))
    return scores | {
        "baseline_is": best,
        "baseline": baselines[best],
        "other_baselines": {name: baselines[name] for name in others},
        "verdict": verdict(metric, scores["scores"][metric], baselines[best][metric], best),
    }
