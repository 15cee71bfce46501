"""A patch of another library, which is used only where that library is as we know it."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

SWITCH = "NAS_RUNNER_PATCHES_OFF"  # "all", or names with commas
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class Patch:
    name: str
    probe: Callable[[], object]  # is true, and does not raise, if the library is as the patch expects
    without: str  # what the user loses by the fallback

    def is_on(self) -> bool:
        return _is_on(self, os.environ.get(SWITCH, ""), os.getpid())


@cache
def _is_on(patch: Patch, switched_off: str, pid: int) -> bool:
    """Probe and warn once in each process: a forked worker must warn for itself, since its template cannot."""
    why = None
    if {"all", patch.name} & {name.strip() for name in switched_off.split(",")}:
        why = f"{SWITCH} says so"
    else:
        try:
            is_as_known = patch.probe()
        except Exception:
            is_as_known = False
        if not is_as_known:
            why = "this version of the library has changed what it relies on"
    if why:
        _log.warning(f"The patch '{patch.name}' is off, since {why}. {patch.without}", extra={"once": True})
    return why is None
