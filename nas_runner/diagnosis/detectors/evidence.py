"""The tables that a study's diagnosis reads, and the counters of a stretch of time."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nas_runner.api.results import Rerun

_SHARES = [
    *("steal_share", "throttled_share", "others_cores", "cpu_pressure", "memory_pressure", "io_pressure"),
    *("swap_ins_per_second", "gpu_utilisation", "gpu_slowed"),
]
_LEVELS = [
    *("probe_seconds", "canary_seconds", "threads", "open_files", "memory_mb", "clock_mhz", "available_mb"),
    *("quota_cores", "gpu_clock_mhz", "gpu_celsius", "gpu_other_processes"),
]
_ACTIVITIES = ["collector", "callback", "input", "python", "other_threads", "disk", "system"]
_SPANS = ["span_seconds", "span_process_seconds", "span_thread_seconds"]


@dataclass(frozen=True)
class Evidence:
    """As `store.frames.evidence_frames` gives them. A sensor that is missing is NaN."""

    trials: pd.DataFrame  # indexed by number
    epochs: pd.DataFrame
    readings: pd.DataFrame
    reruns: Sequence[Rerun] = ()
    noun: str = "trial"  # or "fit", outside a search
    asked_about: Collection[int] | None = None  # if the other trials serve only for comparison

    @property
    def seconds(self) -> float:
        asked = self.readings if self.asked_about is None else self.readings[self.readings.trial.isin(self.asked_about)]
        return float(asked.interval_seconds.sum())

    @cached_property
    def measured(self) -> pd.DataFrame:
        """The trials that have readings, each with the speed of the machine and of its process at the time.

        `stretch` is wall time over CPU time for fixed work: what was withheld from the process.
        `crowding` is the process's CPU time over its main thread's: what its other threads took.
        `idleness` is wall time over CPU time for the whole trial. It is steadier than `stretch`, but varies by model.
        """
        by_trial = self.readings.assign(canary=self.readings.canary_seconds / self.readings.probe_seconds).groupby(
            "trial"
        )
        spans = by_trial[_SPANS].sum()
        levels = by_trial[["probe_seconds", "canary", "concurrency", "gpu_clock_mhz"]].median()
        levels["concurrency"] = np.ceil(levels.concurrency)
        levels["stretch"] = spans.span_seconds / spans.span_process_seconds
        levels["crowding"] = (spans.span_process_seconds / spans.span_thread_seconds).clip(lower=1)
        levels["measured_seconds"] = by_trial.interval_seconds.sum()
        levels["idleness"] = levels.measured_seconds / by_trial.cpu_seconds.sum().where(lambda seconds: seconds > 0)
        return self.trials.join(levels, how="inner")

    def of_trials(self, numbers: "pd.Index[int]") -> pd.DataFrame:
        return self.readings[self.readings.trial.isin(numbers)]


def counters(readings: pd.DataFrame) -> dict[str, float]:
    def total(name: str) -> float:
        return float(readings[name].sum(min_count=1))

    def share(name: str) -> float:
        known = readings[readings[name].notna()]
        return _over(float((known[name] * known.interval_seconds).sum()), float(known.interval_seconds.sum()))

    seconds, waited = total("interval_seconds"), total("run_queue_seconds")
    return {
        **{name: share(name) for name in _SHARES},
        **{name: float(readings[name].dropna().median()) for name in _LEVELS},
        "seconds": seconds,
        "busy_cores": _over(total("cpu_seconds"), seconds),
        "run_queue_share": _over(waited, waited + total("cpu_seconds")),
        "queued_threads": _over(waited, seconds),
        "stops_per_second": _over(total("stops"), seconds),
        "major_faults_per_second": _over(total("major_faults"), seconds),
        "minor_faults_per_second": _over(total("minor_faults"), seconds),
        **{f"{name}_share": _over(total(f"{name}_seconds"), seconds) for name in _ACTIVITIES},
        "stretch": _over(total("span_seconds"), total("span_process_seconds")),
    }


def _over(amount: float, whole: float) -> float:
    return amount / whole if whole > 0 else math.nan
