"""Find and call the functions of a user's file."""

import inspect
from collections.abc import Callable
from types import ModuleType


def function_in(module: ModuleType, name: str) -> Callable[..., object] | None:
    found = getattr(module, name, None)
    return found if callable(found) else None


def accepts(function: Callable[..., object], count: int) -> bool:
    """Say whether to pass this many arguments. An optional one is filled only if it is named as ours are."""
    try:
        bound = inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    parameters = bound.signature.parameters
    return all(
        parameters[name].default is inspect.Parameter.empty or name in ("trial", "spec") for name in bound.arguments
    )
