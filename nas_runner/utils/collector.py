"""Hold off Python's garbage collector for a moment."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_collections() -> Iterator[None]:
    if not gc.isenabled():  # another thread may turn it on again meanwhile, and that must stand
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
