"""Keep a slow, optional package out of an import."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hidden(package: str) -> Iterator[bool]:
    """Importing it fails meanwhile. Gives False, and does nothing, if it has been imported already."""
    is_hidden = package not in sys.modules
    if is_hidden:
        sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield is_hidden
    finally:
        if is_hidden:
            del sys.modules[package]
