"""Array splits: checking what a user gave, and holding out validation rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas_runner.errors import UsageError

Array = NDArray[Any]
# A longer list of arrays is a list of samples, not a model's several inputs.
_MOST_LISTED_INPUTS = 16


class Split(NamedTuple):
    """Each part is an array, or a dict or list of arrays."""

    x: Any
    y: Any
    weights: Any = None

    @property
    def rows(self) -> int:
        return len(leaves(self.x)[0])

    def map(self, function: Callable[[Any], Any]) -> "Split":
        return Split(*(map_leaves(function, part) for part in self))

    def for_keras(self) -> tuple[Any, ...]:
        parts = (tuple(part) if isinstance(part, list) else part for part in self)  # tf.data stacks lists
        return tuple(part for part in parts if part is not None)


def map_leaves(function: Callable[..., Any], part: Any, *others: Any) -> Any:
    """Apply `function` to each array of `part`, and to the matching entry of each of `others`."""
    if part is None:
        return None
    if isinstance(part, dict):
        return {key: function(part[key], *(other[key] for other in others)) for key in part}
    if isinstance(part, list):
        return [function(*entries) for entries in zip(part, *others, strict=True)]
    return function(part, *others)


def named_leaves(part: Any, name: str) -> dict[str, Any]:
    if isinstance(part, dict):
        return {f"{name}[{key!r}]": leaf for key, leaf in part.items()}
    if isinstance(part, list):
        return {f"{name}[{index}]": leaf for index, leaf in enumerate(part)}
    return {} if part is None else {name: part}


def leaves(part: Any) -> list[Any]:
    return list(named_leaves(part, "").values())


def checked_split(given: Any, name: str) -> Split:
    """Turn a user's `(x, y)` or `(x, y, weights)` into arrays of one length, or say what is wrong."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3) or given[0] is None or given[1] is None:
        raise UsageError(
            f"The {name} data must be (x, y), (x, y, weights), or a top-level function that returns a "
            "tf.data.Dataset, a PyDataset or a generator (the function itself, not its result), but is "
            f"{_sketch(given)}."
        )
    split = Split(*(_as_part(part, f"{name} {field}") for field, part in zip(Split._fields, given, strict=False)))
    lengths = {label: len(array) for label, array in _labelled(split).items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{label} has {length}" for label, length in lengths.items())
        raise UsageError(f"The {name} arrays differ in length: {counts} rows. Give each one row a sample.")
    if split.rows == 0:
        raise UsageError(f"The {name} data has no rows.")
    return split


def check_alike(train: Split, other: Split, name: str) -> None:
    """Refuse a validation or test split that a model built for `train` could not take."""
    expected, found = (_sample_shapes(split) for split in (train, other))
    if expected != found:
        raise UsageError(f"The {name} samples are shaped {found}, but the train samples {expected}. Make them alike.")


def window_rows(ends: Any, window: int | None) -> Any:
    """The rows of each window, from an array or a tensor of the rows at which they end."""
    return ends if window is None else ends[:, None] + np.arange(1 - window, 1)


def _labelled(split: Split) -> dict[str, Any]:
    return {k: v for field, part in split._asdict().items() for k, v in named_leaves(part, field).items()}


def _sample_shapes(split: Split) -> dict[str, tuple[int, ...]]:
    return {label: array.shape[1:] for label, array in _labelled(split._replace(weights=None)).items()}


def _as_part(part: Any, name: str) -> Any:
    if part is None:
        return None
    if isinstance(part, dict):
        if not part or not all(isinstance(key, str) for key in part):
            raise UsageError(f"The {name} dict must map the names of inputs or outputs to arrays.")
        return {key: _as_array(value, f"{name}[{key!r}]") for key, value in part.items()}
    listed = isinstance(part, list | tuple) and 0 < len(part) <= _MOST_LISTED_INPUTS
    if listed and all(len(getattr(entry, "shape", ())) > 0 for entry in part):
        return [_as_array(entry, f"{name}[{index}]") for index, entry in enumerate(part)]
    return _as_array(part, name)


def _as_array(value: Any, name: str) -> Array:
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


def _sketch(value: Any) -> str:
    size = f" of {len(value)} items" if isinstance(value, tuple | list | dict) else ""
    return "None" if value is None else f"a {type(value).__name__}{size}"
