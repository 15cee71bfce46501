"""The range of the values that training saw, against which later files are checked."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.utils.words import plain_number


@dataclass(frozen=True)
class Extent:
    low: float
    high: float
    whole: bool = False  # every value was a whole number

    @classmethod
    def of(cls, values: Array) -> Self | None:
        known = values[~np.isnan(values)]
        return cls(float(known.min()), float(known.max()), bool((known % 1 == 0).all())) if known.size else None

    @property
    def size(self) -> float:
        return max(abs(self.low), abs(self.high))

    def share_inside(self, values: Array) -> float:
        """Give the share of the values that could well have been among those of training."""
        known = values[~np.isnan(values)]
        inside = (known >= self.low - abs(self.low) / 2) & (known <= self.high + abs(self.high) / 2)
        return float(inside.mean()) if known.size else 1.0

    def far_outside(self, values: Array) -> Array:
        """Mark the values that lie outside by more than the range is wide, or are a tenth of the least."""
        width = self.high - self.low or self.size
        far = (values > self.high + width) | (values < self.low - width)
        too_small = (values < self.low / 10) & (self.low > 0)
        # A few small values are usual. Where most are, the file has another unit.
        return np.asarray(far | too_small if too_small.mean() > 0.5 else far)

    def __str__(self) -> str:
        return f"{plain_number(self.low, 6)} to {plain_number(self.high, 6)}"
