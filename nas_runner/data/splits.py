"""One split of the data, and the checks of what a user gave as one."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nas_runner.data.nested import Array, Nested, leaves, map_leaves, named_leaves
from nas_runner.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")
# A longer list of arrays is a list of samples, not a model's several inputs.
_MOST_LISTED_INPUTS = 16
_MOST_DENSE_BYTES = 2 * 10**9


class Split(NamedTuple, Generic[T]):
    """Inputs, targets and weights: as arrays, as tensors, or as the names of the files that hold them."""

    x: Nested[T]
    y: Nested[T]
    weights: Nested[T] | None = None

    @property
    def rows(self) -> int:
        return len(np.asarray(self.leaves[0]))

    @property
    def leaves(self) -> list[T]:
        return [*leaves(self.x), *leaves(self.y), *leaves(self.weights)]

    def map(self, function: Callable[[T], R]) -> "Split[R]":
        x, y = map_leaves(function, self.x), map_leaves(function, self.y)
        return Split(x, y, None if self.weights is None else map_leaves(function, self.weights))

    def for_keras(self) -> tuple[object, ...]:
        parts = (tuple(part) if isinstance(part, list) else part for part in self)  # tf.data stacks lists
        return tuple(part for part in parts if part is not None)


def checked_split(given: object, name: str) -> Split[Array]:
    """Turn a user's `(x, y)` or `(x, y, weights)` into arrays of one length, or say what is wrong."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3) or given[0] is None or given[1] is None:
        raise UsageError(
            f"The {name} data must be (x, y), (x, y, weights), or a top-level function that returns a "
            "tf.data.Dataset, a DataLoader, a PyDataset or a generator (the function itself, not its result), but is "
            f"{_sketch(given)}."
        )
    weights = None if len(given) == 2 or given[2] is None else as_part(given[2], f"{name} weights")
    split = Split(as_part(given[0], f"{name} x"), as_part(given[1], f"{name} y"), weights)
    lengths = {label: len(array) for label, array in _labelled(split).items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{label} has {length}" for label, length in lengths.items())
        raise UsageError(f"The {name} arrays differ in length: {counts} rows. Give each one row a sample.")
    if split.rows == 0:
        raise UsageError(f"The {name} data has no rows.")
    return split


def check_alike(train: Split[Array], other: Split[Array], name: str) -> None:
    """Refuse a validation or test split that a model built for `train` could not take."""
    expected, found = (_sample_shapes(split) for split in (train, other))
    if expected != found:
        raise UsageError(f"The {name} samples are shaped {found}, but the train samples {expected}. Make them alike.")


def _labelled(split: Split[Array]) -> dict[str, Array]:
    return {k: v for field, part in split._asdict().items() for k, v in named_leaves(part, field).items()}


def _sample_shapes(split: Split[Array]) -> dict[str, tuple[int, ...]]:
    return {label: array.shape[1:] for label, array in _labelled(split._replace(weights=None)).items()}


def as_part(part: object, name: str) -> Nested[Array]:
    if isinstance(part, dict):
        if not part or not all(isinstance(key, str) for key in part):
            raise UsageError(f"The {name} dict must map the names of inputs or outputs to arrays.")
        return {key: _as_array(value, f"{name}[{key!r}]") for key, value in part.items()}
    entries = part if isinstance(part, list | tuple) else []
    if 0 < len(entries) <= _MOST_LISTED_INPUTS and all(len(getattr(entry, "shape", ())) > 0 for entry in entries):
        return [_as_array(entry, f"{name}[{index}]") for index, entry in enumerate(entries)]
    return _as_array(part, name)


def as_dense(value: Any, name: str) -> Any:
    """Fill in the zeros of one of SciPy's sparse matrices, and leave any other value as it is."""
    if not hasattr(value, "toarray"):
        return value
    if (size := math.prod(value.shape) * value.dtype.itemsize) > _MOST_DENSE_BYTES:
        raise UsageError(
            f"The {name} is a sparse matrix, which would take {size / 1e9:,.1f} GB with its zeros filled in. "
            "Give fewer columns, or return a generator of batches from the space's load_data()."
        )
    return value.toarray()


def _as_array(value: object, name: str) -> Array:
    value = as_dense(value, name)
    try:
        array = np.asarray(value)
        if array.dtype == object:
            all_text = all(isinstance(entry, str) for entry in array.flat)
            array = array.astype(str if all_text else float)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"The {name} is not an array of numbers or of text ({error}). "
            "Pad samples to one shape, and encode columns that mix text and numbers."
        ) from None
    if array.ndim == 0 or array.dtype.kind not in "biufcUS":
        raise UsageError(f"The {name} must be an array of numbers or text, a row a sample, but is {_sketch(value)}.")
    return array


def _sketch(value: object) -> str:
    size = f" of {len(value)} items" if isinstance(value, tuple | list | dict) else ""
    return "None" if value is None else f"a {type(value).__name__}{size}"
