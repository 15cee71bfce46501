"""A table's column of numbers, dates, times or durations: fill its gaps, standardise it, and give its cycles."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec
import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array
from nas_runner.data.text import parse_number
from nas_runner.data.transforms.scaling import scale_for
from nas_runner.utils.stored import Document

if TYPE_CHECKING:
    from keras import KerasTensor

_PERIODS = (1.0, 7.0, 365.25)  # days


class Numbers(msgspec.Struct, frozen=True, tag="numbers"):
    serves: ClassVar[tuple[str, ...]] = ("number", "date", "time", "duration")
    input_type: ClassVar[str] = "float32"

    column: str
    mean: float = 0.0
    scale: float | None = None  # None: the value itself is no input
    fill: float = 0.0
    marks_missing: bool = False
    periods: tuple[float, ...] = ()  # each gives a sine and a cosine

    @classmethod
    def fit(cls, column: Column, values: Array, layout: Layout) -> Self:
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(column.name, scale=1.0)
        periods = [1.0] if column.kind == "time" else []
        if column.kind == "date":
            periods = [period for period in _PERIODS if np.ptp(known) >= 2 * period and np.ptp(known % period) > 0]
        is_clock = (column.ahead_of or column.name) in (own.name for own in layout.clock)
        if is_clock and layout.forecast and layout.forecast.spacing and layout.data_format > 2:
            # The weekday of a month's first day says nothing, but lets a model learn each month by heart.
            periods = [period for period in periods if period > 1.5 * layout.forecast.spacing.days]
        # Later rows lie beyond every date that was trained on, so only its cycles carry over.
        has_trend = column.kind in ("number", "duration") or (column.kind == "date" and not is_clock)
        mean, in_order = float(known.mean()), np.sort(known)
        return cls(
            column.name,
            mean=mean,
            scale=scale_for(mean, float(known.std())) if has_trend else None,
            fill=float(in_order[(len(known) - 1) // 2] + in_order[len(known) // 2]) / 2,  # np.median is slow on few
            marks_missing=len(known) < len(values) or not (has_trend or periods),
            periods=tuple(periods),
        )

    @property
    def levels(self) -> list[int]:
        """For each value that `encode` gives, how many it can be; 0 for a quantity."""
        return [0] * (bool(self.scale) + 2 * len(self.periods)) + [2] * self.marks_missing

    def unscaled(self) -> Self:
        return msgspec.structs.replace(self, mean=0.0, scale=1.0) if self.scale else self

    def as_input(self, values: Array, notes: list[str]) -> Array:
        """Give a file's column as the exported model takes it."""
        return values.astype(np.float32)

    def encode(self, values: Array) -> list[Array]:
        missing = np.isnan(values)
        filled = np.where(missing, self.fill, values).astype(np.float32)
        parts = [(filled - np.float32(self.mean)) * np.float32(1 / self.scale)] if self.scale else []
        for period in self.periods:
            angle = filled % np.float32(period) * np.float32(2 * np.pi / period)
            parts += [np.sin(angle), np.cos(angle)]
        return [*parts, missing] if self.marks_missing else parts

    def examples(self, count: int, random: np.random.Generator) -> Array:
        """Make up a column with gaps."""
        values = self.fill + random.standard_normal(count) * (self.scale or 1) * 0.5
        return np.where(random.random(count) < 0.1, np.nan, values).astype(np.float32)

    def describe(self, layout: Layout) -> Document:
        fields = {name: value for name, value in msgspec.structs.asdict(self).items() if name != "column"}
        return fields | {"gaps": [*_gaps(layout), *_own_gaps(layout, self.column)]}

    @classmethod
    def layers(
        cls, features: Sequence[Self], values: "KerasTensor", layout: Layout
    ) -> tuple["KerasTensor", list[list[int]]]:
        from keras import layers, ops

        is_missing = ops.isnan(values)
        for gap in _gaps(layout):
            is_missing = ops.logical_or(is_missing, ops.equal(values, gap))
        own_gaps = [_own_gaps(layout, each.column) for each in features]
        for gap in sorted({gap for own in own_gaps for gap in own}):
            is_there = layers.Rescaling([float(gap in own) for own in own_gaps])(
                ops.cast(ops.equal(values, gap), "float32")
            )
            is_missing = ops.logical_or(is_missing, ops.greater(is_there, 0))
        missing = ops.cast(is_missing, "float32")
        # Not by adding: for one window of one column, Keras makes that a BiasAdd, which TensorFlow optimises wrongly.
        filled = ops.where(is_missing, 0.0, values) - layers.Rescaling([-each.fill for each in features])(missing)
        centred = layers.Rescaling(1.0, [-each.mean for each in features])(filled)
        blocks = [layers.Rescaling([1 / (each.scale or 1) for each in features])(centred), missing]
        sine_block = {}
        for period in sorted({period for each in features for period in each.periods}):
            angle = ops.mod(filled, period) * (2 * math.pi / period)
            sine_block[period] = len(blocks)
            blocks += [ops.sin(angle), ops.cos(angle)]
        places = []
        for index, each in enumerate(features):
            used = [0] if each.scale else []
            used += [sine_block[period] + offset for period in each.periods for offset in (0, 1)]
            used += [1] if each.marks_missing else []
            places.append([block * len(features) + index for block in used])
        return ops.concatenate(blocks, axis=-1), places


def _own_gaps(layout: Layout, name: str) -> tuple[float, ...]:
    return next((column.gaps for column in layout.columns if column.name == name), ())


def _gaps(layout: Layout) -> list[float]:
    """List the numbers, such as -999, that stand for a missing value."""
    return [number for mark in layout.na_values if (number := parse_number(mark)) is not None and math.isfinite(number)]
