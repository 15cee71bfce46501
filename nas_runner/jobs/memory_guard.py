"""Choose the trial to end when memory runs out, before the kernel has to choose a victim."""

from collections.abc import Sequence
from dataclasses import dataclass

from nas_runner.diagnosis.telemetry import capacity
from nas_runner.jobs.isolation.base import Isolation


@dataclass(frozen=True)
class Victim:
    index: int
    reason: str
    would_fit_alone: bool


def choose_victim(sizes: Sequence[float], isolation: Isolation) -> Victim | None:
    available, total = capacity.memory()
    size = max(sizes, default=0)
    if not size or available > min(0.1 * total, 1e9, size):
        return None
    if isolation.is_freeing_memory() or capacity.memory()[0] > 2 * available:
        return None
    reason = f"it used {size / 1e6:,.0f} MB when the machine had {available / 1e6:,.0f} MB left"
    return Victim(sizes.index(size), reason, sum(sizes) - size >= size / 4)
