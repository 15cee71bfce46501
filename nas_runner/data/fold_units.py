"""Each fold of an ensemble is scaled by its own training rows, yet all its models must take and give the same numbers.

So a fold shares the columns and words of the first, and its model is saved between two changes of units.
"""

from dataclasses import dataclass, replace
from itertools import accumulate

import msgspec
import numpy as np

from nas_runner.data.manifest import Manifest
from nas_runner.data.nested import Array
from nas_runner.data.targets import Target
from nas_runner.data.transforms.numbers import Numbers
from nas_runner.data.transforms.recipe import ColumnTransform, Recipe


@dataclass(frozen=True)
class Affine:
    """Gives x * scale + offset along the last axis. Where the flag at `flags` marks a gap, `fill` is added."""

    scale: Array
    offset: Array
    flags: list[int] | None = None
    fill: Array | None = None

    def __call__(self, x: Array) -> Array:
        y = x * self.scale + self.offset
        return np.asarray(y if self.fill is None else y + x[..., self.flags] * self.fill, np.float32)


def with_statistics_of(own: Manifest, shared: Manifest) -> Manifest:
    """Give a fold's manifest the inputs that `shared` has, since the fold may lack a word or a gap of another's."""
    recipe, target = shared.recipe, own.targets
    if recipe and own.recipe:
        features = tuple(map(_with_own_numbers, recipe.features, own.recipe.features))
        is_alike = recipe.scaling and own.recipe.scaling and len(recipe.scaling.mean) == len(own.recipe.scaling.mean)
        recipe = replace(recipe, features=features, scaling=own.recipe.scaling if is_alike else recipe.scaling)
    if isinstance(target, Target) and isinstance(shared.targets, Target):
        # One negative row shows that there may be more, whichever fold it is in.
        target = replace(target, is_never_negative=shared.targets.is_never_negative)
    return Manifest(shared.input_shape, target, recipe=recipe)


def input_change(first: Manifest, fold: Manifest) -> Affine | None:
    """Give what turns the first fold's inputs into another's; None if they are the same."""
    ours, theirs = first.recipe, fold.recipe
    if ours is None or theirs is None or ours == theirs:
        return None
    if ours.scaling and theirs.scaling:
        scale = np.array(theirs.scaling.scale)
        return Affine(ours.scaling.scale / scale, np.subtract(ours.scaling.mean, theirs.scaling.mean) / scale)
    return _change_of_columns(ours, theirs)


def output_change(first: Manifest, fold: Manifest, outputs: int) -> Affine | None:
    """Give what turns another fold's targets into the first's; None if they are the same."""
    ours, theirs = first.targets, fold.targets
    if not (isinstance(ours, Target) and isinstance(theirs, Target) and (ours.scale or theirs.scale)) or ours == theirs:
        return None
    zero, one = (ours.encode(theirs.decode(np.full(len(ours.usual or []), value))) for value in (0.0, 1.0))
    return Affine(np.resize(one - zero, outputs), np.resize(zero, outputs))  # a forecast repeats them for each step


def _with_own_numbers(shared: ColumnTransform, own: ColumnTransform) -> ColumnTransform:
    if not (isinstance(shared, Numbers) and isinstance(own, Numbers) and shared.scale and own.scale):
        return shared
    has_flag = shared.marks_missing and not shared.periods  # by which the fill alone can be changed afterwards
    return msgspec.structs.replace(shared, mean=own.mean, scale=own.scale, fill=own.fill if has_flag else shared.fill)


def _change_of_columns(ours: Recipe, theirs: Recipe) -> Affine:
    starts = [*accumulate((len(each.levels) for each in ours.features), initial=0)]
    scale, offset, fill, flags = np.ones(starts[-1]), np.zeros(starts[-1]), np.zeros(starts[-1]), [0] * starts[-1]
    for start, old, new in zip(starts, ours.features, theirs.features, strict=False):
        if isinstance(old, Numbers) and isinstance(new, Numbers) and old.scale and new.scale:
            scale[start], offset[start] = old.scale / new.scale, (old.mean - new.mean) / new.scale
            fill[start], flags[start] = (new.fill - old.fill) / new.scale, start + len(old.levels) - 1
    return Affine(scale, offset, flags, fill) if fill.any() else Affine(scale, offset)
