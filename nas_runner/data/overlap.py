"""Find validation and test rows that are training rows too, and would make a score too good."""

import math
from collections import Counter
from dataclasses import replace
from operator import itemgetter

import numpy as np

from nas_runner.data.dataset import Dataset
from nas_runner.data.mapped import large_file_behind
from nas_runner.data.nested import Array, leaves
from nas_runner.data.problems import problem_of
from nas_runner.data.splits import Split
from nas_runner.errors import UsageError


def without_training_rows(dataset: Dataset, notes: list[str]) -> Dataset:
    """Leave such rows out of those splits. What a space's own `load_data` returns is only warned of."""
    train, splits, usable = dataset.splits["train"], dict(dataset.splits), dict(dataset.usable)
    for name, split in dataset.splits.items():
        if name == "train" or not (isinstance(split, Split) and isinstance(train, Split)):
            continue
        scored = (
            split.map(itemgetter(problem_of(dataset.layout).scored_rows(usable[name]))) if name in usable else split
        )
        if (is_seen := _seen_in_training(*(_as_given(own, dataset) for own in (scored, train)))) is None:
            continue
        words = f"{is_seen.sum():,} of the {len(is_seen):,} {name} rows are training rows too"
        too_good = f"{words}, so the {name} score will be too good. Give rows that the model does not train on."
        if dataset.layout is None:
            notes.append(f"Warning: {too_good}")
            continue
        if name in usable:  # windows, which still need those rows as inputs
            usable[name] = usable[name][~is_seen]
        else:
            splits[name] = split.map(itemgetter(~is_seen))
        if is_seen.all():
            raise UsageError(too_good)
        notes.append(f"{words}, so they are not scored.")
    return replace(dataset, splits=splits, usable=usable)


def _as_given(split: Split[Array], dataset: Dataset) -> Split[Array]:
    """Leave out the inputs that come from later rows, which one file may have and another not."""
    if not (dataset.layout and isinstance(split.x, dict)):
        return split
    ahead = {column.name for column in dataset.layout.ahead}
    return split._replace(x={name: own for name, own in split.x.items() if name not in ahead})


def _seen_in_training(split: Split[Array], train: Split[Array]) -> Array | None:
    """Mark those rows, unless they are no more than chance would give."""
    if any(large_file_behind(array) for array in (*train.leaves, *split.leaves)):
        return None
    known = Counter(row_hashes(train))
    is_seen = np.array([row in known for row in row_hashes(split)])
    # Data of few distinct values repeats by itself, as often within the training rows as across the splits.
    usual = sum(count for count in known.values() if count > 1) / train.rows
    chance = 3 * math.sqrt(usual * (1 - usual) / split.rows)
    return is_seen if is_seen.mean() > usual + chance + 0.02 else None


def row_hashes(split: Split[Array]) -> list[int]:
    hashes = [0] * split.rows
    # The same inputs with another quantity are a new measurement.
    for array in (*leaves(split.x), *(y for y in leaves(split.y) if y.dtype.kind == "f")):
        if array.dtype.kind not in "biuf":
            rows = [hash(str(row)) for row in array.tolist()]
        elif array.ndim > 1:  # as the model gets them, whatever type each file has
            rows = [hash(row.astype(np.float32).tobytes()) for row in array]
        else:
            rows = array.astype(np.float32).view(np.uint32).tolist()  # by its bits, so that NaN equals NaN
        hashes = [*map(hash, zip(hashes, rows, strict=True))]
    return hashes
