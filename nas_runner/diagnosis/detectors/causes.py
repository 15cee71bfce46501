"""Name the cause of a slowdown that has been found, from how the counters moved. A missing counter names nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from nas_runner.diagnosis.detectors.evidence import counters
from nas_runner.diagnosis.detectors.finding import Cause, Explanation

_NOT_THE_MODELS = "Your models are not the cause."
_SIT_OUT = "With `--on-slow-host wait`, a search pauses until the machine has recovered."
_PROCESS_ADVICE = (
    "Something outlives each model: look for threads, caches or module-level lists that your model's code or its "
    "callbacks add to."
)
FRESH_PROCESSES = "Under --isolation fork, every trial gets a fresh process."


@dataclass
class Change:
    """Counters before and during a slowdown, which lost `lost_share` of the time that `during` covers."""

    before: dict[str, float]
    during: dict[str, float]
    lost_share: float
    gpu_reasons: str
    places: dict[str, str]  # where the process was, by activity

    @classmethod
    def between(cls, before: pd.DataFrame, during: pd.DataFrame, lost_share: float) -> "Change":
        reasons = sorted({reason for text in during.gpu_slowed_by.dropna() for reason in text.split(", ") if reason})
        places = {name: place for seen in during.places.dropna() for name, place in seen.items()}
        return cls(counters(before), counters(during), lost_share, " and ".join(reasons), places)

    def rise(self, name: str) -> float:
        return self.during[name] - self.before[name]

    def ratio(self, name: str) -> float:
        return self.during[name] / self.before[name] if self.before[name] > 0 else math.nan

    def accounts_for_it(self, share: str) -> bool:
        return self.rise(share) >= max(0.08, 0.35 * self.lost_share)

    def explain(self, cause: Cause, evidence: str, advice: str, *names: str, search_advice: str = "") -> Explanation:
        shown = (*names, "probe_seconds", "canary_seconds", "stretch")
        numbers = {name: {"before": self.before[name], "during": self.during[name]} for name in shown}
        return Explanation(cause, evidence, advice, numbers, search_advice)


def explain_by_host(change: Change) -> Explanation | None:
    """Try the host's causes. The order matters, since steal, a quota and swapping each lengthen the run queue too."""
    return _first(change, _steal, _quota, _memory_pressure, _contention, _stops, _clock)


def explain_by_gpu(change: Change) -> Explanation | None:
    return _first(change, _gpu_slowed, _gpu_shared)


def explain_by_process(change: Change) -> Explanation:
    grown = [
        f"{words} from {change.before[name]:{form}} to {change.during[name]:{form}}"
        for name, words, least, form in (
            ("threads", "threads", 1, ".0f"),
            ("open_files", "open files", 5, ".0f"),
            ("memory_mb", "megabytes of memory", 100, ",.0f"),
            ("collector_share", "the garbage collector's share of time", 0.05, ".0%"),
        )
        if change.rise(name) >= least
    ]
    evidence = "The machine is as fast as before, so the cause is inside the process."
    evidence += f" It has grown: {'; '.join(grown)}." if grown else ""
    names = ("threads", "open_files", "memory_mb", "collector_share")
    return change.explain(Cause.PROCESS, evidence, _PROCESS_ADVICE, *names, search_advice=FRESH_PROCESSES)


def unexplained(change: Change, advice: str, search_advice: str = "") -> Explanation:
    evidence = "No counter of the host or the GPU accounts for it."
    if change.ratio("busy_cores") < 0.75:
        evidence += (
            f" The process waited: it kept {change.during['busy_cores']:.2f} cores busy, down from "
            f"{change.before['busy_cores']:.2f}."
        )
    if change.rise("io_pressure") >= 0.1:
        evidence += f" Tasks waited for a disk {change.during['io_pressure']:.0%} of the time."
    if change.ratio("gpu_utilisation") < 0.75:
        evidence += (
            f" The GPU's use fell to {change.during['gpu_utilisation']:.0%}, so it waited for the CPU or for input."
        )
    names = ("busy_cores", "io_pressure", "gpu_utilisation")
    return change.explain(Cause.UNEXPLAINED, evidence, advice, *names, search_advice=search_advice)


def _first(change: Change, *tests: Callable[[Change], Explanation | None]) -> Explanation | None:
    return next(filter(None, (test(change) for test in tests)), None)


def _steal(change: Change) -> Explanation | None:
    if not change.accounts_for_it("steal_share"):
        return None
    return change.explain(
        Cause.THROTTLING,
        f"The hypervisor withholds {change.during['steal_share']:.0%} of the CPU, as when a burstable instance has "
        f"spent its credits. {_NOT_THE_MODELS}",
        "Move to an instance with a fixed CPU share, or turn on unlimited credits.",
        "steal_share",
        search_advice=_SIT_OUT,
    )


def _quota(change: Change) -> Explanation | None:
    if not change.rise("throttled_share") >= 0.2:
        return None
    cores = change.during["quota_cores"]
    size = f" of {cores:g} cores" if math.isfinite(cores) else ""
    return change.explain(
        Cause.THROTTLING,
        f"The cgroup's CPU quota{size} ran out in "
        f"{change.during['throttled_share']:.0%} of its periods. {_NOT_THE_MODELS}",
        "Raise the container's CPU limit, or stop what else runs in it.",
        *("throttled_share", "quota_cores"),
        search_advice="If the search has several --workers, resume it with fewer.",
    )


def _memory_pressure(change: Change) -> Explanation | None:
    if change.accounts_for_it("memory_pressure"):
        sign = f"Tasks waited for memory {change.during['memory_pressure']:.0%} of the time"
    elif change.rise("swap_ins_per_second") >= 100 and change.rise("major_faults_per_second") >= 10:
        sign = f"The machine read {change.during['swap_ins_per_second']:,.0f} pages a second back from swap"
    else:
        return None
    return change.explain(
        Cause.MEMORY_PRESSURE,
        f"{sign}, with {change.during['available_mb']:,.0f} MB free.",
        "Close other programs that hold memory.",
        *("memory_pressure", "available_mb", "swap_ins_per_second", "major_faults_per_second"),
        search_advice="Or resume with fewer --workers, or with a --memory-limit.",
    )


def _contention(change: Change) -> Explanation | None:
    others = change.rise("others_cores") >= 0.15
    queued = change.accounts_for_it("run_queue_share")
    felt = change.ratio("stretch") >= 1.15 or change.ratio("probe_seconds") >= 1.3
    # A little queueing may be the supervisor's own work.
    if others + queued + felt < 2 or not (others or change.ratio("stretch") >= 1.3):
        return None
    signs = []
    if others:
        before, during = change.before["others_cores"], change.during["others_cores"]
        signs.append(f"other programs use {during:.1f} cores, up from {before:.1f}")
    if queued:
        signs.append(f"training waits for a core {change.during['run_queue_share']:.0%} of the time")
    return change.explain(
        Cause.CONTENTION,
        f"{', and '.join(signs).capitalize()}. {_NOT_THE_MODELS}",
        "Find the other programs with top, and stop them or lower their priority with renice.",
        *("others_cores", "run_queue_share", "cpu_pressure"),
        search_advice=_SIT_OUT,
    )


def _stops(change: Change) -> Explanation | None:
    if not change.rise("stops_per_second") >= 0.2:
        return None
    return change.explain(
        Cause.THROTTLING,
        f"Something keeps stopping and continuing the process, as cpulimit does. {_NOT_THE_MODELS}",
        "Find the CPU limiter or job scheduler that sends SIGSTOP and SIGCONT, and exempt this program.",
        "stops_per_second",
    )


def _clock(change: Change) -> Explanation | None:
    if not (change.ratio("clock_mhz") <= 0.8 and change.ratio("probe_seconds") >= 1.2):
        return None
    return change.explain(
        Cause.THROTTLING,
        f"The CPU's clock fell from {change.before['clock_mhz']:,.0f} to {change.during['clock_mhz']:,.0f} MHz, and "
        f"a small test job takes {change.ratio('probe_seconds'):.1f} times as long. {_NOT_THE_MODELS}",
        "Check the cooling, the power supply and the CPU governor.",
        "clock_mhz",
        search_advice=_SIT_OUT,
    )


def _gpu_slowed(change: Change) -> Explanation | None:
    if not (change.during["gpu_slowed"] >= 0.5 and change.ratio("gpu_clock_mhz") <= 0.9):
        return None
    celsius = change.during["gpu_celsius"]
    heat = f", at {celsius:.0f} °C" if math.isfinite(celsius) else ""
    return change.explain(
        Cause.GPU_THROTTLING,
        f"The GPU's clock fell from {change.before['gpu_clock_mhz']:,.0f} to {change.during['gpu_clock_mhz']:,.0f} "
        f"MHz{heat}. Its reason: {change.gpu_reasons}.",
        "Improve the card's cooling, or check its power limit with nvidia-smi -q -d PERFORMANCE,POWER.",
        *("gpu_clock_mhz", "gpu_celsius", "gpu_slowed"),
    )


def _gpu_shared(change: Change) -> Explanation | None:
    if not change.rise("gpu_other_processes") >= 1:
        return None
    return change.explain(
        Cause.GPU_CONTENTION,
        f"Other processes on the GPU went from {change.before['gpu_other_processes']:.0f} to "
        f"{change.during['gpu_other_processes']:.0f}. {_NOT_THE_MODELS}",
        "See them with nvidia-smi, and stop them or choose another card with CUDA_VISIBLE_DEVICES.",
        *("gpu_other_processes", "gpu_utilisation"),
    )
