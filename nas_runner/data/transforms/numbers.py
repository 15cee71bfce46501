"""A table's column of numbers, dates or times: fill its gaps, standardise it, and give its cycles."""

import math
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec
import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array

if TYPE_CHECKING:
    from keras import KerasTensor

_PERIODS = (1.0, 7.0, 365.25)  # days


class Numbers(msgspec.Struct, frozen=True, tag="numbers"):
    serves: ClassVar[tuple[str, ...]] = ("number", "date", "time")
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
        periods = [period for period in _PERIODS if np.ptp(known) >= 2 * period and np.ptp(known % period) > 0]
        periods = {"date": periods, "time": [1.0]}.get(column.kind, [])
        # Later rows lie beyond every date that was trained on, so only its cycles carry over.
        has_trend = column.kind == "number" or (column.kind == "date" and column not in layout.clock)
        return cls(
            column.name,
            mean=float(known.mean()),
            scale=(float(known.std()) or 1.0) if has_trend else None,
            fill=float(np.median(known)),
            marks_missing=len(known) < len(values) or not (has_trend or periods),
            periods=tuple(periods),
        )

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

    def layers(self, values: "KerasTensor") -> list["KerasTensor"]:
        from keras import ops

        values = ops.expand_dims(values, -1)
        filled = ops.nan_to_num(values, nan=self.fill)
        parts = [(filled - self.mean) * (1 / self.scale)] if self.scale else []
        for period in self.periods:
            angle = ops.mod(filled, period) * (2 * math.pi / period)
            parts += [ops.sin(angle), ops.cos(angle)]
        return [*parts, ops.cast(ops.isnan(values), "float32")] if self.marks_missing else parts
