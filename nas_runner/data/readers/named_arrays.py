"""The arrays of a model with several inputs or outputs, which an `.npz` file holds as x.NAME and y.NAME."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from nas_runner.data.nested import Array, Nested, map_leaves
from nas_runner.data.splits import Split, checked_split
from nas_runner.errors import UsageError

T = TypeVar("T")
_PARTS = ("x", "y", "weights")


def has_named_parts(keys: list[str]) -> bool:
    return any(key.partition(".")[0] in _PARTS and "." in key for key in keys)


def by_name(part: Nested[T]) -> dict[str, T]:
    """Name each of several inputs or outputs. Those of a list are numbered from 0, and a single one is ''."""
    if isinstance(part, list):
        return {str(place): leaf for place, leaf in enumerate(part)}
    return part if isinstance(part, dict) else {"": part}


def for_a_runtime(part: Nested[T], word: str) -> dict[str, T]:
    """Name each input or output as ONNX and LiteRT have it: `input` if there is one, or `input_0` and so on."""
    return {
        name if isinstance(part, dict) else f"{word}_{name}".rstrip("_"): own for name, own in by_name(part).items()
    }


def keyed(prefix: str, part: Nested[Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}" if name else prefix: array for name, array in by_name(part).items()}


def part_in(arrays: Mapping[str, Array], prefix: str) -> Nested[Array] | None:
    found = {key.partition(".")[2]: arrays[key] for key in arrays if key.partition(".")[0] == prefix}
    places = [*map(str, range(len(found)))]
    if found.keys() == set(places):
        return [found[place] for place in places] or None
    return found.get("", found)


def split_in(arrays: Mapping[str, Array], name: str) -> Split[Array]:
    x, y, weights = (part_in(arrays, prefix) for prefix in _PARTS)
    if x is None or y is None:
        raise UsageError(f"The {name} data holds {', '.join(arrays)}, but needs both x or x.NAME, and y or y.NAME.")
    return checked_split(
        (x, y, weights[0] if isinstance(weights, list) and isinstance(y, np.ndarray) else weights), name
    )


def part_like(arrays: Mapping[str, Array], prefix: str, like: Nested[T], path: Path) -> Nested[Array]:
    """Find the arrays for a model's inputs or outputs. x.image may also be written as x_image or image."""
    found = []
    for name in by_name(like):
        pattern = rf"{prefix}[._]?{re.escape(name)}" + ("" if name.isdigit() else f"|{re.escape(name)}")
        key = next((key for key in arrays if re.fullmatch(pattern, key)), None)
        if key is None:
            wanted = ", ".join(f"{prefix}.{own}" if own else prefix for own in by_name(like))
            raise UsageError(f"{path} holds {', '.join(arrays) or 'no arrays'}, but the model needs {wanted}.")
        found.append(arrays[key])
    return map_leaves(lambda _: found.pop(0), like)
