"""Find training rows that are copies of each other. On both sides of a split, they would flatter the score."""

from collections.abc import Iterable

import numpy as np

from nas_runner.data.dataset import Dataset
from nas_runner.data.mapped import large_file_behind
from nas_runner.data.nested import Array, leaves
from nas_runner.data.splits import Split

_LEAST_SHARE = 0.01  # of the rows. Fewer copies hardly move a score
_MOST_BY_CHANCE = 0.1  # of the copies
_COMMON_SHARE = 0.1  # of the rows
_FEWEST_DISTINCT, _VALUES_LOOKED_AT = 20, 64


def first_copies(dataset: Dataset, *, of_any_row: bool) -> Array | None:
    """Give each training row the first that has the same text or the same inputs; None if each stands by itself."""
    train = dataset.splits["train"]
    if not isinstance(train, Split):
        return None
    columns = dataset.layout.columns if dataset.layout else ()
    if isinstance(train.x, dict) and (texts := [train.x[column.name] for column in columns if column.kind == "text"]):
        keys = ("\n".join(own).casefold() if any(own) else row for row, own in enumerate(zip(*texts, strict=True)))
        firsts = _firsts(keys)
        return firsts if (firsts != np.arange(train.rows)).any() else None
    arrays: list[Array] = leaves(train.x)
    return _of_equal_inputs(arrays) if of_any_row and not any(map(large_file_behind, arrays)) else None


def _of_equal_inputs(arrays: list[Array]) -> Array | None:
    count = len(arrays[0])
    firsts = np.zeros(count, int)
    for array in arrays:
        firsts = _firsts(zip(firsts.tolist(), _keys_of(array), strict=True))
        if (firsts != np.arange(count)).mean() < _LEAST_SHARE:
            return None
    # Where the columns have few values, rows are equal by chance, and so will new rows be.
    distinct = np.unique(firsts)
    tables = [array[distinct].reshape(len(distinct), -1) for array in arrays]
    columns = [column for table in tables for column in table.T[:: 1 + table.shape[1] // _VALUES_LOOKED_AT]]
    chance = np.prod([((np.bincount(_firsts(_keys_of(column))) / len(column)) ** 2).sum() for column in columns])
    by_chance = count**2 / 2 * chance
    # A row that is very common, such as one of zeros, will come again in new data too.
    firsts = np.where(np.bincount(firsts)[firsts] > _COMMON_SHARE * count, np.arange(count), firsts)
    copies = (firsts != np.arange(count)).sum()
    return firsts if len(distinct) >= _FEWEST_DISTINCT and by_chance < _MOST_BY_CHANCE * copies else None


def _keys_of(array: Array) -> list[object]:
    if array.dtype == object:
        return [*map(str, array.tolist())]
    if array.ndim == 1 and array.dtype.kind == "f":
        return [*np.nan_to_num(array, nan=np.inf).tolist()]  # so that gaps are equal
    return [hash(row.tobytes()) for row in array]


def _firsts(keys: Iterable[object]) -> Array:
    first: dict[object, int] = {}
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)])
