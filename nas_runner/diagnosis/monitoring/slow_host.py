"""Do what `--on-slow-host` says about a slow machine: only warn, hold new trials back, or stop."""

import logging
import time

from nas_runner.diagnosis.detectors.across import NOISE
from nas_runner.diagnosis.monitoring.search_monitor import SearchMonitor
from nas_runner.diagnosis.telemetry.probe import run_probe
from nas_runner.errors import SearchError
from nas_runner.jobs.isolation.base import Slot

FIRST_PAUSE_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 300.0
_PROBE_SECONDS = 0.3
_MOST_CORES_PROBED = 4
_STRETCHED = 1.25

_log = logging.getLogger("nas_runner")


class SlowHost:
    def __init__(self, action: str, monitor: SearchMonitor, slots: list[Slot]) -> None:
        self._action, self._monitor = action, monitor
        self._cores = [slot.cores[0] for slot in slots if slot.cores][:_MOST_CORES_PROBED]
        # Never shortened, since some throttling shows only under load, and so seems to end with each pause.
        self._pause = FIRST_PAUSE_SECONDS
        self._probe_at: float | None = None

    @property
    def is_waiting(self) -> bool:
        return self._probe_at is not None

    def react(self, newest_trial: int, *, idle: bool) -> None:
        if self._probe_at is not None:
            if not idle:
                self._probe_at = time.monotonic() + self._pause
            elif time.monotonic() >= self._probe_at:
                self._look_again(newest_trial)
        elif self._action != "warn" and (finding := self._monitor.slow_host()):
            self._monitor.record_remedy("waited" if self._action == "wait" else "stopped", finding.trials[-1], finding)
            if self._action == "stop":
                raise SearchError(
                    f"The host has slowed down ({finding.cause}), so the search has stopped, as --on-slow-host asks. "
                    "Nothing is lost: resume it when the host has recovered."
                )
            _log.warning("No new trial starts until the host has recovered.")
            self._probe_at = time.monotonic() + self._pause

    def _look_again(self, newest_trial: int) -> None:
        probes = [run_probe(_PROBE_SECONDS, core) for core in self._cores] or [run_probe(_PROBE_SECONDS, None)]
        usual = self._monitor.host_baseline() or float("inf")
        self._pause = min(1.5 * self._pause, _LONGEST_PAUSE_SECONDS)
        if any(p.seconds > _STRETCHED * p.cpu_seconds or p.round_seconds > NOISE * usual for p in probes):
            self._probe_at = time.monotonic() + self._pause
        else:
            _log.warning("The host seems to have recovered, so the search goes on.")
            self._monitor.disregard_until(newest_trial + 1)
            self._probe_at = None
