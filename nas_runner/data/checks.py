"""Check a dataset's splits and targets, whatever their source, and say what would make its scores mislead."""

import numpy as np

from nas_runner.data.dataset import Dataset
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.partitions import Partition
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


def _unlike_training(recipe: Recipe, x: dict[str, Array], held_out: Array) -> str | None:
    far = [
        repr(each.column)
        for each in recipe.features
        if isinstance(each, Numbers)
        and each.scale
        and each.column not in recipe.layout.scaled_by_window
        and (np.abs(x[each.column][held_out] - each.mean) > _MOST_SPREADS * each.scale).any()
    ]
    if not far:
        return None
    return (
        f"Some validation rows lie far outside the training rows in {first_few(far, 5)}, and may decide the score "
        "alone. Correct them, or --drop the column."
    )
