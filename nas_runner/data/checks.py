"""Check a dataset's splits and targets, whatever their source, and say what would make its scores mislead."""

import math
from collections import Counter
from operator import itemgetter

import numpy as np

from nas_runner.data.dataset import Dataset
from nas_runner.data.mapped import large_file_behind
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.partitions import Partition
from nas_runner.data.problems import problem_of
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target, plain_labels
from nas_runner.data.transforms.numbers import Numbers
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.utils.words import first_few

_MOST_SPREADS = 1000  # from the training rows' mean


def warnings_about(
    dataset: Dataset, targets: Nested[Target], part: Partition | None, recipe: Recipe | None
) -> list[str]:
    train = dataset.splits["train"]
    if not isinstance(train, Split):
        return []
    rows = dataset.usable.get("train", slice(None))
    ys: list[Array] = leaves(train.y)
    warnings = [_lone_classes(target, y[rows]) for target, y in zip(leaves(targets), ys, strict=True)]
    for name in ("validation", "test"):
        split = dataset.splits.get(name)
        if isinstance(split, Split):
            scored = split.map(itemgetter(problem_of(dataset.layout).scored_rows(dataset.usable.get(name))))
            warnings.append(_seen_in_training(name, scored, train))
    if part and recipe and isinstance(train.x, dict):
        warnings.append(_unlike_training(recipe, train.x, part.validation))
    return [f"Warning: {warning}" for warning in warnings if warning]


def _lone_classes(target: Target, y: Array) -> str | None:
    if not target.classes or y.size != len(y):
        return None
    labels, counts = np.unique(plain_labels(y), return_counts=True)
    lone = [repr(label) for label in labels[counts == 1].tolist()]
    if not lone:
        return None
    return (
        f"{'A class has' if len(lone) == 1 else 'Some classes have'} only one row, too few to both learn and score: "
        f"{first_few(lone, 5)}. Correct a label that is misspelt; if the target is a quantity, pass --task regression."
    )


def _seen_in_training(name: str, split: Split[Array], train: Split[Array]) -> str | None:
    if any(large_file_behind(array) for array in (*train.leaves, *split.leaves)):
        return None
    known = Counter(_row_hashes(train))
    seen = sum(row in known for row in _row_hashes(split))
    # Data of few distinct values repeats by itself, as often within the training rows as across the splits.
    usual = sum(count for count in known.values() if count > 1) / train.rows
    chance = 3 * math.sqrt(usual * (1 - usual) / split.rows)
    if seen / split.rows <= usual + chance + 0.02:
        return None
    return (
        f"{seen:,} of the {split.rows:,} {name} rows are training rows too, so the {name} score will be too good. "
        "Give rows that the model does not train on."
    )


def _row_hashes(split: Split[Array]) -> list[int]:
    hashes = [0] * split.rows
    for array in leaves(split.x):
        if array.dtype.kind not in "biuf":
            rows = [hash(str(row)) for row in array.tolist()]
        elif array.ndim > 1:  # as the model gets them, whatever type each file has
            rows = [hash(row.astype(np.float32).tobytes()) for row in array]
        else:
            rows = array.astype(np.float32).view(np.uint32).tolist()  # by its bits, so that NaN equals NaN
        hashes = [*map(hash, zip(hashes, rows, strict=True))]
    return hashes


def _unlike_training(recipe: Recipe, x: dict[str, Array], held_out: Array) -> str | None:
    far = [
        repr(each.column)
        for each in recipe.features
        if isinstance(each, Numbers)
        and each.scale
        and (np.abs(x[each.column][held_out] - each.mean) > _MOST_SPREADS * each.scale).any()
    ]
    if not far:
        return None
    return (
        f"Some validation rows lie far outside the training rows in {first_few(far, 5)}, and may decide the score "
        "alone. Correct them, or --drop the column."
    )
