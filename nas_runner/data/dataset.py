"""A study's data as it was read, before any scaling, and what was understood of its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nas_runner.data.extent import Extent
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


@dataclass(frozen=True)
class Layout:
    """What was understood of the training file, so that later files are read in the same way."""

    kind: str  # table, series, images or arrays; unknown if a script loaded the data itself
    shape: tuple[int, ...] = ()  # of one sample. The rest is about tables
    columns: tuple[Column, ...] = ()  # the inputs
    target: Column | None = None  # of a forecast, the first
    names: tuple[str, ...] = ()  # all the file's columns, by which one with no header is read
    clock: tuple[Column, ...] = ()  # whose sum orders the rows
    group: str | None = None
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
    history: Array | None = None  # if later rows are predicted, the target's last known value at each row
    files: dict[int, Path] | None = None  # of images, by their row. One that is broken is missing from `order`
    is_backtest: bool = False  # a forecast is wanted from every window

    @property
    def series(self) -> Array:
        """The number of each row's series, in a log."""
        assert self.order is not None
        return np.zeros(len(self.order), int) if self.groups is None else self.groups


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
    histories: dict[str, Array] = field(default_factory=dict)  # likewise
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
