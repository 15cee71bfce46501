"""Series, images and other arrays: standardise them along their last axis."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nas_runner.data.mapped import large_file_behind
from nas_runner.data.nested import Array

if TYPE_CHECKING:
    from keras import KerasTensor

_VALUES_FITTED_ON = 20 * 10**6
_ROUNDING = 2e-7  # of a 32-bit float


@dataclass(frozen=True)
class Scaling:
    mean: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, x: Array, rows: Array, *, is_series: bool) -> Self | None:
        """Give None for arrays that are best left as they are. Series never are, since their padding is NaN."""
        if not is_series and (x.dtype.kind not in "iuf" or large_file_behind(x)):
            return None
        if x.dtype == np.uint8 and x.ndim > 2:
            return cls([0.0], [255.0])
        sample = x[rows[:: 1 + len(rows) * x[0].size // _VALUES_FITTED_ON]]
        by_channel = x.ndim == 2 or is_series or (x.ndim > 2 and 0 < x.shape[-1] < x.shape[-2])
        sample = np.ma.masked_invalid(sample.reshape(-1, x.shape[-1] if by_channel else 1).astype(np.float64))
        mean, spread = sample.mean(axis=0).filled(0), sample.std(axis=0).filled(0)
        if not is_series and is_near_unit_scale(mean, spread):
            return None
        return cls(mean.tolist(), [*map(scale_for, mean.tolist(), spread.tolist())])

    def encode(self, x: Array) -> Array:
        scaled: Array = np.subtract(x, np.array(self.mean, np.float32), dtype=np.float32)
        scaled *= 1 / np.array(self.scale, np.float32)
        return np.nan_to_num(scaled, copy=False)  # padding becomes the mean

    def layers(self, x: "KerasTensor") -> "KerasTensor":
        from keras import layers, ops

        centred = layers.Rescaling(1.0, [-mean for mean in self.mean])(x)
        return ops.nan_to_num(layers.Rescaling([1 / scale for scale in self.scale])(centred))


def is_near_unit_scale(mean: Array, spread: Array) -> bool:
    return bool(np.abs(mean).max() <= 3 and 0.05 <= spread.max() <= 3)


def scale_for(mean: float, spread: float) -> float:
    """Give what to divide by. The spread of a constant is not 0 but a rounding error, such as 1e-17."""
    return spread if spread > max(_ROUNDING * abs(mean), 1e-30) else max(1.0, spread)


def from_bytes(pixels: Any) -> Any:
    """Do to an array or a tensor of pixels what `Scaling` does."""
    if isinstance(pixels, np.ndarray):
        return Scaling([0.0], [255.0]).encode(pixels)
    from keras import ops

    return ops.cast(pixels, "float32") * (1 / np.float32(255))
