"""Work on a model's inputs or outputs, which may be one thing, or a dict or list of such things."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")
U = TypeVar("U")
R = TypeVar("R")
Array = NDArray[Any]
Nested: TypeAlias = T | dict[str, T] | list[T]


def map_leaves(function: Callable[[T], R], part: Nested[T]) -> Nested[R]:
    if isinstance(part, dict):
        return {key: function(leaf) for key, leaf in part.items()}
    if isinstance(part, list):
        return [function(leaf) for leaf in part]
    return function(part)


def map_pairs(function: Callable[[T, U], R], part: Nested[T], other: Nested[U]) -> Nested[R]:
    """Apply `function` to each leaf of `part`, with the leaf in the same place of `other`."""
    others = named_leaves(other, "")
    results = (function(leaf, others[name]) for name, leaf in named_leaves(part, "").items())
    return map_leaves(lambda _: next(results), part)


def named_leaves(part: Nested[T] | None, name: str) -> dict[str, T]:
    if isinstance(part, dict):
        return {f"{name}[{key!r}]": leaf for key, leaf in part.items()}
    if isinstance(part, list):
        return {f"{name}[{index}]": leaf for index, leaf in enumerate(part)}
    return {} if part is None else {name: part}


def leaves(part: Nested[T] | None) -> list[T]:
    return list(named_leaves(part, "").values())
