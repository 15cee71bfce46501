"""The isolation modes by name."""

import sys

from nas_runner.jobs.isolation.base import Isolation
from nas_runner.jobs.isolation.clear_session import ClearSessionIsolation
from nas_runner.jobs.isolation.fork import ForkIsolation
from nas_runner.jobs.isolation.spawn import SpawnIsolation

MODES: dict[str, type[Isolation]] = {
    "fork": ForkIsolation,
    "spawn": SpawnIsolation,
    "clear-session": ClearSessionIsolation,
}
# On macOS, system libraries that the backends load do not survive a fork.
DEFAULT_MODE = "fork" if sys.platform == "linux" else "spawn"
