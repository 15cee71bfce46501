"""What was understood of a data file, so that later files are read in the same way."""

from dataclasses import dataclass, field
from typing import Any

from nas_runner.data.splits import Array


@dataclass(frozen=True)
class DataOptions:
    seed: int
    validation_split: float = 0.2
    task: str | None = None
    split: str | None = None  # stratified, time or group
    folds: int | None = None
    target: str | None = None
    drop: tuple[str, ...] = ()
    na_values: tuple[str, ...] = ()
    group: str | None = None
    window: int | None = None
    horizon: int | None = None
    scale: bool = True  # unless the model does so itself

    @property
    def how_to_split(self) -> str:
        return self.split or ("group" if self.group else "time" if self.window else "stratified")


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # number, category, date or time
    form: str | None = None  # a number's decimal mark, or whether a date has its day or its month first


@dataclass(frozen=True)
class Layout:
    kind: str  # table, series, images or arrays
    shape: tuple[int, ...] = ()  # of one sample. The rest is about tables
    columns: tuple[Column, ...] = ()  # the inputs
    target: Column | None = None
    names: tuple[str, ...] = ()  # all the file's columns, by which one with no header is read
    clock: tuple[Column, ...] = ()  # whose sum orders the rows
    group: str | None = None
    na_values: tuple[str, ...] = ()
    window: int | None = None
    horizon: int = 0

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> "Layout":
        changes: dict[str, Any] = {name: tuple(document[name]) for name in ("shape", "names", "na_values")}
        changes |= {name: tuple(Column(**entry) for entry in document[name]) for name in ("columns", "clock")}
        changes["target"] = document["target"] and Column(**document["target"])
        return cls(**document | changes)


@dataclass(frozen=True)
class Samples:
    """Rows as they were read, before any scaling. A table's `x` is a dict of columns."""

    x: Any
    y: Array | None
    usable: Array | None = None  # with a window, the rows at which one ends
    groups: Array | None = None
    order: Array | None = None  # the file's row behind each of these, if they were sorted or thinned


@dataclass(frozen=True)
class FileData:
    layout: Layout
    splits: dict[str, Samples]  # train, and perhaps validation and test
    task: str | None = None
    sources: list[Any] = field(default_factory=list)
