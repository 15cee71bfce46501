"""Run as many trials on a GPU as keep it busy and fit in its memory. One small model uses a sliver of a large card."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from nas_runner.diagnosis.telemetry import capacity
from nas_runner.diagnosis.telemetry.gpu import Gpus, Load
from nas_runner.jobs.isolation.base import Slot
from nas_runner.jobs.protocol import Finished
from nas_runner.jobs.running_job import RunningJob
from nas_runner.options.settings.settings import Settings

_LOOK_SECONDS = 0.25
_FEWEST_LOOKS = 5  # NVML's utilisation can be a second old
_LOOKS_KEPT, _TRIALS_KEPT = 240, 20
_HOST_BYTES_A_TRIAL = 2.5e9  # CUDA's libraries take more than a model on a CPU does
_SHARE_OF_MEMORY = 0.7  # the rest is for a trial that is larger than any so far
_ON_THE_CARD = ("training", "validation")


class Slots:
    """The slots in which trials may start. These never change."""

    def __init__(self, slots: list[Slot]) -> None:
        self._slots = slots

    def open(self, running: Sequence[RunningJob]) -> list[Slot]:
        return self._slots

    def note(self, result: Finished) -> None:
        """Learn from a trial that has ended."""


class SharedGpus(Slots):
    """Starts with one trial on each card, and follows what trials turn out to need of it."""

    def __init__(self, slots: list[Slot], gpus: Gpus, most_a_card: int) -> None:
        super().__init__(slots)
        self._gpus, self._most, self._looked_at = gpus, most_a_card, -math.inf
        self._cards = {slot: _Card(gpus.load(str(slot.gpu))) for slot in slots}
        self._shares_on_card = deque[float](maxlen=_TRIALS_KEPT)  # of each trial's time

    def open(self, running: Sequence[RunningJob]) -> list[Slot]:
        if time.monotonic() - self._looked_at >= _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            for first, card in self._cards.items():
                phases = [job.phase for job in running if job.job.slot.gpu == first.gpu]
                card.look(self._gpus.load(str(first.gpu)), phases)
        allowed = {
            first: min(self._most, card.trials_wanted(self._shares_on_card)) for first, card in self._cards.items()
        }
        threads = max(1, capacity.usable_cores() // sum(allowed.values()))
        return [
            replace(first, index=first.index + turn * len(allowed), threads=threads, cores=())
            for turn in range(max(allowed.values()))
            for first, count in allowed.items()
            if turn < count
        ]

    def note(self, result: Finished) -> None:
        if on_card := sum(result.seconds.get(phase, 0.0) for phase in _ON_THE_CARD):
            self._shares_on_card.append(on_card / sum(result.seconds.values()))


class _Card:
    def __init__(self, at_start: Load | None) -> None:
        self._free_bytes = at_start.free_bytes if at_start else 0
        self._utilisations = deque[float](maxlen=_LOOKS_KEPT)  # of one trial that trains
        self._sizes = deque[float](maxlen=_LOOKS_KEPT)  # of one trial, in bytes

    def look(self, load: Load | None, phases: list[str]) -> None:
        if load and phases:
            self._sizes.append((self._free_bytes - load.free_bytes) / len(phases))
        if load and (training := sum(phase in _ON_THE_CARD for phase in phases)):
            self._utilisations.append(load.utilisation / training)

    def trials_wanted(self, shares_on_card: Sequence[float]) -> int:
        """Count the trials that would fill its time, or else its memory. Ended ones trained for these shares."""
        if not self._sizes or not (shares_on_card or len(self._utilisations) >= _FEWEST_LOOKS):
            return 1
        needed = fmean(self._utilisations or [1.0]) * fmean(shares_on_card or [1.0])
        by_memory = int(_SHARE_OF_MEMORY * self._free_bytes / max(*self._sizes, 1))
        return max(1, min(round(1 / max(needed, 1e-3)), by_memory))


def slots_to_open(settings: Settings, slots: list[Slot], gpus: Gpus) -> Slots:
    """`slots` has one for each GPU, unless the user has said how many trials run at once."""
    if settings.workers or settings.trials_per_gpu or settings.ray or not slots[0].gpu:
        return Slots(slots)
    by_memory = capacity.memory()[0] / (settings.memory_limit or _HOST_BYTES_A_TRIAL)
    return SharedGpus(slots, gpus, max(1, int(min(capacity.usable_cores(), by_memory) / len(slots))))
