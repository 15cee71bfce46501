"""Scaling, imputation and vocabularies: fitted on training rows, and applied to all.

`worker/serving.py` does the same in Keras layers, for the exported model.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.mapped import large_file_behind
from nas_runner.data.splits import Array
from nas_runner.data.text import spelled_as

MOST_CATEGORIES = 100
_PERIODS = (1.0, 7.0, 365.25)  # days
_VALUES_FITTED_ON = 20 * 10**6


@dataclass(frozen=True)
class Feature:
    """What one column of a table becomes."""

    column: str
    vocabulary: list[str] | None = None  # one-hot; any other text is all zeros
    mean: float = 0.0
    scale: float | None = None  # None: the value itself is no input
    fill: float = 0.0
    marks_missing: bool = False
    periods: tuple[float, ...] = ()  # each gives a sine and a cosine

    def encode(self, values: Array) -> list[Array]:
        if self.vocabulary is not None:
            values = spelled_as(values, self.vocabulary)
            return [values == word for word in self.vocabulary]
        missing = np.isnan(values)
        filled = np.where(missing, self.fill, values).astype(np.float32)
        parts = [(filled - np.float32(self.mean)) * np.float32(1 / self.scale)] if self.scale else []
        for period in self.periods:
            angle = filled % np.float32(period) * np.float32(2 * np.pi / period)
            parts += [np.sin(angle), np.cos(angle)]
        return parts + [missing] * self.marks_missing


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    features: tuple[Feature, ...] = ()  # of a table
    mean: list[float] | None = None  # of other data, along its last axis; None leaves it as it is
    scale: list[float] | None = None

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> "Recipe":
        features = tuple(Feature(**entry) for entry in document["features"])
        return cls(Layout.from_dict(document["layout"]), features, document["mean"], document["scale"])

    @property
    def changes_inputs(self) -> bool:
        return bool(self.features or self.mean)

    def encode(self, x: Any) -> Array:
        if self.features:
            parts = [part for feature in self.features for part in feature.encode(x[feature.column])]
            return np.stack(parts, axis=-1, dtype=np.float32)
        if self.mean is None or self.scale is None:
            return np.asarray(x)
        scaled: Array = np.subtract(x, np.array(self.mean, np.float32), dtype=np.float32)
        scaled *= 1 / np.array(self.scale, np.float32)
        return np.nan_to_num(scaled, copy=False)  # padding becomes the mean


def fit_recipe(layout: Layout, x: Any, rows: Array, *, scale: bool) -> Recipe:
    if layout.kind == "table":
        features = (_fit_feature(column, x[column.name][rows], column in layout.clock) for column in layout.columns)
        return Recipe(layout, tuple(features))
    if layout.kind != "series" and (not scale or x.dtype.kind not in "iuf" or large_file_behind(x)):
        return Recipe(layout)
    if x.dtype == np.uint8 and x.ndim > 2:
        return Recipe(layout, (), [0.0], [255.0])
    sample = x[rows[:: 1 + len(rows) * x[0].size // _VALUES_FITTED_ON]]
    by_channel = x.ndim == 2 or layout.kind == "series" or 0 < x.shape[-1] < x.shape[-2] * (x.ndim > 2)
    sample = np.ma.masked_invalid(sample.reshape(-1, x.shape[-1] if by_channel else 1).astype(np.float64))
    mean, spread = sample.mean(axis=0).filled(0), sample.std(axis=0).filled(0)
    if layout.kind != "series" and is_near_unit_scale(mean, spread):
        return Recipe(layout)
    return Recipe(layout, (), mean.tolist(), np.where(spread > 0, spread, 1).tolist())


def input_names(layout: Layout) -> dict[str, str]:
    """Each column's input in the exported model, where Keras allows no slash."""
    names: dict[str, str] = {}
    for column in layout.columns:
        name = column.name.replace("/", "_")
        names[column.name] = f"{name}_{len(names)}" if name in names.values() else name
    return names


def is_near_unit_scale(mean: Array, spread: Array) -> bool:
    return bool(np.abs(mean).max() <= 3 and 0.05 <= spread.max() <= 3)


def _fit_feature(column: Column, values: Array, orders_the_rows: bool) -> Feature:
    if column.kind == "category":
        return Feature(column.name, sorted(word for word, _ in Counter(values.tolist()).most_common(MOST_CATEGORIES)))
    known = values[~np.isnan(values)]
    if not len(known):
        return Feature(column.name, scale=1.0)
    periods = [period for period in _PERIODS if np.ptp(known) >= 2 * period and np.ptp(known % period) > 0]
    periods = {"date": periods, "time": [1.0]}.get(column.kind, [])
    # Later rows lie beyond every date that was trained on, so only its cycles carry over.
    has_trend = column.kind == "number" or (column.kind == "date" and not orders_the_rows)
    return Feature(
        column.name,
        mean=float(known.mean()),
        scale=(float(known.std()) or 1.0) if has_trend else None,
        fill=float(np.median(known)),
        marks_missing=len(known) < len(values) or not (has_trend or periods),
        periods=tuple(periods),
    )
