"""A study's data as it was read, before any scaling, and what was understood of its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nas_runner.data.extent import Extent
from nas_runner.data.history import History
from nas_runner.data.nested import Array, Nested
from nas_runner.data.spacing import Spacing
from nas_runner.data.splits import Split, checked_split

KEEPS_NA = "keeps NA"  # as the form of a column in which NA is a category, and no gap
Shape = tuple[int | None, ...]  # of one sample


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # number, category, text, image, date, time or duration
    form: str | None = None  # a number's decimal mark, which part of a date comes first, or `KEEPS_NA`
    unit: str = ""  # such as %, $ or kg
    extent: Extent | None = None
    declared: bool = False  # by --type, so it is not guessed or warned of
    gaps: tuple[float, ...] = ()  # numbers such as -999 that mark a missing value in this column alone
    ahead_of: str | None = None  # the known column whose values this one holds, from a forecast's length later
    is_often_blank: bool = False  # in a known column, so that a blank is a value there and not a gap

    @property
    def holds_words(self) -> bool:
        """Whether its values are text, with '' where one is missing, and not floats."""
        return self.kind in ("category", "text", "image")


@dataclass(frozen=True)
class Forecast:
    """What is predicted of the rows that follow a window."""

    steps: int
    targets: tuple[str, ...]  # which are the first inputs too
    quantiles: tuple[float, ...] = ()
    spacing: Spacing | None = None  # None if the rows have no times
    by_series: bool = False  # see `DataOptions.forecasts_by_series`


@dataclass(frozen=True)
class Layout:
    """What was understood of the training file, so that later files are read in the same way."""

    kind: str  # table, series, images or arrays; unknown if a script loaded the data itself
    shape: tuple[int, ...] = ()  # of one sample. The rest is about tables
    columns: tuple[Column, ...] = ()  # the inputs
    target: Column | None = None  # of a forecast, the first
    names: tuple[str, ...] = ()  # all the file's columns, by which one with no header is read
    clock: tuple[Column, ...] = ()  # whose sum orders the rows
    group: str | tuple[str, ...] | None = None
    weight: Column | None = None
    na_values: tuple[str, ...] = ()
    window: int | None = None
    horizon: int = 0
    extent: Extent | None = None  # of data that is no table
    forecast: Forecast | None = None
    season: int | None = None  # the rows after which a log repeats itself, if a window holds as many
    is_decoded: bool = False  # from image files, since format 2
    whites: tuple[float | None, float | None] = (None, None)  # in images of deep integers, and in those of floats
    table: "Layout | None" = None  # if one names those files
    data_format: int = 2  # of the study that read it, or an earlier one: see `DataOptions`

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.group,) if isinstance(self.group, str) else self.group or ()

    @property
    def ahead(self) -> tuple[Column, ...]:
        """The inputs that are made from known columns, and are not in a file. They are the last."""
        return tuple(column for column in self.columns if column.ahead_of)

    @property
    def scaled_by_window(self) -> tuple[str, ...]:
        """The columns that are stored as they are, since each window of them is scaled by itself."""
        return self.forecast.targets if self.forecast and self.forecast.by_series else ()

    @property
    def is_log(self) -> bool:
        return bool(self.window or self.forecast)

    @property
    def is_split_in_time(self) -> bool:
        """Whether a table's own order asks for that, unless the options say how to split it."""
        return bool(self.clock) and not self.is_log


@dataclass(frozen=True)
class Samples:
    """The rows of one file. A table's `x` is a dict of columns."""

    x: Nested[Array]
    y: Array | None
    usable: Array | None = None  # with a window, the rows at which one ends
    groups: Array | None = None
    order: Array | None = None  # the file's row behind each of these, if they were sorted or thinned; -1 in a gap
    weights: Array | None = None
    times: Array | None = None  # of a log's rows, in days
    history: History | None = None  # if later rows are predicted
    names: Array | None = None  # of the groups, by their numbers
    named_by: tuple[str, ...] = ()  # the columns of --group that the file has
    ages: Array | None = None  # in a forecast, how many rows a series has had since its first target value
    is_given_ahead: Array | None = None  # whether the file has the known values that this row's inputs hold
    plans: Array | None = None  # by series and step after its last target, whether the file has a row
    files: dict[int, Path] | None = None  # of images, by their row. One that is broken is missing from `order`
    is_backtest: bool = False  # a forecast is wanted from every window

    @property
    def series(self) -> Array:
        """The number of each row's series, in a log."""
        assert self.order is not None
        return np.zeros(len(self.order), int) if self.groups is None else self.groups

    def take(self, rows: Array) -> "Samples":
        """Give some of a table's rows, before any windows are made of them."""
        assert isinstance(self.x, dict)
        by_row = {name: getattr(self, name) for name in ("y", "groups", "order", "times", "is_given_ahead")}
        others = {name: own[rows] for name, own in by_row.items() if own is not None}
        return replace(self, x={name: own[rows] for name, own in self.x.items()}, **others)


@dataclass(frozen=True)
class Stream:
    """A split that each trial gets by calling a function of the space, and a look at its start."""

    function: str
    input_shape: Nested[Shape]
    first_targets: Nested[Array]


@dataclass
class Dataset:
    """What every source of data gives, whether that is a file, arrays in memory or `load_data`."""

    layout: Layout | None  # None for `load_data`, and for several inputs or outputs: nothing is scaled or renumbered
    task: str | None = None
    sources: Sequence[Path] = ()  # whose change a resumed study should notice
    splits: dict[str, Split[Array] | Stream] = field(default_factory=dict)  # train, and perhaps validation and test
    usable: dict[str, Array] = field(default_factory=dict)  # by split: see `Samples`
    histories: dict[str, History] = field(default_factory=dict)  # likewise
    groups: Array | None = None  # of the train split
    times: Array | None = None  # likewise
    label_type: str | None = None  # of a table's target, if its file has types: see `Target`

    @property
    def rows(self) -> int:
        """Of the train split, which is arrays."""
        train = self.splits["train"]
        assert isinstance(train, Split)
        return train.rows

    def add(self, name: str, samples: Samples) -> "Dataset":
        assert samples.y is not None
        is_table = isinstance(samples.x, dict)  # whose reader has checked it, and keeps its text as objects
        split = Split(samples.x, samples.y, samples.weights)
        self.splits[name] = split if is_table else checked_split(split, name)
        if samples.usable is not None:
            self.usable[name] = samples.usable
        if samples.history is not None:
            self.histories[name] = samples.history
        if name == "train":
            self.groups, self.times = samples.groups, samples.times
        return self
