"""Take one reading of a trial's process, the host and the GPUs, with the probe beside it."""

import os
import time
from dataclasses import dataclass
from typing import cast

from nas_runner.diagnosis.telemetry import host, process
from nas_runner.diagnosis.telemetry.gpu import Gpus
from nas_runner.diagnosis.telemetry.probe import run_probe
from nas_runner.diagnosis.telemetry.sensors import SensorValues

# The probe holds up the supervisor, so beyond this many trials each gets a shorter one.
_FULL_PROBES = 8
_MOST_READINGS_A_SECOND = 10
_MOST_CPU_TIMES_READ = 16  # at a time, so the other trials' values are slightly older


@dataclass(frozen=True)
class _Totals:
    at: float
    own_cpu_seconds: float
    process: dict[str, float]
    host: dict[str, float]


class ReadingMeter:
    """Takes readings, in which counters become amounts or shares over the time since the same trial's last reading."""

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus
        self._last: dict[int, _Totals] = {}
        self._cpu_seen: dict[int, float] = {}
        self._placed_on: dict[int, str | None] = {}
        self._trials_cpu = 0.0

    def begin(self, pid: int, gpu: str | None = None) -> None:
        self._placed_on[pid] = gpu
        self._cpu_seen[pid] = process.cpu_seconds(pid) or 0.0
        self._last[pid] = self._totals(pid)

    def end(self, pid: int) -> None:
        if pid in self._last:
            self._count_cpu(pid)
            del self._last[pid], self._cpu_seen[pid], self._placed_on[pid]

    def is_due(self, pid: int) -> bool:
        """Say whether to take a reading: many trials are read less often than they offer to be."""
        return (
            len(self._last) <= _FULL_PROBES
            or time.monotonic() - self._last[pid].at > len(self._last) / _MOST_READINGS_A_SECOND
        )

    def read(self, pid: int, probe_seconds: float) -> SensorValues:
        core = process.last_core(pid)
        probe = run_probe(probe_seconds * min(1, _FULL_PROBES / len(self._last)), core)
        earlier, now = self._last[pid], self._totals(pid)
        self._last[pid] = now
        seconds, gpu = now.at - earlier.at, self._placed_on[pid]
        values = {
            "interval_seconds": seconds,
            "probe_seconds": probe.round_seconds,
            "clock_mhz": host.clock_mhz(core or 0),
            **_growth(earlier.process, now.process),
            **process.levels(pid),
            **host.rates(_growth(earlier.host, now.host), seconds, now.own_cpu_seconds - earlier.own_cpu_seconds),
            **host.levels(),
            "gpus": self._gpus.read(pid, [other for other, own in self._placed_on.items() if own == gpu], gpu) or None,
        }
        return cast(SensorValues, {name: value for name, value in values.items() if value is not None})

    def _totals(self, pid: int) -> _Totals:
        return _Totals(time.monotonic(), self._own_cpu_seconds(), process.counters(pid), host.counters())

    def _own_cpu_seconds(self) -> float:
        for pid in list(self._cpu_seen)[:_MOST_CPU_TIMES_READ]:
            self._count_cpu(pid)
        return self._trials_cpu + (0.0 if os.getpid() in self._cpu_seen else time.process_time())

    def _count_cpu(self, pid: int) -> None:
        seen = self._cpu_seen.pop(pid)  # which puts it last in line
        self._cpu_seen[pid] = max(seen, process.cpu_seconds(pid) or 0.0)
        self._trials_cpu += self._cpu_seen[pid] - seen


def _growth(earlier: dict[str, float], now: dict[str, float]) -> dict[str, float]:
    return {name: total - earlier[name] for name, total in now.items() if name in earlier and total >= earlier[name]}
